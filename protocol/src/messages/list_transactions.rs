//! The transactional ids that one broker coordinates.

use crate::schema::schema;
use crate::{ErrorCode, ProducerId};

schema! {
    api LIST_TRANSACTIONS: ListTransactionsRequest => ListTransactionsResponse,
        versions 0..=2, flexible 0.., client_throttles 0..;

    /// Asks for ids. An empty filter lets all through.
    struct ListTransactionsRequest {
        state_filters: Vec<String> [0..],
        producer_id_filters: Vec<ProducerId> [0..],
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<String> [2..],
    }

    /// The ids found.
    struct ListTransactionsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        unknown_state_filters: Vec<String> [0..],
        transaction_states: Vec<Transaction> [0..],
    }

    /// One id.
    struct Transaction {
        transactional_id: String [0..],
        producer_id: ProducerId [0..] = ProducerId(0),
        transaction_state: String [0..],
    }
}
