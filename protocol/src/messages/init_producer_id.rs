//! Getting a producer id, or a new epoch for one.

use crate::schema::schema;
use crate::{ErrorCode, ProducerEpoch, ProducerId};

schema! {
    api INIT_PRODUCER_ID: InitProducerIdRequest => InitProducerIdResponse,
        versions 0..=5, flexible 2.., client_throttles 1..;

    /// Asks for an id and an epoch.
    struct InitProducerIdRequest {
        /// Without transactions this must be `None`, which is not the default.
        transactional_id: Option<String> [0..] = Some(String::new()),
        transaction_timeout_ms: i32 [0..],
        producer_id: ProducerId [3..],
        producer_epoch: ProducerEpoch [3..],
    }

    /// The id and epoch to write under.
    struct InitProducerIdResponse {
        throttle_time_ms: i32 [0.., ignorable],
        error_code: ErrorCode [0..],
        producer_id: ProducerId [0..],
        producer_epoch: ProducerEpoch [0..] = ProducerEpoch(0),
    }
}
