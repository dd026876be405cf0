//! A record whose key and value are not encoded yet.

use std::fmt;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::TypedTopic;
use crate::codec::{Codec, Output};
use crate::error::Result;
use crate::producer::Record;

/// A [`Record`] with a typed key and value, from [`TypedProducer::record`](crate::TypedProducer::record)
/// or [`TypedTopic::record`]. They are null until they are set.
///
/// ```no_run
/// # use steady_kafka_client::{Result, TypedProducer, codec};
/// # async fn example(stock: TypedProducer<codec::Utf8, codec::I64>) -> Result<()> {
/// let record = stock.record().key("figs").value(&7).header("source", "web");
/// stock.send_record(record).await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct TypedRecord<'a, K: Codec, V: Codec> {
    topic: &'a TypedTopic<K, V>,
    key: Option<&'a K::Borrowed>,
    value: Option<&'a V::Borrowed>,
    /// Everything else.
    rest: Record<'a>,
}

/// The bytes that a record borrows while the producer copies it.
pub(super) struct Encoded<'a> {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    output: Output<'a>,
    /// When the record's own deadline passes.
    due: Option<Instant>,
}

impl<'a, K: Codec, V: Codec> TypedRecord<'a, K, V> {
    pub(super) fn new(topic: &'a TypedTopic<K, V>) -> Self {
        Self {
            topic,
            key: None,
            value: None,
            rest: Record::to(topic.name()),
        }
    }

    /// Sets the key.
    pub fn key(self, key: &'a K::Borrowed) -> Self {
        self.nullable_key(Some(key))
    }

    /// Sets a key that may be null.
    pub fn nullable_key(self, key: Option<&'a K::Borrowed>) -> Self {
        Self { key, ..self }
    }

    /// Sets the value.
    pub fn value(self, value: &'a V::Borrowed) -> Self {
        self.nullable_value(Some(value))
    }

    /// Sets a value that may be null, which deletes its key from a compacted topic.
    pub fn nullable_value(self, value: Option<&'a V::Borrowed>) -> Self {
        Self { value, ..self }
    }

    /// As [`Record::header`].
    pub fn header(self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.with(|rest| rest.header(name, value))
    }

    /// As [`Record::headers`]. A codec replaces or removes those that are its own.
    pub fn headers<N: AsRef<[u8]> + ?Sized + 'a>(
        self,
        headers: impl IntoIterator<Item = (&'a N, Option<&'a [u8]>)>,
    ) -> Self {
        self.with(|rest| rest.headers(headers))
    }

    /// As [`Record::partition`].
    pub fn partition(self, partition: i32) -> Self {
        self.with(|rest| rest.partition(partition))
    }

    /// As [`Record::timestamp`].
    pub fn timestamp(self, time: SystemTime) -> Self {
        self.with(|rest| rest.timestamp(time))
    }

    /// As [`Record::timestamp_millis`].
    pub fn timestamp_millis(self, millis: impl Into<Option<i64>>) -> Self {
        self.with(|rest| rest.timestamp_millis(millis))
    }

    /// As [`Record::original_timestamp_millis`].
    pub fn original_timestamp_millis(self, millis: Option<i64>) -> Self {
        self.with(|rest| rest.original_timestamp_millis(millis))
    }

    /// As [`Record::deadline`]. It includes any wait for a codec, which then fails with
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable).
    pub fn deadline(self, deadline: Duration) -> Self {
        self.with(|rest| rest.deadline(deadline))
    }

    fn with(self, change: impl FnOnce(Record<'a>) -> Record<'a>) -> Self {
        let rest = change(self.rest);
        Self { rest, ..self }
    }

    pub(super) async fn encode(&self) -> Result<Encoded<'a>> {
        let allowed = self.rest.time_allowed();
        let due = allowed.map(|allowed| Instant::now() + allowed);
        let attempt = || async {
            let mut output = Output::with_headers(self.rest.headers.iter().copied());
            let key = self.topic.encode_key(self.key, &mut output).await?;
            let value = self.topic.encode_value(self.value, &mut output).await?;
            Ok(Encoded {
                key,
                value,
                output,
                due,
            })
        };
        self.topic.retry(allowed, attempt).await
    }

    pub(super) fn into_record<'r>(self, encoded: &'r Encoded<'_>) -> Record<'r>
    where
        'a: 'r,
    {
        let mut record: Record<'r> = self.rest;
        record.headers.clear();
        if let Some(due) = encoded.due {
            record = record.deadline(due - Instant::now());
        }
        (record.nullable_key(encoded.key.as_deref()))
            .nullable_value(encoded.value.as_deref())
            .headers(encoded.output.headers())
    }
}

/// Leaves out the key and the value, which may be secret.
impl<K: Codec, V: Codec> fmt::Debug for TypedRecord<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedRecord")
            .field("topic", &self.rest.topic)
            .finish_non_exhaustive()
    }
}
