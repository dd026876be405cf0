//! Changing some settings and leaving the others (KIP-339).

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api INCREMENTAL_ALTER_CONFIGS: IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse,
        versions 0..=1, flexible 1.., client_throttles 0..;

    /// Changes to make.
    struct IncrementalAlterConfigsRequest {
        resources: Vec<RequestResource> [0..],
        validate_only: bool [0..],
    }

    /// The changes to one thing, which are made together or not at all.
    struct RequestResource {
        resource_type: i8 [0..],
        resource_name: String [0..],
        configs: Vec<Change> [0..],
    }

    /// Operation 0 sets, 1 unsets, 2 adds to a list and 3 takes from it.
    struct Change {
        name: String [0..],
        config_operation: i8 [0..],
        value: Option<String> [0..] = Some(String::new()),
    }

    /// Which changes were made.
    struct IncrementalAlterConfigsResponse {
        throttle_time_ms: i32 [0..],
        responses: Vec<ResponseResource> [0..],
    }

    /// The result for one thing.
    struct ResponseResource {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        resource_type: i8 [0..],
        resource_name: String [0..],
    }
}
