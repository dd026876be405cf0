//! Moving a share group that has no members.

use crate::schema::schema;
use crate::{ErrorCode, TopicId};

schema! {
    api ALTER_SHARE_GROUP_OFFSETS: AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse,
        versions 0..=0, flexible 0.., client_throttles 0..;

    /// New positions.
    struct AlterShareGroupOffsetsRequest {
        group_id: String [0..],
        topics: Vec<RequestTopic> [0..],
    }

    /// The positions in one topic.
    struct RequestTopic {
        topic_name: String [0..],
        partitions: Vec<RequestPartition> [0..],
    }

    /// The first offset to deliver.
    struct RequestPartition {
        partition_index: i32 [0..],
        start_offset: i64 [0..],
    }

    /// Which were stored.
    struct AlterShareGroupOffsetsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        responses: Vec<ResponseTopic> [0..],
    }

    /// The results for one topic.
    struct ResponseTopic {
        topic_name: String [0..],
        topic_id: TopicId [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
    }
}
