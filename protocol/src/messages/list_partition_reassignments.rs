//! The moves of replicas that are under way.

use crate::schema::schema;
use crate::{BrokerId, ErrorCode};

schema! {
    api LIST_PARTITION_REASSIGNMENTS: ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse,
        versions 0..=0, flexible 0.., client_throttles 0..;

    /// Asks about some partitions, or with `None` about all.
    struct ListPartitionReassignmentsRequest {
        timeout_ms: i32 [0..] = 60_000,
        topics: Option<Vec<RequestTopic>> [0..],
    }

    /// Some partitions of one topic.
    struct RequestTopic {
        name: String [0..],
        partition_indexes: Vec<i32> [0..],
    }

    /// The moves found.
    struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        topics: Vec<ResponseTopic> [0..],
    }

    /// The moves in one topic.
    struct ResponseTopic {
        name: String [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// One move. `replicas` has both the old and the new.
    struct ResponsePartition {
        partition_index: i32 [0..],
        replicas: Vec<BrokerId> [0..],
        adding_replicas: Vec<BrokerId> [0..],
        removing_replicas: Vec<BrokerId> [0..],
    }
}
