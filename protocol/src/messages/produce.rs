//! Writing records.

use bytes::Bytes;

use crate::schema::schema;
use crate::{BrokerId, ErrorCode, LeaderEpoch, TopicId};

schema! {
    api PRODUCE: ProduceRequest => ProduceResponse,
        versions 0..=13, flexible 9.., client_throttles 6..;

    /// Batches to append.
    struct ProduceRequest {
        transactional_id: Option<String> [3..],
        /// -1 waits for all replicas in sync and 1 for the leader. 0 gets no response.
        acks: i16 [0..],
        timeout_ms: i32 [0..],
        topic_data: Vec<RequestTopic> [0..],
    }

    /// The batches for one topic.
    struct RequestTopic {
        name: String [0..=12, ignorable],
        topic_id: TopicId [13.., ignorable],
        partition_data: Vec<RequestPartition> [0..],
    }

    /// The records for one partition: from version 3, exactly one batch.
    struct RequestPartition {
        index: i32 [0..],
        records: Option<Bytes> [0..],
    }

    /// What became of each batch.
    struct ProduceResponse {
        responses: Vec<ResponseTopic> [0..],
        throttle_time_ms: i32 [1.., ignorable],
        node_endpoints: Vec<NodeEndpoint> [10.., tag 0],
    }

    /// The results for one topic.
    struct ResponseTopic {
        name: String [0..=12, ignorable],
        topic_id: TopicId [13.., ignorable],
        partition_responses: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        index: i32 [0..],
        error_code: ErrorCode [0..],
        base_offset: i64 [0..],
        /// -1 unless the topic stamps records with the broker's time.
        log_append_time_ms: i64 [2.., ignorable] = -1,
        log_start_offset: i64 [5.., ignorable] = -1,
        record_errors: Vec<RecordError> [8.., ignorable],
        error_message: Option<String> [8.., ignorable],
        current_leader: CurrentLeader [10.., tag 0],
    }

    /// A record that made the broker refuse its whole batch.
    struct RecordError {
        batch_index: i32 [8..],
        batch_index_error_message: Option<String> [8..],
    }

    /// Who leads the partition now (KIP-951).
    struct CurrentLeader {
        leader_id: BrokerId [10..] = BrokerId::NONE,
        leader_epoch: LeaderEpoch [10..],
    }

    /// Where to reach a leader that this response names.
    struct NodeEndpoint {
        node_id: BrokerId [10..],
        host: String [10..],
        port: i32 [10..],
        rack: Option<String> [10..],
    }
}
