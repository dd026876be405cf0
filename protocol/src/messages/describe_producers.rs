//! The producers that a partition's leader remembers (KIP-664).

use crate::schema::schema;
use crate::{ErrorCode, ProducerId};

schema! {
    api DESCRIBE_PRODUCERS: DescribeProducersRequest => DescribeProducersResponse,
        versions 0..=0, flexible 0.., client_throttles 0..;

    /// Partitions to ask about.
    struct DescribeProducersRequest {
        topics: Vec<RequestTopic> [0..],
    }

    /// Some partitions of one topic.
    struct RequestTopic {
        name: String [0..],
        partition_indexes: Vec<i32> [0..],
    }

    /// The producers found.
    struct DescribeProducersResponse {
        throttle_time_ms: i32 [0..],
        topics: Vec<ResponseTopic> [0..],
    }

    /// The answers for one topic.
    struct ResponseTopic {
        name: String [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The producers of one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        active_producers: Vec<Producer> [0..],
    }

    /// What one producer last wrote, and where its open transaction begins.
    struct Producer {
        producer_id: ProducerId [0..] = ProducerId(0),
        producer_epoch: i32 [0..],
        last_sequence: i32 [0..] = -1,
        last_timestamp: i64 [0..] = -1,
        coordinator_epoch: i32 [0..],
        current_txn_start_offset: i64 [0..] = -1,
    }
}
