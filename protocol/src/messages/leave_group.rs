//! Leaving a classic group without waiting for the session to run out.

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api LEAVE_GROUP: LeaveGroupRequest => LeaveGroupResponse,
        versions 0..=5, flexible 4.., client_throttles 2..;

    /// Removes one member, or from version 3 several.
    struct LeaveGroupRequest {
        group_id: String [0..],
        member_id: String [0..=2],
        members: Vec<RequestMember> [3..],
    }

    /// A member to remove.
    struct RequestMember {
        member_id: String [3..],
        group_instance_id: Option<String> [3..],
        reason: Option<String> [5.., ignorable],
    }

    /// Who was removed.
    struct LeaveGroupResponse {
        throttle_time_ms: i32 [1.., ignorable],
        error_code: ErrorCode [0..],
        members: Vec<ResponseMember> [3..],
    }

    /// The result for one member.
    struct ResponseMember {
        member_id: String [3..],
        group_instance_id: Option<String> [3..] = Some(String::new()),
        error_code: ErrorCode [3..],
    }
}
