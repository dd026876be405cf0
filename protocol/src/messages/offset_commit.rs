//! Storing a group's positions.

use crate::schema::schema;
use crate::{ErrorCode, LeaderEpoch, TopicId};

schema! {
    api OFFSET_COMMIT: OffsetCommitRequest => OffsetCommitResponse,
        versions 0..=10, flexible 8.., client_throttles 4..;

    /// Offsets to store. Version 0 stores them in ZooKeeper.
    struct OffsetCommitRequest {
        group_id: String [0..],
        generation_id_or_member_epoch: i32 [1.., ignorable] = -1,
        member_id: String [1.., ignorable],
        group_instance_id: Option<String> [7..],
        retention_time_ms: i64 [2..=4, ignorable] = -1,
        topics: Vec<RequestTopic> [0..],
    }

    /// The offsets for one topic.
    struct RequestTopic {
        name: String [0..=9, ignorable],
        topic_id: TopicId [10.., ignorable],
        partitions: Vec<RequestPartition> [0..],
    }

    /// The offset for one partition.
    struct RequestPartition {
        partition_index: i32 [0..],
        /// The next offset to read.
        committed_offset: i64 [0..],
        committed_leader_epoch: LeaderEpoch [6.., ignorable],
        commit_timestamp: i64 [1..=1] = -1,
        committed_metadata: Option<String> [0..] = Some(String::new()),
    }

    /// Which offsets were stored.
    struct OffsetCommitResponse {
        throttle_time_ms: i32 [3.., ignorable],
        topics: Vec<ResponseTopic> [0..],
    }

    /// The results for one topic.
    struct ResponseTopic {
        name: String [0..=9, ignorable],
        topic_id: TopicId [10.., ignorable],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
    }
}
