//! Changing the limits on clients.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api ALTER_CLIENT_QUOTAS: AlterClientQuotasRequest => AlterClientQuotasResponse,
        versions 0..=1, flexible 1.., client_throttles 0..;

    /// Changes to make.
    struct AlterClientQuotasRequest {
        entries: Vec<RequestEntry> [0..],
        validate_only: bool [0..],
    }

    /// The changes for one entity.
    struct RequestEntry {
        entity: Vec<EntityPart> [0..],
        ops: Vec<Change> [0..],
    }

    /// A user, client id or address. No name means the default.
    struct EntityPart {
        entity_type: String [0..],
        entity_name: Option<String> [0..] = Some(String::new()),
    }

    /// Sets or removes one limit.
    struct Change {
        key: String [0..],
        value: f64 [0..],
        remove: bool [0..],
    }

    /// Which changes were made.
    struct AlterClientQuotasResponse {
        throttle_time_ms: i32 [0..],
        entries: Vec<ResponseEntry> [0..],
    }

    /// The result for one entity.
    struct ResponseEntry {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        entity: Vec<EntityPart> [0..],
    }
}
