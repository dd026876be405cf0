//! What a client does with a broker's telemetry subscription (KIP-714).

use std::time::Duration;

use steady_kafka_client::fuzzing::Telemetry;
use steady_kafka_protocol::compression::{Codec, Decompressor};
use steady_kafka_protocol::messages::{
    GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse,
};
use steady_kafka_protocol::{ClientInstanceId, ErrorCode, frame};

use crate::assert_harmless;

/// Half of the shortest interval that Kafka lets an operator set.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);

/// No subscription makes the client ask in a loop, pass the size limit, or use a codec that the
/// broker has not offered.
pub(crate) fn check(frame: &[u8], version: i16) {
    let decode = frame::decode_response::<GetTelemetrySubscriptionsRequest>;
    let Ok(reply) = decode(frame.to_vec().into(), version) else {
        return;
    };
    let limit = usize::try_from(reply.telemetry_max_bytes).unwrap_or(0);
    let mut telemetry = Telemetry::default();
    for code in [
        ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
        ErrorCode::TELEMETRY_TOO_LARGE,
        ErrorCode::NONE,
    ] {
        match telemetry.subscribe(&reply) {
            Ok(wait) => assert!(wait >= SHORTEST_WAIT),
            Err(error) => return assert_harmless(error),
        }
        let Some((push, wait)) = telemetry.push(code) else {
            return;
        };
        assert!(wait.unwrap() >= SHORTEST_WAIT || code == ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
        assert_eq!(push.client_instance_id, reply.client_instance_id);
        assert_eq!(push.subscription_id, reply.subscription_id);
        let codec = Codec::ALL[push.compression_type as usize];
        let is_offered = (reply.accepted_compression_types).contains(&push.compression_type);
        assert!(codec == Codec::None || is_offered);
        let plain = Decompressor::default().decompress(codec, &push.metrics, 1 << 20);
        assert!(plain.unwrap().len().max(push.metrics.len()) <= limit);
    }
}

/// Responses of version 0 that lead to pushes: whole, cut to size, and too small for any metric.
pub(crate) fn seeds() -> [Vec<u8>; 3] {
    [("*", 1 << 20), ("org.apache.kafka.producer.", 300), ("", 1)].map(|(prefix, max_bytes)| {
        let reply = GetTelemetrySubscriptionsResponse {
            client_instance_id: ClientInstanceId::new(7),
            subscription_id: 9,
            accepted_compression_types: vec![99, 4, 3, 2, 1],
            push_interval_ms: 1,
            telemetry_max_bytes: max_bytes,
            delta_temporality: true,
            requested_metrics: vec![prefix.into()],
            ..Default::default()
        };
        let mut out = bytes::BytesMut::new();
        frame::encode_response::<GetTelemetrySubscriptionsRequest>(&mut out, &reply, 0, 0).unwrap();
        out[4..].to_vec()
    })
}
