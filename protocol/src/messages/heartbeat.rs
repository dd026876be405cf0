//! Staying in a classic group.

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api HEARTBEAT: HeartbeatRequest => HeartbeatResponse,
        versions 0..=4, flexible 4.., client_throttles 2..;

    /// Renews a member's session.
    struct HeartbeatRequest {
        group_id: String [0..],
        generation_id: i32 [0..],
        member_id: String [0..],
        group_instance_id: Option<String> [3..],
    }

    /// Whether the generation still stands.
    struct HeartbeatResponse {
        throttle_time_ms: i32 [1.., ignorable],
        error_code: ErrorCode [0..],
    }
}
