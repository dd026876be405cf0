//! FindCoordinator: the leader of the key's partition of `__consumer_offsets` or `__transaction_state`.

use steady_kafka_protocol::messages::find_coordinator::Coordinator;
use steady_kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use steady_kafka_protocol::{BrokerId, ErrorCode};

use super::{Answer, Call, Serve, code_of};
use crate::model::Model;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

impl Serve for FindCoordinatorRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<FindCoordinatorResponse> {
        let mut find = |key| find(model, call, self.key_type, key);
        Answer::Now(if call.version >= 4 {
            let coordinators = self.coordinator_keys.into_iter().map(find).collect();
            FindCoordinatorResponse {
                coordinators,
                ..Default::default()
            }
        } else {
            let Coordinator {
                error_code,
                error_message,
                node_id,
                host,
                port,
                ..
            } = find(self.key);
            FindCoordinatorResponse {
                error_code,
                error_message,
                node_id,
                host,
                port,
                ..Default::default()
            }
        })
    }
}

fn find(model: &mut Model, call: &Call, key_type: i8, key: String) -> Coordinator {
    let found = model.script.check(call).and_then(|()| match key_type {
        GROUP => model
            .coordinator(&key)
            .ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        TRANSACTION => model
            .transaction_coordinator(&key)
            .ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        _ => Err(ErrorCode::INVALID_REQUEST),
    });
    let (node_id, host, port) = match found.map(|id| model.broker(id)) {
        Ok(broker) => (broker.id, broker.host.clone(), broker.port.into()),
        Err(_) => (BrokerId::NONE, String::new(), -1),
    };
    Coordinator {
        key,
        node_id,
        host,
        port,
        error_code: code_of(&found),
        error_message: None,
    }
}
