//! The state and members of classic groups.

use bytes::Bytes;

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api DESCRIBE_GROUPS: DescribeGroupsRequest => DescribeGroupsResponse,
        versions 0..=6, flexible 5.., client_throttles 2..;

    /// Asks a coordinator about its groups.
    struct DescribeGroupsRequest {
        groups: Vec<String> [0..],
        include_authorized_operations: bool [3..],
    }

    /// The groups asked about.
    struct DescribeGroupsResponse {
        throttle_time_ms: i32 [1.., ignorable],
        groups: Vec<Group> [0..],
    }

    /// One group. Before version 6, a missing one is shown as `Dead`.
    struct Group {
        error_code: ErrorCode [0..],
        error_message: Option<String> [6..],
        group_id: String [0..],
        group_state: String [0..],
        protocol_type: String [0..],
        /// The name of the assignor in use.
        protocol_data: String [0..],
        members: Vec<Member> [0..],
        /// One bit for each ACL operation.
        authorized_operations: i32 [3..] = i32::MIN,
    }

    /// A member, its subscription and its assignment.
    struct Member {
        member_id: String [0..],
        group_instance_id: Option<String> [4.., ignorable],
        client_id: String [0..],
        client_host: String [0..],
        member_metadata: Bytes [0..],
        member_assignment: Bytes [0..],
    }
}
