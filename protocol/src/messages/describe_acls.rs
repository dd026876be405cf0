//! Listing access rules.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api DESCRIBE_ACLS: DescribeAclsRequest => DescribeAclsResponse,
        versions 0..=3, flexible 2.., client_throttles 1..;

    /// A filter. `None` and the code 1 match anything.
    struct DescribeAclsRequest {
        resource_type_filter: i8 [0..],
        resource_name_filter: Option<String> [0..] = Some(String::new()),
        pattern_type_filter: i8 [1..] = 3,
        principal_filter: Option<String> [0..] = Some(String::new()),
        host_filter: Option<String> [0..] = Some(String::new()),
        operation: i8 [0..],
        permission_type: i8 [0..],
    }

    /// The rules that match.
    struct DescribeAclsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        resources: Vec<Resource> [0..],
    }

    /// A resource pattern and its rules.
    struct Resource {
        resource_type: i8 [0..],
        resource_name: String [0..],
        pattern_type: i8 [1..] = 3,
        acls: Vec<Rule> [0..],
    }

    /// Who may, or may not, do what.
    struct Rule {
        principal: String [0..],
        host: String [0..],
        operation: i8 [0..],
        permission_type: i8 [0..],
    }
}
