//! Moving the start of partitions forward.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api DELETE_RECORDS: DeleteRecordsRequest => DeleteRecordsResponse,
        versions 0..=2, flexible 2.., client_throttles 1..;

    /// Asks leaders to drop old records.
    struct DeleteRecordsRequest {
        topics: Vec<RequestTopic> [0..],
        timeout_ms: i32 [0..],
    }

    /// The partitions to trim in one topic.
    struct RequestTopic {
        name: String [0..],
        partitions: Vec<RequestPartition> [0..],
    }

    /// The first offset to keep, or -1 for the end.
    struct RequestPartition {
        partition_index: i32 [0..],
        offset: i64 [0..],
    }

    /// The new starts.
    struct DeleteRecordsResponse {
        throttle_time_ms: i32 [0..],
        topics: Vec<ResponseTopic> [0..],
    }

    /// The results for one topic.
    struct ResponseTopic {
        name: String [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// Where one partition starts now.
    struct ResponsePartition {
        partition_index: i32 [0..],
        low_watermark: i64 [0..],
        error_code: ErrorCode [0..],
    }
}
