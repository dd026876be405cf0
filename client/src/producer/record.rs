//! A record on its way out, which borrows everything until the producer has copied it.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use steady_kafka_protocol::record::BatchBuilder;

use crate::error::{Error, ErrorKind, Result};
use crate::timestamp::{FIRST_IN_MICROSECONDS, FIRST_IN_SECONDS, LAST_IN_SECONDS};

/// What Kafka stores for a record that has no timestamp.
const NO_TIMESTAMP: i64 = -1;

/// Stands for none. An `Option<Duration>` would make every record larger.
pub(super) const NO_DEADLINE: u32 = u32::MAX;

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// A record to send. Its key and value are null until they are set, and null differs from empty.
///
/// It allocates only to hold a list of headers. An [`OwnedRecord`](crate::OwnedRecord) borrows nothing.
///
/// ```
/// # use steady_kafka_client::Record;
/// let order = Record::to("orders").key("o-17").value(b"{}").header("source", "web");
/// let tombstone = Record::to("orders").key("o-17");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Record<'a> {
    pub(super) topic: &'a str,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: Vec<Header<'a>>,
    pub(super) partition: Option<i32>,
    /// `None` leaves it to the producer.
    pub(super) timestamp: Option<i64>,
    /// Whether `timestamp` is that of a stored record, so that an odd one is no mistake.
    pub(super) is_original_timestamp: bool,
    /// Whether it has a header that is not optional.
    pub(super) needs_headers: bool,
    pub(super) deadline_millis: u32,
}

impl<'a> Record<'a> {
    /// A record for `topic`.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        Self {
            topic,
            key: None,
            value: None,
            headers: Vec::new(),
            partition: None,
            timestamp: None,
            is_original_timestamp: false,
            needs_headers: false,
            deadline_millis: NO_DEADLINE,
        }
    }

    /// Sets the key. Records with the same key go to the same partition, and so keep their order.
    #[inline]
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.nullable_key(Some(key.as_ref()))
    }

    /// Sets a key that may be null.
    #[inline]
    pub fn nullable_key(mut self, key: Option<&'a [u8]>) -> Self {
        self.key = key;
        self
    }

    /// Sets the value.
    #[inline]
    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.nullable_value(Some(value.as_ref()))
    }

    /// Sets a value that may be null, which deletes its key from a compacted topic.
    #[inline]
    pub fn nullable_value(mut self, value: Option<&'a [u8]>) -> Self {
        self.value = value;
        self
    }

    /// Adds a header after those that it has. A name may repeat. Headers need Kafka 0.11.
    pub fn header(mut self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.headers.push((name.as_bytes(), Some(value.as_ref())));
        self.needs_headers = true;
        self
    }

    /// Adds headers, whose values may be null, such as those of a received record.
    pub fn headers<N: AsRef<[u8]> + ?Sized + 'a>(
        mut self,
        headers: impl IntoIterator<Item = (&'a N, Option<&'a [u8]>)>,
    ) -> Self {
        let headers = headers
            .into_iter()
            .map(|(name, value)| (name.as_ref(), value));
        let before = self.headers.len();
        self.headers.extend(headers);
        self.needs_headers |= self.headers.len() > before;
        self
    }

    /// Chooses the partition, whatever the key.
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the time, which needs Kafka 0.10 and must not be before 1970. By default it is the
    /// moment at which the producer takes the record.
    pub fn timestamp(self, time: SystemTime) -> Self {
        self.timestamp_millis(match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_millis().try_into().unwrap_or(i64::MAX),
            Err(before) => i64::try_from(before.duration().as_millis().max(1))
                .map_or(i64::MIN, |millis| -millis),
        })
    }

    /// Sets the time in milliseconds since the Unix epoch, or with `None` leaves it to the producer.
    ///
    /// Sending fails with [`ErrorKind::Config`] if the number has 10 digits, as seconds do, or 15 and
    /// more, as microseconds do. [`original_timestamp_millis`](Self::original_timestamp_millis) takes any.
    #[inline]
    pub fn timestamp_millis(mut self, millis: impl Into<Option<i64>>) -> Self {
        (self.timestamp, self.is_original_timestamp) = (millis.into(), false);
        self
    }

    /// Gives a copy exactly the timestamp of its original, even one before 1970. With `None` the
    /// record is stored without a timestamp, as records from before Kafka 0.10 are.
    #[inline]
    pub fn original_timestamp_millis(mut self, millis: Option<i64>) -> Self {
        self.timestamp = Some(millis.unwrap_or(NO_TIMESTAMP));
        self.is_original_timestamp = true;
        self
    }

    /// Has the record's result known within `deadline` of the call that sends it, whatever it waits for.
    ///
    /// If no broker can have it by then, it is withdrawn and fails with [`ErrorKind::Timeout`] and
    /// [`Outcome::NotStored`](crate::Outcome::NotStored). If it has left, it fails with
    /// [`Outcome::Unknown`](crate::Outcome::Unknown), and may still be stored later. The other records
    /// of its batch go on, in order. Like any failure, it aborts a transaction and stops a
    /// [gapless](crate::ProducerBuilder::gapless) partition.
    ///
    /// It is rounded up to a millisecond. One of more than 49.7 days, which is 2³² ms, is no deadline.
    #[inline]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline_millis = deadline_millis(deadline);
        self
    }

    #[inline]
    pub(super) fn time_allowed(&self) -> Option<Duration> {
        time_allowed(self.deadline_millis)
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        match self.timestamp {
            Some(millis @ (..0 | FIRST_IN_SECONDS..=LAST_IN_SECONDS | FIRST_IN_MICROSECONDS..))
                if !self.is_original_timestamp =>
            {
                Err(bad_timestamp(millis))
            }
            _ => Ok(()),
        }
    }

    /// Whether the caller gave it a timestamp, which message format 0 could not hold.
    #[inline]
    pub(super) fn has_own_timestamp(&self) -> bool {
        self.timestamp.is_some_and(|millis| millis != NO_TIMESTAMP)
    }

    /// The most that it can add to a batch.
    #[inline]
    pub(super) fn max_size(&self) -> usize {
        BatchBuilder::max_record_size(self.key, self.value, self.headers.iter().copied())
    }

    pub(super) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("topic", &self.topic)
            .field("partition", &self.partition)
            .field("timestamp", &self.timestamp)
            .field("deadline", &self.time_allowed())
            .field("key_len", &self.key.map(<[u8]>::len))
            .field("value_len", &self.value.map(<[u8]>::len))
            .field("headers", &self.headers.len())
            .finish()
    }
}

pub(super) fn deadline_millis(deadline: Duration) -> u32 {
    let millis = deadline.as_nanos().div_ceil(1_000_000);
    millis.try_into().unwrap_or(NO_DEADLINE)
}

#[inline]
pub(super) fn time_allowed(deadline_millis: u32) -> Option<Duration> {
    (deadline_millis != NO_DEADLINE).then(|| Duration::from_millis(deadline_millis.into()))
}

#[cold]
fn bad_timestamp(millis: i64) -> Error {
    let fault = match millis {
        ..0 => "is before 1970, which Kafka does not support",
        FIRST_IN_MICROSECONDS.. => {
            "looks like microseconds or nanoseconds. Give milliseconds since 1970"
        }
        _ => {
            "looks like seconds, so retention would soon delete the record. Give milliseconds since 1970"
        }
    };
    Error::new(ErrorKind::Config, format!("the timestamp {millis} {fault}"))
}

/// Gives sizes, since the contents may be secret.
impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("Record", f)
    }
}
