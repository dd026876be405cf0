//! Adding partitions to topics.

use crate::schema::schema;
use crate::{BrokerId, ErrorCode};

schema! {
    api CREATE_PARTITIONS: CreatePartitionsRequest => CreatePartitionsResponse,
        versions 0..=3, flexible 2.., client_throttles 1..;

    /// Topics to grow.
    struct CreatePartitionsRequest {
        topics: Vec<RequestTopic> [0..],
        timeout_ms: i32 [0..],
        validate_only: bool [0..],
    }

    /// A topic and its new total. Without `assignments` the controller places replicas.
    struct RequestTopic {
        name: String [0..],
        count: i32 [0..],
        assignments: Option<Vec<ReplicaAssignment>> [0..] = Some(Vec::new()),
    }

    /// The brokers of one new partition.
    struct ReplicaAssignment {
        broker_ids: Vec<BrokerId> [0..],
    }

    /// Which topics grew.
    struct CreatePartitionsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<ResponseTopic> [0..],
    }

    /// The result for one topic.
    struct ResponseTopic {
        name: String [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
    }
}
