//! LeaveGroup: for one member, or from version 3 for a list with a result each.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::leave_group::ResponseMember;
use steady_kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{Answer, Call, Serve, code_of};
use crate::model::Model;

impl Serve for LeaveGroupRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<LeaveGroupResponse> {
        let now = model.now;
        let reached = model
            .script
            .check(call)
            .and_then(|()| model.check_coordinator(call.broker, &self.group_id));
        let mut leave = |member_id: &str, instance_id: Option<&str>| {
            let group = model.groups.get_mut(&self.group_id);
            let group = group.ok_or(ErrorCode::UNKNOWN_MEMBER_ID);
            code_of(&group.and_then(|group| group.remove_member(now, member_id, instance_id)))
        };
        let mut response = LeaveGroupResponse::default();
        match reached {
            Err(code) => response.error_code = code,
            Ok(()) if call.version < 3 => response.error_code = leave(&self.member_id, None),
            Ok(()) => response
                .members
                .extend(self.members.into_iter().map(|member| ResponseMember {
                    error_code: leave(&member.member_id, member.group_instance_id.as_deref()),
                    member_id: member.member_id,
                    group_instance_id: member.group_instance_id,
                })),
        }
        Answer::Now(response)
    }
}
