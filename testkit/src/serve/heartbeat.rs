//! Heartbeat: renews a session, and tells the member of a rebalance.

use steady_kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Answer, Call, Serve, code_of};
use crate::model::Model;
use crate::model::group::Identity;

impl Serve for HeartbeatRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<HeartbeatResponse> {
        let now = model.now;
        let from = Identity {
            member_id: &self.member_id,
            instance_id: self.group_instance_id.as_deref(),
            generation: self.generation_id,
        };
        let heard = model
            .script
            .check(call)
            .and_then(|()| model.membership(call.broker, &self.group_id))
            .and_then(|group| group.heartbeat(now, from, call.release));
        Answer::Now(HeartbeatResponse {
            error_code: code_of(&heard),
            ..Default::default()
        })
    }
}
