//! Where a leader epoch ended, which shows whether a log was truncated (KIP-320).

use crate::schema::schema;
use crate::{BrokerId, ErrorCode, LeaderEpoch};

schema! {
    api OFFSET_FOR_LEADER_EPOCH: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse,
        versions 0..=4, flexible 4.., client_throttles 2..;

    /// Asks leaders where epochs ended.
    struct OffsetForLeaderEpochRequest {
        /// Consumers set `BrokerId::NONE`. The default lets any replica answer.
        replica_id: BrokerId [3.., ignorable] = BrokerId(-2),
        topics: Vec<RequestTopic> [0..],
    }

    /// The questions about one topic.
    struct RequestTopic {
        topic: String [0..],
        partitions: Vec<RequestPartition> [0..],
    }

    /// The question about one partition.
    struct RequestPartition {
        partition: i32 [0..],
        current_leader_epoch: LeaderEpoch [2.., ignorable],
        /// The epoch whose end is wanted.
        leader_epoch: LeaderEpoch [0..] = LeaderEpoch(0),
    }

    /// The ends found.
    struct OffsetForLeaderEpochResponse {
        throttle_time_ms: i32 [2.., ignorable],
        topics: Vec<ResponseTopic> [0..],
    }

    /// The answers for one topic.
    struct ResponseTopic {
        topic: String [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The newest epoch not after the one asked about, and the first offset past it.
    struct ResponsePartition {
        error_code: ErrorCode [0..],
        partition: i32 [0..],
        leader_epoch: LeaderEpoch [1.., ignorable],
        end_offset: i64 [0..] = -1,
    }
}
