//! Removing access rules.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api DELETE_ACLS: DeleteAclsRequest => DeleteAclsResponse,
        versions 0..=3, flexible 2.., client_throttles 1..;

    /// Filters, each of which removes all that it matches.
    struct DeleteAclsRequest {
        filters: Vec<Filter> [0..],
    }

    /// `None` and the code 1 match anything.
    struct Filter {
        resource_type_filter: i8 [0..],
        resource_name_filter: Option<String> [0..] = Some(String::new()),
        pattern_type_filter: i8 [1..] = 3,
        principal_filter: Option<String> [0..] = Some(String::new()),
        host_filter: Option<String> [0..] = Some(String::new()),
        operation: i8 [0..],
        permission_type: i8 [0..],
    }

    /// One result for each filter, in the order asked.
    struct DeleteAclsResponse {
        throttle_time_ms: i32 [0..],
        filter_results: Vec<FilterResult> [0..],
    }

    /// What one filter matched.
    struct FilterResult {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        matching_acls: Vec<Match> [0..],
    }

    /// A rule, and whether it was removed.
    struct Match {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        resource_type: i8 [0..],
        resource_name: String [0..],
        pattern_type: i8 [1..] = 3,
        principal: String [0..],
        host: String [0..],
        operation: i8 [0..],
        permission_type: i8 [0..],
    }
}
