//! InitProducerId, for producers that are idempotent and not transactional. Each call gets a new id.

use steady_kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use steady_kafka_protocol::{ErrorCode, ProducerEpoch, ProducerId};

use super::{Answer, Call, Serve};
use crate::model::Model;

impl Serve for InitProducerIdRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<InitProducerIdResponse> {
        let transactional = self.transactional_id.map(|_| ErrorCode::INVALID_REQUEST);
        let (error_code, producer_id, producer_epoch) =
            match model.script.check(call).err().or(transactional) {
                Some(code) => (code, ProducerId::NONE, ProducerEpoch::NONE),
                None => (
                    ErrorCode::NONE,
                    ProducerId(model.fresh_id().into()),
                    ProducerEpoch(0),
                ),
            };
        Answer::Now(InitProducerIdResponse {
            error_code,
            producer_id,
            producer_epoch,
            ..Default::default()
        })
    }
}
