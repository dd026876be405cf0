//! Deleting groups that have no members, with their offsets.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api DELETE_GROUPS: DeleteGroupsRequest => DeleteGroupsResponse,
        versions 0..=3, flexible 2.., client_throttles 1..;

    /// Groups to delete.
    struct DeleteGroupsRequest {
        groups_names: Vec<String> [0..],
    }

    /// Which groups were deleted.
    struct DeleteGroupsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<ResponseGroup> [0..],
    }

    /// The result for one group.
    struct ResponseGroup {
        group_id: String [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [3.., ignorable],
    }
}
