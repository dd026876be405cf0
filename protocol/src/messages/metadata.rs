//! The brokers of a cluster, and who leads each partition.

use crate::schema::schema;
use crate::{BrokerId, ErrorCode, LeaderEpoch, TopicId};

schema! {
    api METADATA: MetadataRequest => MetadataResponse,
        versions 0..=13, flexible 9.., client_throttles 6..;

    /// Asks about topics. Before version 4, naming one may create it.
    struct MetadataRequest {
        /// `None` means all topics. In version 0 an empty list means that.
        topics: Option<Vec<RequestTopic>> [0.., nullable_from 1] = Some(Vec::new()),
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }

    /// A topic, by name or by id.
    struct RequestTopic {
        topic_id: TopicId [10.., ignorable],
        name: Option<String> [0.., nullable_from 10] = Some(String::new()),
    }

    /// The cluster as one broker sees it.
    struct MetadataResponse {
        throttle_time_ms: i32 [3.., ignorable],
        brokers: Vec<Broker> [0..],
        cluster_id: Option<String> [2.., ignorable],
        controller_id: BrokerId [1.., ignorable] = BrokerId::NONE,
        topics: Vec<ResponseTopic> [0..],
        /// One bit for each ACL operation.
        cluster_authorized_operations: i32 [8..=10] = i32::MIN,
        error_code: ErrorCode [13.., ignorable],
    }

    /// A live broker and where to reach it.
    struct Broker {
        node_id: BrokerId [0..],
        host: String [0..],
        port: i32 [0..],
        rack: Option<String> [1.., ignorable],
    }

    /// A topic and its partitions.
    struct ResponseTopic {
        error_code: ErrorCode [0..],
        name: Option<String> [0.., nullable_from 12] = Some(String::new()),
        topic_id: TopicId [10.., ignorable],
        is_internal: bool [1.., ignorable],
        partitions: Vec<ResponsePartition> [0..],
        /// One bit for each ACL operation.
        topic_authorized_operations: i32 [8..] = i32::MIN,
    }

    /// A partition's leader and replicas.
    struct ResponsePartition {
        error_code: ErrorCode [0..],
        partition_index: i32 [0..],
        leader_id: BrokerId [0..],
        leader_epoch: LeaderEpoch [7.., ignorable],
        replica_nodes: Vec<BrokerId> [0..],
        isr_nodes: Vec<BrokerId> [0..],
        offline_replicas: Vec<BrokerId> [5.., ignorable],
    }
}
