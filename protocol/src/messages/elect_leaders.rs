//! Having the controller choose leaders anew.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api ELECT_LEADERS: ElectLeadersRequest => ElectLeadersResponse,
        versions 0..=2, flexible 2.., client_throttles 0..;

    /// Type 0 elects preferred replicas; 1 takes any live replica if none is in sync.
    struct ElectLeadersRequest {
        election_type: i8 [1..],
        topic_partitions: Option<Vec<RequestTopic>> [0..] = Some(Vec::new()),
        timeout_ms: i32 [0..] = 60_000,
    }

    /// Some partitions of one topic.
    struct RequestTopic {
        topic: String [0..],
        partitions: Vec<i32> [0..],
    }

    /// Which elections were held.
    struct ElectLeadersResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ResponseTopic> [0..],
    }

    /// The results for one topic.
    struct ResponseTopic {
        topic: String [0..],
        partition_result: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        partition_id: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
    }
}
