//! What the Fetch parser reports.

use std::sync::Arc;

use bytes::Bytes;

use crate::messages::fetch::NodeEndpoint;
use crate::record::{BatchError, RawBatch};
use crate::{BrokerId, ErrorCode, LeaderEpoch, ProducerId, TopicId};

/// A part of a Fetch response.
///
/// The order is `Head`; for each partition a `Partition`, any number of `Batch`, at most one
/// `Corrupt` and a `PartitionEnd`; perhaps `Endpoints`; and then `End`.
#[derive(Clone, Debug, PartialEq)]
pub enum FetchEvent {
    /// What concerns the whole response.
    Head {
        /// How long a quota holds the client back.
        throttle_ms: i32,
        /// From version 7, and mostly about the session.
        error: ErrorCode,
        /// 0 if there is no session.
        session_id: i32,
    },
    /// The next partition begins.
    Partition(PartitionHead),
    /// A whole batch of that partition. Its CRC has yet to be checked.
    Batch(RawBatch),
    /// What has arrived so far of a batch that is not whole. Only with
    /// [`previews`](super::FetchStream::with_previews), which may repeat as more arrives.
    Preview(Bytes),
    /// The next batch has an impossible length or format. The rest of the partition is skipped.
    Corrupt(BatchError),
    /// The partition is over.
    PartitionEnd {
        /// The beginning of a batch that did not fit.
        fragment: Option<Fragment>,
        /// The last epoch in which the reader's log and the leader's agree, and where it ends.
        diverging_epoch: Option<(LeaderEpoch, i64)>,
        /// Who leads the partition, if not this broker (KIP-951).
        current_leader: Option<(BrokerId, LeaderEpoch)>,
    },
    /// Where the brokers listen that were named as a `current_leader` (KIP-951).
    Endpoints(Vec<NodeEndpoint>),
    /// The frame is over, to its last byte.
    End,
}

/// What a response says about a partition before its records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionHead {
    /// Empty from version 13.
    pub topic: Arc<str>,
    /// None before version 13.
    pub topic_id: TopicId,
    /// The partition's index.
    pub partition: i32,
    /// Why there are no records.
    pub error: ErrorCode,
    /// The offset after the last replicated record.
    pub high_watermark: i64,
    /// Where the oldest open transaction begins, or the high watermark. -1 before version 4.
    pub last_stable_offset: i64,
    /// The first offset that is kept. -1 before version 5.
    pub log_start_offset: i64,
    /// The producer and first offset of each aborted transaction among the records.
    pub aborted: Vec<(ProducerId, i64)>,
    /// A replica to read from instead (KIP-392).
    pub preferred_read_replica: Option<BrokerId>,
    /// How many bytes of records follow.
    pub records_len: usize,
}

/// A batch that the broker cut short at the fetch size. That is normal, and no sign of damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// How many of its bytes the response had.
    pub received: usize,
    /// The size of the whole batch, if enough came to tell.
    pub declared: Option<usize>,
}
