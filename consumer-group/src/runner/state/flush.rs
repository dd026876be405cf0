//! What a program is told when it is to flush a partition's state.

use steady_kafka_client::TopicPartition;

/// A request to make a [partition's state](crate::Runner::partition_state) durable.
#[derive(Clone, Debug)]
pub struct Flush {
    pub(super) partition: TopicPartition,
    pub(super) reason: FlushReason,
    pub(super) next_offset: Option<i64>,
}

/// Why a partition's state is flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlushReason {
    /// The flush interval has passed, or a start or an end must be stored. The state stays in use.
    Interval,
    /// The partition is about to be released. This is the state's last flush.
    Revoked,
    /// The runner is shutting down. This is the state's last flush.
    Shutdown,
}

impl Flush {
    /// The partition whose state it is.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Why it is flushed.
    pub fn reason(&self) -> FlushReason {
        self.reason
    }

    /// The offset below which every record is finished. With external offsets, store it with the state.
    ///
    /// It is `None` while a position such as [`Position::End`](crate::Position::End) is still being
    /// looked up. Keep the stored offset then.
    pub fn next_offset(&self) -> Option<i64> {
        self.next_offset
    }
}
