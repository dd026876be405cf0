//! Reading a group's stored positions.

use crate::schema::schema;
use crate::{ErrorCode, LeaderEpoch, TopicId};

schema! {
    api OFFSET_FETCH: OffsetFetchRequest => OffsetFetchResponse,
        versions 0..=10, flexible 6.., client_throttles 4..;

    /// Asks about one group, or from version 8 about several.
    struct OffsetFetchRequest {
        group_id: String [0..=7],
        /// `None` means all that the group has committed.
        topics: Option<Vec<RequestTopic>> [0..=7, nullable_from 2] = Some(Vec::new()),
        groups: Vec<RequestGroup> [8..],
        /// Fail rather than answer while a transaction holds newer offsets.
        require_stable: bool [7..],
    }

    /// The question about one group.
    struct RequestGroup {
        group_id: String [8..],
        member_id: Option<String> [9.., ignorable],
        member_epoch: i32 [9.., ignorable] = -1,
        /// `None` means all that the group has committed.
        topics: Option<Vec<RequestTopic>> [8..] = Some(Vec::new()),
    }

    /// The partitions asked about in one topic.
    struct RequestTopic {
        name: String [0..=9, ignorable],
        topic_id: TopicId [10.., ignorable],
        partition_indexes: Vec<i32> [0..],
    }

    /// The stored offsets.
    struct OffsetFetchResponse {
        throttle_time_ms: i32 [3.., ignorable],
        topics: Vec<ResponseTopic> [0..=7],
        error_code: ErrorCode [2..=7, ignorable],
        groups: Vec<ResponseGroup> [8..],
    }

    /// The offsets of one group.
    struct ResponseGroup {
        group_id: String [8..],
        topics: Vec<ResponseTopic> [8..],
        error_code: ErrorCode [8..],
    }

    /// The offsets in one topic.
    struct ResponseTopic {
        name: String [0..=9, ignorable],
        topic_id: TopicId [10.., ignorable],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The offset in one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        /// -1 if none is stored.
        committed_offset: i64 [0..],
        committed_leader_epoch: LeaderEpoch [5.., ignorable],
        metadata: Option<String> [0..] = Some(String::new()),
        error_code: ErrorCode [0..],
    }
}
