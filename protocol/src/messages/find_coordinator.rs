//! Which broker manages a group or a transactional id.

use crate::schema::schema;
use crate::{BrokerId, ErrorCode};

schema! {
    api FIND_COORDINATOR: FindCoordinatorRequest => FindCoordinatorResponse,
        versions 0..=6, flexible 3.., client_throttles 2..;

    /// Asks about one key, or from version 4 about several.
    struct FindCoordinatorRequest {
        key: String [0..=3],
        /// 0 for a group, 1 for a transactional id, 2 for a share partition.
        key_type: i8 [1..],
        coordinator_keys: Vec<String> [4..],
    }

    /// The coordinator, or from version 4 one for each key.
    struct FindCoordinatorResponse {
        throttle_time_ms: i32 [1.., ignorable],
        error_code: ErrorCode [0..=3],
        error_message: Option<String> [1..=3, ignorable] = Some(String::new()),
        node_id: BrokerId [0..=3],
        host: String [0..=3],
        port: i32 [0..=3],
        coordinators: Vec<Coordinator> [4..],
    }

    /// The answer for one key.
    struct Coordinator {
        key: String [4..],
        node_id: BrokerId [4..],
        host: String [4..],
        port: i32 [4..],
        error_code: ErrorCode [4..],
        error_message: Option<String> [4.., ignorable] = Some(String::new()),
    }
}
