//! A record that owns its bytes, so that it can be kept, moved to another task and changed.

use std::fmt;
use std::time::Duration;

use super::record::{NO_DEADLINE, Record, deadline_millis, time_allowed};

/// A [`Record`] that owns its topic, key, value and headers.
///
/// It can go through a channel, and it is what an [`Interceptor`](crate::Interceptor) changes.
/// [`as_record`](Self::as_record) lends it to any call that sends.
///
/// ```no_run
/// # use steady_kafka_client::{OwnedRecord, Producer, Record};
/// # async fn run(producer: Producer) -> steady_kafka_client::Result<()> {
/// let mut order = OwnedRecord::from(Record::to("orders").key("o-17"));
/// order.set_value(format!("paid {}", 5)).set_header("source", "web");
/// producer.send(order.as_record()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct OwnedRecord {
    topic: String,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<Header>,
    partition: Option<i32>,
    timestamp: Option<i64>,
    is_original_timestamp: bool,
    deadline_millis: u32,
}

#[derive(Clone, PartialEq, Eq)]
struct Header {
    name: Vec<u8>,
    value: Option<Vec<u8>>,
    is_optional: bool,
}

impl OwnedRecord {
    /// A record for `topic`, whose key and value are null.
    pub fn to(topic: &str) -> Self {
        Record::to(topic).into()
    }

    /// The same record, borrowed, as the calls that send take it.
    pub fn as_record(&self) -> Record<'_> {
        Record {
            topic: &self.topic,
            key: self.key(),
            value: self.value(),
            headers: self.headers().collect(),
            partition: self.partition,
            timestamp: self.timestamp,
            is_original_timestamp: self.is_original_timestamp,
            needs_headers: self.headers.iter().any(|header| !header.is_optional),
            deadline_millis: self.deadline_millis,
        }
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The key, unless it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value, unless it is null.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// The headers in order, as names and values.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        (self.headers.iter()).map(|header| (&header.name[..], header.value.as_deref()))
    }

    /// The value of the last header with this name, unless there is none or it is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let last = self.headers.iter().rfind(|it| it.name == name.as_bytes());
        last?.value.as_deref()
    }

    /// The partition, if one has been chosen.
    pub fn partition(&self) -> Option<i32> {
        self.partition
    }

    /// The time in milliseconds since the Unix epoch, unless that is left to the producer.
    pub fn timestamp_millis(&self) -> Option<i64> {
        self.timestamp
    }

    /// The time that the record is allowed, from the call that sends it.
    pub fn deadline(&self) -> Option<Duration> {
        time_allowed(self.deadline_millis)
    }

    /// Sets the topic.
    pub fn set_topic(&mut self, topic: impl Into<String>) -> &mut Self {
        self.topic = topic.into();
        self
    }

    /// Sets the key.
    pub fn set_key(&mut self, key: impl Into<Vec<u8>>) -> &mut Self {
        self.set_nullable_key(Some(key.into()))
    }

    /// Sets a key that may be null.
    pub fn set_nullable_key(&mut self, key: Option<Vec<u8>>) -> &mut Self {
        self.key = key;
        self
    }

    /// Sets the value.
    pub fn set_value(&mut self, value: impl Into<Vec<u8>>) -> &mut Self {
        self.set_nullable_value(Some(value.into()))
    }

    /// Sets a value that may be null, which deletes its key from a compacted topic.
    pub fn set_nullable_value(&mut self, value: Option<Vec<u8>>) -> &mut Self {
        self.value = value;
        self
    }

    /// Removes every header with this name, and adds one after those that are left.
    pub fn set_header(&mut self, name: &str, value: impl Into<Vec<u8>>) -> &mut Self {
        self.remove_header(name).add_header(name, value)
    }

    /// As [`set_header`](Self::set_header), for a header that the record can do without, such as a
    /// trace context. Where headers cannot be stored, as before Kafka 0.11, a record that has only
    /// such headers is sent without them, and the producer logs one warning for the topic.
    pub fn set_optional_header(&mut self, name: &str, value: impl Into<Vec<u8>>) -> &mut Self {
        self.remove_header(name)
            .push_header(name, value.into(), true)
    }

    /// Adds a header after those that it has. A name may repeat.
    pub fn add_header(&mut self, name: &str, value: impl Into<Vec<u8>>) -> &mut Self {
        self.push_header(name, value.into(), false)
    }

    fn push_header(&mut self, name: &str, value: Vec<u8>, is_optional: bool) -> &mut Self {
        self.headers.push(Header {
            name: name.into(),
            value: Some(value),
            is_optional,
        });
        self
    }

    /// Removes every header with this name.
    pub fn remove_header(&mut self, name: &str) -> &mut Self {
        self.headers.retain(|header| header.name != name.as_bytes());
        self
    }

    /// Chooses the partition, or with `None` leaves it to the key and the partitioner.
    pub fn set_partition(&mut self, partition: impl Into<Option<i32>>) -> &mut Self {
        self.partition = partition.into();
        self
    }

    /// As [`Record::timestamp_millis`].
    pub fn set_timestamp_millis(&mut self, millis: impl Into<Option<i64>>) -> &mut Self {
        (self.timestamp, self.is_original_timestamp) = (millis.into(), false);
        self
    }

    /// As [`Record::deadline`]. `None` removes the deadline.
    pub fn set_deadline(&mut self, deadline: impl Into<Option<Duration>>) -> &mut Self {
        self.deadline_millis = deadline.into().map_or(NO_DEADLINE, deadline_millis);
        self
    }
}

impl From<&Record<'_>> for OwnedRecord {
    fn from(record: &Record<'_>) -> Self {
        let header = |&(name, value): &(&[u8], Option<&[u8]>)| Header {
            name: name.to_vec(),
            value: value.map(<[u8]>::to_vec),
            is_optional: !record.needs_headers,
        };
        Self {
            topic: record.topic.to_owned(),
            key: record.key.map(<[u8]>::to_vec),
            value: record.value.map(<[u8]>::to_vec),
            headers: record.headers.iter().map(header).collect(),
            partition: record.partition,
            timestamp: record.timestamp,
            is_original_timestamp: record.is_original_timestamp,
            deadline_millis: record.deadline_millis,
        }
    }
}

impl From<Record<'_>> for OwnedRecord {
    fn from(record: Record<'_>) -> Self {
        Self::from(&record)
    }
}

impl<'a> From<&'a OwnedRecord> for Record<'a> {
    fn from(record: &'a OwnedRecord) -> Self {
        record.as_record()
    }
}

/// Gives sizes, since the contents may be secret.
impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_record().describe("OwnedRecord", f)
    }
}
