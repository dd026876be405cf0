//! The groups that one broker coordinates.

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api LIST_GROUPS: ListGroupsRequest => ListGroupsResponse,
        versions 0..=5, flexible 3.., client_throttles 2..;

    /// Asks for groups. An empty filter lets all through.
    struct ListGroupsRequest {
        states_filter: Vec<String> [4..],
        types_filter: Vec<String> [5..],
    }

    /// The groups found.
    struct ListGroupsResponse {
        throttle_time_ms: i32 [1.., ignorable],
        error_code: ErrorCode [0..],
        groups: Vec<Group> [0..],
    }

    /// One group.
    struct Group {
        group_id: String [0..],
        protocol_type: String [0..],
        group_state: String [4.., ignorable],
        group_type: String [5.., ignorable],
    }
}
