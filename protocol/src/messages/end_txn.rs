//! Committing or aborting a transaction.

use crate::schema::schema;
use crate::{ErrorCode, ProducerEpoch, ProducerId};

schema! {
    api END_TXN: EndTxnRequest => EndTxnResponse,
        versions 0..=5, flexible 3.., client_throttles 1..;

    /// Ends whatever transaction is open in this epoch. Version 5 also ends the epoch (KIP-890).
    struct EndTxnRequest {
        transactional_id: String [0..],
        producer_id: ProducerId [0..] = ProducerId(0),
        producer_epoch: ProducerEpoch [0..] = ProducerEpoch(0),
        committed: bool [0..],
    }

    /// The decision is final, though its markers may not have been written yet.
    struct EndTxnResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        producer_id: ProducerId [5.., ignorable],
        producer_epoch: ProducerEpoch [5.., ignorable],
    }
}
