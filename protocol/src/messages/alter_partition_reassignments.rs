//! Moving replicas between brokers (KIP-455).

use crate::schema::schema;
use crate::{BrokerId, ErrorCode};

schema! {
    api ALTER_PARTITION_REASSIGNMENTS: AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse,
        versions 0..=1, flexible 0.., client_throttles 0..;

    /// Moves to begin or cancel.
    struct AlterPartitionReassignmentsRequest {
        timeout_ms: i32 [0..] = 60_000,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<RequestTopic> [0..],
    }

    /// The moves in one topic.
    struct RequestTopic {
        name: String [0..],
        partitions: Vec<RequestPartition> [0..],
    }

    /// The brokers that are to hold a partition. `None` cancels.
    struct RequestPartition {
        partition_index: i32 [0..],
        replicas: Option<Vec<BrokerId>> [0..],
    }

    /// Which were accepted.
    struct AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32 [0..],
        allow_replication_factor_change: bool [1.., ignorable] = true,
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        responses: Vec<ResponseTopic> [0..],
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
        error_message: Option<String> [0..] = Some(String::new()),
    }
}
