//! Forgetting some of a group's positions.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api OFFSET_DELETE: OffsetDeleteRequest => OffsetDeleteResponse,
        versions 0..=0, client_throttles 0..;

    /// Offsets to forget.
    struct OffsetDeleteRequest {
        group_id: String [0..],
        topics: Vec<RequestTopic> [0..],
    }

    /// Some partitions of one topic.
    struct RequestTopic {
        name: String [0..],
        partitions: Vec<RequestPartition> [0..],
    }

    /// One partition.
    struct RequestPartition {
        partition_index: i32 [0..],
    }

    /// Which were forgotten.
    struct OffsetDeleteResponse {
        error_code: ErrorCode [0..],
        throttle_time_ms: i32 [0.., ignorable],
        topics: Vec<ResponseTopic> [0..],
    }

    /// The results for one topic.
    struct ResponseTopic {
        name: String [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
    }
}
