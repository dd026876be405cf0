//! Settling the records that a member of a share group has acquired (KIP-932).

use crate::schema::schema;
use crate::{BrokerId, ErrorCode, LeaderEpoch, TopicId};

schema! {
    api SHARE_ACKNOWLEDGE: ShareAcknowledgeRequest => ShareAcknowledgeResponse,
        versions 1..=2, flexible 0.., client_throttles 0..;

    /// Settles records or renews their locks.
    struct ShareAcknowledgeRequest {
        group_id: Option<String> [0..],
        member_id: Option<String> [0..] = Some(String::new()),
        /// Counted together with ShareFetch. -1 closes the session and releases what is left.
        share_session_epoch: i32 [0..],
        /// Must be set if any lock is renewed (KIP-1222).
        is_renew_ack: bool [2..],
        topics: Vec<RequestTopic> [0..],
    }

    /// The acknowledgements for one topic.
    struct RequestTopic {
        topic_id: TopicId [0..],
        partitions: Vec<RequestPartition> [0..],
    }

    /// The acknowledgements for one partition. They succeed or fail together.
    struct RequestPartition {
        partition_index: i32 [0..],
        /// Ascending, and without overlap.
        acknowledgement_batches: Vec<AcknowledgementBatch> [0..],
    }

    /// A run of offsets, both ends included.
    struct AcknowledgementBatch {
        first_offset: i64 [0..],
        last_offset: i64 [0..],
        /// One for the run, or one for each offset: 0 no record, 1 accept, 2 release, 3 reject, 4 renew.
        acknowledge_types: Vec<i8> [0..],
    }

    /// The result for each partition.
    struct ShareAcknowledgeResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        acquisition_lock_timeout_ms: i32 [2.., ignorable],
        responses: Vec<ResponseTopic> [0..],
        node_endpoints: Vec<NodeEndpoint> [0..],
    }

    /// The results for one topic.
    struct ResponseTopic {
        topic_id: TopicId [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        current_leader: CurrentLeader [0..],
    }

    /// Who leads a partition, when the broker asked does not.
    struct CurrentLeader {
        leader_id: BrokerId [0..],
        leader_epoch: LeaderEpoch [0..] = LeaderEpoch(0),
    }

    /// Where such a leader listens.
    struct NodeEndpoint {
        node_id: BrokerId [0..],
        host: String [0..],
        port: i32 [0..],
        rack: Option<String> [0..],
    }
}
