//! JoinGroup: answered when the rebalance has gathered its members.

use std::time::Duration;

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{Answer, Call, Serve};
use crate::model::Model;
use crate::model::group::Member;

impl Serve for JoinGroupRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<JoinGroupResponse> {
        let member_id = self.member_id.clone();
        join(model, call, self).unwrap_or_else(|code| Answer::Now(refusal(code, member_id)))
    }
}

fn join(
    model: &mut Model,
    call: &Call,
    request: JoinGroupRequest,
) -> Result<Answer<JoinGroupResponse>, ErrorCode> {
    model.script.check(call)?;
    let (group_id, protocol_type) = (request.group_id.clone(), request.protocol_type.clone());
    if group_id.is_empty() {
        return Err(ErrorCode::INVALID_GROUP_ID);
    }
    model.check_coordinator(call.broker, &group_id)?;
    let session_timeout = Duration::from_millis(request.session_timeout_ms.try_into().unwrap_or(0));
    if !call.release.session_timeouts().contains(&session_timeout) {
        return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
    }

    model.check_not_share(&group_id, ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
    let (now, is_new) = (model.now, request.member_id.is_empty());
    if let Some(group) = model.groups.get_mut(&group_id) {
        group.turn_classic()?;
    }
    let id = if is_new {
        model.groups.entry(group_id.clone()).or_default();
        format!("{}-{:08}", call.client_id, model.fresh_id())
    } else {
        request.member_id.clone()
    };
    let mut member = Member::new(now, id, &call.client_id, request);
    member.can_skip_assignment = call.version >= 9;
    let group = model.membership(call.broker, &group_id)?;
    group.check_protocols(&protocol_type, &member)?;
    if is_new && call.version >= 4 && member.instance_id.is_none() {
        group.invite(&member);
        return Ok(Answer::Now(refusal(
            ErrorCode::MEMBER_ID_REQUIRED,
            member.id,
        )));
    }
    let answered = group.join(now, &protocol_type, member, is_new)?;
    Ok(Answer::from_group(group_id, answered, || {
        refusal(ErrorCode::REBALANCE_IN_PROGRESS, String::new())
    }))
}

fn refusal(error_code: ErrorCode, member_id: String) -> JoinGroupResponse {
    JoinGroupResponse {
        error_code,
        member_id,
        ..Default::default()
    }
}
