//! Storing a group's positions as part of a transaction.

use crate::schema::schema;
use crate::{ErrorCode, LeaderEpoch, ProducerEpoch, ProducerId, TopicId};

schema! {
    api TXN_OFFSET_COMMIT: TxnOffsetCommitRequest => TxnOffsetCommitResponse,
        versions 0..=6, flexible 3.., client_throttles 1..;

    /// Offsets that count if the transaction commits. Version 5 also adds the group to it.
    struct TxnOffsetCommitRequest {
        transactional_id: String [0..],
        group_id: String [0..],
        producer_id: ProducerId [0..] = ProducerId(0),
        producer_epoch: ProducerEpoch [0..] = ProducerEpoch(0),
        generation_id_or_member_epoch: i32 [3..] = -1,
        member_id: String [3..],
        group_instance_id: Option<String> [3..],
        topics: Vec<RequestTopic> [0..],
    }

    /// The offsets for one topic.
    struct RequestTopic {
        name: String [0..=5, ignorable],
        topic_id: TopicId [6.., ignorable],
        partitions: Vec<RequestPartition> [0..],
    }

    /// The offset for one partition.
    struct RequestPartition {
        partition_index: i32 [0..],
        /// The next offset to read.
        committed_offset: i64 [0..],
        committed_leader_epoch: LeaderEpoch [2.., ignorable],
        committed_metadata: Option<String> [0..] = Some(String::new()),
    }

    /// Which offsets were taken.
    struct TxnOffsetCommitResponse {
        throttle_time_ms: i32 [0..],
        topics: Vec<ResponseTopic> [0..],
    }

    /// The results for one topic.
    struct ResponseTopic {
        name: String [0..=5, ignorable],
        topic_id: TopicId [6.., ignorable],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
    }
}
