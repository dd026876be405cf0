//! Telling a transaction's coordinator which partitions it is about to write to.

use crate::schema::schema;
use crate::{ErrorCode, ProducerEpoch, ProducerId};

schema! {
    api ADD_PARTITIONS_TO_TXN: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse,
        versions 0..=3, flexible 3.., client_throttles 1..;

    /// The partitions to add. Later versions are for brokers alone.
    struct AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: String [0..=3],
        v3_and_below_producer_id: ProducerId [0..=3] = ProducerId(0),
        v3_and_below_producer_epoch: ProducerEpoch [0..=3] = ProducerEpoch(0),
        v3_and_below_topics: Vec<RequestTopic> [0..=3],
    }

    /// The partitions of one topic.
    struct RequestTopic {
        name: String [0..],
        partitions: Vec<i32> [0..],
    }

    /// All were added, or none was.
    struct AddPartitionsToTxnResponse {
        throttle_time_ms: i32 [0..],
        results_by_topic_v3_and_below: Vec<ResponseTopic> [0..=3],
    }

    /// The results for one topic.
    struct ResponseTopic {
        name: String [0..],
        results_by_partition: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        partition_error_code: ErrorCode [0..],
    }
}
