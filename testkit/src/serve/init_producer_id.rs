//! InitProducerId: a new id for an idempotent producer, or the next epoch of a transactional one.

use std::time::Duration;

use steady_kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use steady_kafka_protocol::{ErrorCode, ProducerEpoch, ProducerId};

use super::transactions::coordinate;
use super::{Answer, Call, Serve, code_of};
use crate::model::Model;

/// Kafka's default for `transaction.max.timeout.ms`.
const MAX_TIMEOUT_MS: i32 = 900_000;

impl Serve for InitProducerIdRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<InitProducerIdResponse> {
        let claimed = (self.producer_id.0 >= 0).then_some((self.producer_id, self.producer_epoch));
        let granted = match &self.transactional_id {
            None => (model.script.check(call))
                .map(|()| (ProducerId(model.fresh_id().into()), ProducerEpoch(0))),
            Some(id) => coordinate(model, call, id, |model| match self.transaction_timeout_ms {
                _ if id.is_empty() => Err(ErrorCode::INVALID_REQUEST),
                millis @ 1..=MAX_TIMEOUT_MS => {
                    model.init_transactions(id, claimed, Duration::from_millis(millis as u64))
                }
                _ => Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT),
            }),
        };
        let (producer_id, producer_epoch) = granted.unwrap_or_default();
        Answer::Now(InitProducerIdResponse {
            error_code: code_of(&granted),
            producer_id,
            producer_epoch,
            ..Default::default()
        })
    }
}
