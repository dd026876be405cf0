//! SyncGroup: answered when the leader has sent the assignment.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{Answer, Call, Serve};
use crate::model::Model;

impl Serve for SyncGroupRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<SyncGroupResponse> {
        let now = model.now;
        let synced = model.script.check(call).and_then(|()| {
            model
                .membership(call.broker, &self.group_id)?
                .sync(now, &self)
        });
        match synced {
            Ok(answered) => Answer::from_group(self.group_id, answered, || {
                refusal(ErrorCode::REBALANCE_IN_PROGRESS)
            }),
            Err(code) => Answer::Now(refusal(code)),
        }
    }
}

fn refusal(error_code: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse {
        error_code,
        ..Default::default()
    }
}
