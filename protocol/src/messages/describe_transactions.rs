//! The state of transactional ids (KIP-664).

use crate::schema::schema;
use crate::{ErrorCode, ProducerId};

schema! {
    api DESCRIBE_TRANSACTIONS: DescribeTransactionsRequest => DescribeTransactionsResponse,
        versions 0..=0, flexible 0.., client_throttles 0..;

    /// Asks a coordinator about its ids.
    struct DescribeTransactionsRequest {
        transactional_ids: Vec<String> [0..],
    }

    /// The ids asked about.
    struct DescribeTransactionsResponse {
        throttle_time_ms: i32 [0..],
        transaction_states: Vec<Transaction> [0..],
    }

    /// One id and its latest transaction.
    struct Transaction {
        error_code: ErrorCode [0..],
        transactional_id: String [0..],
        transaction_state: String [0..],
        transaction_timeout_ms: i32 [0..],
        transaction_start_time_ms: i64 [0..],
        producer_id: ProducerId [0..] = ProducerId(0),
        producer_epoch: i16 [0..],
        topics: Vec<ResponseTopic> [0..],
    }

    /// The partitions of one topic that are in the transaction.
    struct ResponseTopic {
        topic: String [0..],
        partitions: Vec<i32> [0..],
    }
}
