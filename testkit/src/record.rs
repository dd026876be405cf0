//! A record as a test puts it into a log or finds it there.

use bytes::Bytes;
use steady_kafka_client::TopicPartition;
use steady_kafka_consumer_group::{Message, testing};

use crate::cluster::or_fail;
use crate::model::Batch;

/// A record in the cluster's keeping. Text and bytes convert into a record with that value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TestRecord {
    pub(crate) offset: i64,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Option<Bytes>,
    pub(crate) value: Option<Bytes>,
    pub(crate) headers: Vec<(String, Option<Bytes>)>,
}

impl TestRecord {
    /// Its place in the partition.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Milliseconds since the Unix epoch. Appending defaults to now; 0.9 stores none.
    pub fn timestamp_millis(&self) -> Option<i64> {
        self.timestamp
    }

    /// The key, which may be null.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value, which is null in a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// The headers in order. Releases before 0.11 store none.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&str, Option<&[u8]>)> {
        self.headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_deref()))
    }

    /// The value of the last header with this name, unless that is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|(key, _)| *key == name).last()?.1
    }

    /// A record with this value. [`default`](Self::default) is a tombstone.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self {
            value: Some(value.into()),
            ..Self::default()
        }
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets the offset, which appending ignores.
    #[must_use]
    pub fn with_offset(mut self, offset: i64) -> Self {
        self.offset = offset;
        self
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch.
    #[must_use]
    pub fn with_timestamp_millis(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    /// Adds a header whose value is null.
    #[must_use]
    pub fn with_null_header(mut self, name: impl Into<String>) -> Self {
        self.headers.push((name.into(), None));
        self
    }

    /// The record as a handler would get it from this partition. That needs no cluster and no runtime.
    ///
    /// ```
    /// # use steady_kafka_testkit::TestRecord;
    /// let message = TestRecord::new("250").with_key("ann").with_offset(7).to_message("orders", 0);
    /// assert_eq!((message.offset(), message.key()), (7, Some(&b"ann"[..])));
    /// ```
    ///
    /// # Panics
    /// If no log could hold it, as with a negative offset.
    #[track_caller]
    pub fn to_message(&self, topic: &str, partition: i32) -> Message {
        let partition = TopicPartition::new(topic, partition);
        let opened = Batch::opened(self).filter(|_| self.offset >= 0);
        let message = opened.and_then(|records| testing::message(partition, records));
        or_fail(message.ok_or("no log could hold a record with that offset or size"))
    }

    /// The value as text, for assertions. Null reads as empty.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }
}

impl From<&str> for TestRecord {
    fn from(value: &str) -> Self {
        Self::new(value.to_owned())
    }
}

impl From<String> for TestRecord {
    fn from(value: String) -> Self {
        Self::new(value)
    }
}

impl From<Vec<u8>> for TestRecord {
    fn from(value: Vec<u8>) -> Self {
        Self::new(value)
    }
}

impl From<Bytes> for TestRecord {
    fn from(value: Bytes) -> Self {
        Self::new(value)
    }
}
