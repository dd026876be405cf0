//! Sending the metrics that the cluster has subscribed to (KIP-714).

use bytes::Bytes;

use crate::schema::schema;
use crate::{ClientInstanceId, ErrorCode};

schema! {
    api PUSH_TELEMETRY: PushTelemetryRequest => PushTelemetryResponse,
        versions 0..=0, flexible 0.., client_throttles 0..;

    /// One interval's metrics.
    struct PushTelemetryRequest {
        client_instance_id: ClientInstanceId [0..],
        subscription_id: i32 [0..],
        /// The last push of this instance, which may come before the interval is over.
        terminating: bool [0..],
        compression_type: i8 [0..],
        /// OpenTelemetry's `MetricsData`, in Protobuf.
        metrics: Bytes [0..],
    }

    /// Whether the broker's plug-in has taken them.
    struct PushTelemetryResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
    }
}
