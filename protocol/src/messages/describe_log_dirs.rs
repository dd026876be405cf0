//! What the disks of one broker hold.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api DESCRIBE_LOG_DIRS: DescribeLogDirsRequest => DescribeLogDirsResponse,
        versions 0..=5, flexible 2.., client_throttles 1..;

    /// Asks about some replicas, or with `None` about all.
    struct DescribeLogDirsRequest {
        topics: Option<Vec<RequestTopic>> [0..] = Some(Vec::new()),
    }

    /// Some partitions of one topic.
    struct RequestTopic {
        topic: String [0..],
        partitions: Vec<i32> [0..],
    }

    /// The broker's directories.
    struct DescribeLogDirsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [3.., ignorable],
        results: Vec<ResponseDir> [0..],
    }

    /// One directory, and the size of its volume.
    struct ResponseDir {
        error_code: ErrorCode [0..],
        log_dir: String [0..],
        topics: Vec<ResponseTopic> [0..],
        total_bytes: i64 [4.., ignorable] = -1,
        usable_bytes: i64 [4.., ignorable] = -1,
        is_cordoned: bool [5.., ignorable],
    }

    /// The replicas of one topic in a directory.
    struct ResponseTopic {
        name: String [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// One replica, or the copy of it that is being made.
    struct ResponsePartition {
        partition_index: i32 [0..],
        partition_size: i64 [0..],
        offset_lag: i64 [0..],
        is_future_key: bool [0..],
    }
}
