//! Asking which of a client's metrics the cluster wants (KIP-714).

use crate::schema::schema;
use crate::{ClientInstanceId, ErrorCode};

schema! {
    api GET_TELEMETRY_SUBSCRIPTIONS: GetTelemetrySubscriptionsRequest => GetTelemetrySubscriptionsResponse,
        versions 0..=0, flexible 0.., client_throttles 0..;

    /// A client that has no id yet is given one.
    struct GetTelemetrySubscriptionsRequest {
        client_instance_id: ClientInstanceId [0..],
    }

    /// All subscriptions that match the client, merged into one.
    struct GetTelemetrySubscriptionsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        client_instance_id: ClientInstanceId [0..],
        subscription_id: i32 [0..],
        /// The numbers of codecs, best first. No compression is always accepted.
        accepted_compression_types: Vec<i8> [0..],
        push_interval_ms: i32 [0..],
        telemetry_max_bytes: i32 [0..],
        /// Whether a sum counts from the previous push, and not from the client's start.
        delta_temporality: bool [0..],
        /// Prefixes of names. `*` alone stands for all.
        requested_metrics: Vec<String> [0..],
    }
}
