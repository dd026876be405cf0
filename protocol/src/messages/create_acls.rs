//! Adding access rules.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api CREATE_ACLS: CreateAclsRequest => CreateAclsResponse,
        versions 0..=3, flexible 2.., client_throttles 1..;

    /// Rules to add.
    struct CreateAclsRequest {
        creations: Vec<Creation> [0..],
    }

    /// One rule.
    struct Creation {
        resource_type: i8 [0..],
        resource_name: String [0..],
        resource_pattern_type: i8 [1..] = 3,
        principal: String [0..],
        host: String [0..],
        operation: i8 [0..],
        permission_type: i8 [0..],
    }

    /// One result for each rule, in the order asked.
    struct CreateAclsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<CreationResult> [0..],
    }

    /// Whether one rule was added.
    struct CreationResult {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
    }
}
