//! Listing the limits on clients.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api DESCRIBE_CLIENT_QUOTAS: DescribeClientQuotasRequest => DescribeClientQuotasResponse,
        versions 0..=1, flexible 1.., client_throttles 0..;

    /// A filter. An empty one that is not strict matches all.
    struct DescribeClientQuotasRequest {
        components: Vec<Component> [0..],
        strict: bool [0..],
    }

    /// A condition on one part of an entity.
    struct Component {
        entity_type: String [0..],
        match_type: i8 [0..],
        match_: Option<String> [0..] = Some(String::new()),
    }

    /// The quotas that match.
    struct DescribeClientQuotasResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        entries: Option<Vec<Entry>> [0..] = Some(Vec::new()),
    }

    /// An entity and its limits.
    struct Entry {
        entity: Vec<EntityPart> [0..],
        values: Vec<Limit> [0..],
    }

    /// A user, client id or address. No name means the default.
    struct EntityPart {
        entity_type: String [0..],
        entity_name: Option<String> [0..] = Some(String::new()),
    }

    /// One limit.
    struct Limit {
        key: String [0..],
        value: f64 [0..],
    }
}
