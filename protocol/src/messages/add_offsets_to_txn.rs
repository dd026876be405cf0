//! Telling a transaction's coordinator that it is about to hold a group's offsets.

use crate::schema::schema;
use crate::{ErrorCode, ProducerEpoch, ProducerId};

schema! {
    api ADD_OFFSETS_TO_TXN: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse,
        versions 0..=4, flexible 3.., client_throttles 1..;

    /// The group to add.
    struct AddOffsetsToTxnRequest {
        transactional_id: String [0..],
        producer_id: ProducerId [0..] = ProducerId(0),
        producer_epoch: ProducerEpoch [0..] = ProducerEpoch(0),
        group_id: String [0..],
    }

    /// Whether it was added.
    struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
    }
}
