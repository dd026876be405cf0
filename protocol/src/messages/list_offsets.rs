//! The offset at the start of a partition, at its end or at a time.

use crate::schema::schema;
use crate::{BrokerId, ErrorCode, LeaderEpoch};

schema! {
    api LIST_OFFSETS: ListOffsetsRequest => ListOffsetsResponse,
        versions 0..=11, flexible 6.., client_throttles 3..;

    /// Asks leaders for offsets.
    struct ListOffsetsRequest {
        /// Clients must set `BrokerId::NONE`, which is not the default.
        replica_id: BrokerId [0..],
        /// With 1, the end is the first offset of an open transaction.
        isolation_level: i8 [2..],
        topics: Vec<RequestTopic> [0..],
        timeout_ms: i32 [10.., ignorable],
    }

    /// The questions about one topic.
    struct RequestTopic {
        name: String [0..],
        partitions: Vec<RequestPartition> [0..],
    }

    /// The question about one partition.
    struct RequestPartition {
        partition_index: i32 [0..],
        current_leader_epoch: LeaderEpoch [4.., ignorable],
        /// Milliseconds since 1970, or -1 for the end, or -2 for the start.
        timestamp: i64 [0..],
        max_num_offsets: i32 [0..=0] = 1,
    }

    /// The offsets found.
    struct ListOffsetsResponse {
        throttle_time_ms: i32 [2.., ignorable],
        topics: Vec<ResponseTopic> [0..],
    }

    /// The answers for one topic.
    struct ResponseTopic {
        name: String [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The answer for one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        /// Segment boundaries, the highest first.
        old_style_offsets: Vec<i64> [0..=0],
        timestamp: i64 [1..] = -1,
        offset: i64 [1..] = -1,
        leader_epoch: LeaderEpoch [4..],
    }
}
