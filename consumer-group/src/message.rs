//! Received records: one that is owned, a run of them, and one borrowed from a run.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use steady_kafka_client::{Record, TopicPartition};
use steady_kafka_protocol::record::{Iter, RecordRef, Slot, Span};

use crate::buffer::DecodedBatch;

/// A received record. It shares its batch's buffer, so it is cheap to clone, and keeps that
/// buffer alive.
///
/// ```no_run
/// # use steady_kafka_client::{Producer, Result};
/// # use steady_kafka_consumer_group::Message;
/// async fn archive(producer: &Producer, message: &Message) -> Result<()> {
///     // `to_record` copies the key, the value and the headers, but not the timestamp.
///     let copy = message.to_record("archive");
///     producer.send(copy.original_timestamp_millis(message.timestamp_millis())).await?;
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct Message {
    pub(crate) batch: Arc<DecodedBatch>,
    /// The record is parsed when it is looked at, which keeps a message small to move.
    pub(crate) slot: Slot,
}

/// A received record, borrowed from [`Messages`].
#[derive(Clone, Copy)]
pub struct MessageRef<'a> {
    partition: &'a TopicPartition,
    record: RecordRef<'a>,
}

/// Consecutive records of one partition. Never empty.
#[derive(Clone)]
pub struct Messages {
    pub(crate) batch: Arc<DecodedBatch>,
    pub(crate) span: Span,
}

/// Iterates over [`Messages`].
#[derive(Clone)]
pub struct MessageIter<'a> {
    partition: &'a TopicPartition,
    records: Iter<'a>,
}

/// Gives the owned and the borrowed record the same methods.
macro_rules! accessors {
    ($life:lifetime) => {
        /// The topic it came from.
        #[inline]
        pub fn topic(&self) -> &$life str {
            self.place().0.topic()
        }

        /// The partition it came from.
        #[inline]
        pub fn partition(&self) -> i32 {
            self.place().0.partition()
        }

        /// Its offset in that partition.
        #[inline]
        pub fn offset(&self) -> i64 {
            self.place().1
        }

        /// Its timestamp. Records written before Kafka 0.10 have none.
        pub fn timestamp(&self) -> Option<SystemTime> {
            let millis = self.timestamp_millis()?;
            let distance = Duration::from_millis(millis.unsigned_abs());
            match millis {
                0.. => UNIX_EPOCH.checked_add(distance),
                _ => UNIX_EPOCH.checked_sub(distance),
            }
        }

        /// Its timestamp as Kafka keeps it, in milliseconds since the Unix epoch.
        #[inline]
        pub fn timestamp_millis(&self) -> Option<i64> {
            self.record().timestamp()
        }

        /// Its key. Null differs from empty.
        #[inline(always)]
        pub fn key(&self) -> Option<&$life [u8]> {
            self.record().key()
        }

        /// Its value, or `None` for a tombstone.
        #[inline(always)]
        pub fn value(&self) -> Option<&$life [u8]> {
            self.record().value()
        }

        /// Its headers in order, as names and values. A name may repeat.
        #[inline]
        pub fn headers(
            &self,
        ) -> impl ExactSizeIterator<Item = (&$life [u8], Option<&$life [u8]>)> + Clone + use<$life> {
            self.record().headers()
        }

        /// The value of the last header with this name, unless that is null.
        pub fn header(&self, name: impl AsRef<[u8]>) -> Option<&$life [u8]> {
            self.headers().filter(|(key, _)| *key == name.as_ref()).last()?.1
        }

        /// A record for `topic` with its key, value and headers. More can be set on it.
        ///
        /// The partition and the timestamp are left to the producer, as for any new record.
        pub fn to_record<'r>(&'r self, topic: &'r str) -> Record<'r> {
            let record: RecordRef<'r> = self.record();
            Record::to(topic)
                .nullable_key(record.key())
                .nullable_value(record.value())
                .headers(record.headers())
        }
    };
}

impl Message {
    accessors!('_);

    /// The first record of `span`.
    pub(crate) fn first_of(batch: Arc<DecodedBatch>, span: Span) -> Option<Self> {
        let (span, _) = batch.records.split_first(span)?;
        let slot = span.slot();
        Some(Self { batch, slot })
    }

    pub(crate) fn span(&self) -> Span {
        self.batch.records.span_at(self.slot)
    }

    #[inline]
    fn place(&self) -> (&TopicPartition, i64) {
        let offset = self.batch.records.offset_at(self.slot);
        (&self.batch.partition, offset)
    }

    #[inline(always)]
    fn record(&self) -> RecordRef<'_> {
        let record = self.batch.records.record_at(self.slot);
        record.unwrap_or_default()
    }

    /// The same record, as the type that [`Messages`] yields.
    #[inline]
    pub fn borrowed(&self) -> MessageRef<'_> {
        let (partition, record) = (&self.batch.partition, self.record());
        MessageRef { partition, record }
    }
}

impl<'a> MessageRef<'a> {
    accessors!('a);

    #[inline]
    fn place(&self) -> (&'a TopicPartition, i64) {
        (self.partition, self.record.offset())
    }

    #[inline]
    fn record(&self) -> RecordRef<'a> {
        self.record
    }

    pub(crate) fn is_in(&self, partition: &TopicPartition) -> bool {
        self.partition == partition
    }
}

impl Messages {
    /// The topic they came from.
    pub fn topic(&self) -> &str {
        self.batch.partition.topic()
    }

    /// The partition they came from.
    pub fn partition(&self) -> i32 {
        self.batch.partition.partition()
    }

    /// How many there are.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.span.len()
    }

    pub(crate) fn span(&self) -> Span {
        self.span
    }

    /// The records, in order of offset.
    #[inline]
    pub fn iter(&self) -> MessageIter<'_> {
        MessageIter {
            partition: &self.batch.partition,
            records: self.batch.records.iter(self.span),
        }
    }
}

impl<'a> IntoIterator for &'a Messages {
    type Item = MessageRef<'a>;
    type IntoIter = MessageIter<'a>;

    #[inline]
    fn into_iter(self) -> MessageIter<'a> {
        self.iter()
    }
}

impl<'a> Iterator for MessageIter<'a> {
    type Item = MessageRef<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<MessageRef<'a>> {
        let record = self.records.next()?;
        Some(MessageRef {
            partition: self.partition,
            record,
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.records.size_hint()
    }
}

impl ExactSizeIterator for MessageIter<'_> {}

/// Shows where a record is, and none of its content.
impl fmt::Debug for MessageRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({} offset {})", self.partition, self.offset())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.borrowed().fmt(f)
    }
}

impl fmt::Debug for MessageIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Messages({} of {})", self.len(), self.partition)
    }
}

impl fmt::Debug for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().fmt(f)
    }
}
