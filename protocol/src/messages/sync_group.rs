//! The second step of a classic rebalance: handing out the assignments.

use bytes::Bytes;

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api SYNC_GROUP: SyncGroupRequest => SyncGroupResponse,
        versions 0..=5, flexible 4.., client_throttles 2..;

    /// Asks for the member's assignment.
    struct SyncGroupRequest {
        group_id: String [0..],
        generation_id: i32 [0..],
        member_id: String [0..],
        group_instance_id: Option<String> [3..],
        protocol_type: Option<String> [5.., ignorable],
        protocol_name: Option<String> [5.., ignorable],
        /// Only the leader sends these.
        assignments: Vec<MemberAssignment> [0..],
    }

    /// What the leader gives one member.
    struct MemberAssignment {
        member_id: String [0..],
        assignment: Bytes [0..],
    }

    /// The member's assignment.
    struct SyncGroupResponse {
        throttle_time_ms: i32 [1.., ignorable],
        error_code: ErrorCode [0..],
        protocol_type: Option<String> [5.., ignorable],
        protocol_name: Option<String> [5.., ignorable],
        assignment: Bytes [0..],
    }
}
