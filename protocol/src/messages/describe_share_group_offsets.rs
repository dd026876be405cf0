//! Where share groups stand.

use crate::schema::schema;
use crate::{ErrorCode, TopicId};

schema! {
    api DESCRIBE_SHARE_GROUP_OFFSETS: DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse,
        versions 0..=1, flexible 0.., client_throttles 0..;

    /// Asks a coordinator about its groups.
    struct DescribeShareGroupOffsetsRequest {
        groups: Vec<RequestGroup> [0..],
    }

    /// One group. No `topics` means all that it has.
    struct RequestGroup {
        group_id: String [0..],
        topics: Option<Vec<RequestTopic>> [0..] = Some(Vec::new()),
    }

    /// Some partitions of one topic.
    struct RequestTopic {
        topic_name: String [0..],
        partitions: Vec<i32> [0..],
    }

    /// The positions found.
    struct DescribeShareGroupOffsetsResponse {
        throttle_time_ms: i32 [0..],
        groups: Vec<ResponseGroup> [0..],
    }

    /// The positions of one group.
    struct ResponseGroup {
        group_id: String [0..],
        topics: Vec<ResponseTopic> [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
    }

    /// The positions in one topic.
    struct ResponseTopic {
        topic_name: String [0..],
        topic_id: TopicId [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The first offset that is not finished, or -1.
    struct ResponsePartition {
        partition_index: i32 [0..],
        start_offset: i64 [0..],
        leader_epoch: i32 [0..],
        lag: i64 [1.., ignorable] = -1,
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
    }
}
