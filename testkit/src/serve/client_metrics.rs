//! GetTelemetrySubscriptions and PushTelemetry, as a broker with a plug-in serves them (KIP-714).

use steady_kafka_protocol::compression::{Codec, Decompressor};
use steady_kafka_protocol::messages::{
    GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse, PushTelemetryRequest,
    PushTelemetryResponse,
};
use steady_kafka_protocol::{ClientInstanceId, ErrorCode};

use super::{Answer, Call, Serve, code_of, millis};
use crate::LoggedPush;
use crate::model::Model;

/// Kafka's default `telemetry.max.bytes`.
const MAX_BYTES: usize = 1 << 20;
const PUSHES_KEPT: usize = 1000;
const CODECS: [Codec; 4] = [Codec::Zstd, Codec::Lz4, Codec::Gzip, Codec::Snappy];

impl Serve for GetTelemetrySubscriptionsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<GetTelemetrySubscriptionsResponse> {
        let id = match self.client_instance_id {
            ClientInstanceId::NONE => ClientInstanceId::new(1 << 127 | model.fresh_id() as u128),
            id => id,
        };
        let metrics = &mut model.client_metrics;
        let admitted = model.script.check(call).and_then(|()| {
            let is_in_time = metrics.admit((call.broker, id), false, model.now);
            is_in_time
                .then_some(())
                .ok_or(ErrorCode::THROTTLING_QUOTA_EXCEEDED)
        });
        Answer::Now(match admitted {
            Err(error_code) => GetTelemetrySubscriptionsResponse {
                error_code,
                ..Default::default()
            },
            Ok(()) => GetTelemetrySubscriptionsResponse {
                client_instance_id: id,
                subscription_id: metrics.subscription_id,
                accepted_compression_types: CODECS.map(|codec| codec as i8).into(),
                push_interval_ms: millis(metrics.interval),
                telemetry_max_bytes: MAX_BYTES as i32,
                delta_temporality: true,
                requested_metrics: metrics.prefixes.clone(),
                ..Default::default()
            },
        })
    }
}

impl Serve for PushTelemetryRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<PushTelemetryResponse> {
        let taken = model
            .script
            .check(call)
            .and_then(|()| take(&self, model, call));
        let error_code = code_of(&taken);
        Answer::Now(PushTelemetryResponse {
            error_code,
            ..Default::default()
        })
    }
}

fn take(push: &PushTelemetryRequest, model: &mut Model, call: &Call) -> Result<(), ErrorCode> {
    let (metrics, key) = (
        &mut model.client_metrics,
        (call.broker, push.client_instance_id),
    );
    let instance = metrics.instances.entry(key).or_default();
    if std::mem::replace(&mut instance.has_terminated, push.terminating)
        || push.client_instance_id == ClientInstanceId::NONE
    {
        return Err(ErrorCode::INVALID_REQUEST);
    } else if !metrics.admit(key, true, model.now) && !push.terminating {
        return Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED);
    } else if push.subscription_id != metrics.subscription_id {
        return Err(ErrorCode::UNKNOWN_SUBSCRIPTION_ID);
    } else if push.metrics.len() > MAX_BYTES {
        return Err(ErrorCode::TELEMETRY_TOO_LARGE);
    }
    let codec = Codec::ALL
        .into_iter()
        .find(|&it| it as i8 == push.compression_type);
    let codec = codec.ok_or(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE)?;
    let data = Decompressor::default().decompress(codec, &push.metrics, MAX_BYTES);
    let data = data.map_err(|_| ErrorCode::INVALID_RECORD)?;
    if metrics.pushes.len() == PUSHES_KEPT {
        metrics.pushes.pop_front();
    }
    metrics.pushes.push_back(LoggedPush {
        client_instance_id: push.client_instance_id.to_string(),
        is_terminating: push.terminating,
        data: data.to_vec(),
    });
    Ok(())
}
