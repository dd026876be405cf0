//! Making topics.

use crate::schema::schema;
use crate::{BrokerId, ErrorCode, TopicId};

schema! {
    api CREATE_TOPICS: CreateTopicsRequest => CreateTopicsResponse,
        versions 0..=7, flexible 5.., client_throttles 3..;

    /// Topics to make.
    struct CreateTopicsRequest {
        topics: Vec<RequestTopic> [0..],
        timeout_ms: i32 [0..] = 60_000,
        validate_only: bool [1..],
    }

    /// One topic. A count of -1 defers to `assignments`, or from version 4 to the broker.
    struct RequestTopic {
        name: String [0..],
        num_partitions: i32 [0..],
        replication_factor: i16 [0..],
        assignments: Vec<ReplicaAssignment> [0..],
        configs: Vec<RequestConfig> [0..],
    }

    /// The brokers that are to hold one partition.
    struct ReplicaAssignment {
        partition_index: i32 [0..],
        broker_ids: Vec<BrokerId> [0..],
    }

    /// A setting for the new topic.
    struct RequestConfig {
        name: String [0..],
        value: Option<String> [0..] = Some(String::new()),
    }

    /// Which topics were made.
    struct CreateTopicsResponse {
        throttle_time_ms: i32 [2.., ignorable],
        topics: Vec<ResponseTopic> [0..],
    }

    /// The result for one topic.
    struct ResponseTopic {
        name: String [0..],
        topic_id: TopicId [7.., ignorable],
        error_code: ErrorCode [0..],
        error_message: Option<String> [1.., ignorable] = Some(String::new()),
        /// Why `configs` is missing.
        topic_config_error_code: ErrorCode [5.., tag 0, ignorable],
        num_partitions: i32 [5.., ignorable] = -1,
        replication_factor: i16 [5.., ignorable] = -1,
        configs: Option<Vec<ResponseConfig>> [5.., ignorable] = Some(Vec::new()),
    }

    /// A setting that the new topic has.
    struct ResponseConfig {
        name: String [5..],
        value: Option<String> [5..] = Some(String::new()),
        read_only: bool [5..],
        config_source: i8 [5.., ignorable] = -1,
        is_sensitive: bool [5..],
    }
}
