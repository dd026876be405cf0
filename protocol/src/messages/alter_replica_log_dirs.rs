//! Moving replicas between the disks of one broker.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api ALTER_REPLICA_LOG_DIRS: AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse,
        versions 0..=2, flexible 2.., client_throttles 1..;

    /// Where replicas are to go.
    struct AlterReplicaLogDirsRequest {
        dirs: Vec<RequestDir> [0..],
    }

    /// A directory and the replicas that it is to hold.
    struct RequestDir {
        path: String [0..],
        topics: Vec<RequestTopic> [0..],
    }

    /// Some partitions of one topic.
    struct RequestTopic {
        name: String [0..],
        partitions: Vec<i32> [0..],
    }

    /// Which moves have begun.
    struct AlterReplicaLogDirsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<ResponseTopic> [0..],
    }

    /// The results for one topic.
    struct ResponseTopic {
        topic_name: String [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The result for one replica.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
    }
}
