//! What one client instance sends next, and when. It does no I/O.
//!
//! Every request but one waits for at least half an interval. That one is the request for a new
//! subscription after a push was refused as out of date. So no answer can make it ask in a loop.

use std::time::Duration;

use steady_kafka_protocol::compression::{Codec, Compressor};
use steady_kafka_protocol::messages::{
    GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse, PushTelemetryRequest,
};
use steady_kafka_protocol::{ClientInstanceId, ErrorCode};

use super::collector::{Baseline, Collector};
use super::otlp::{self, Metric};
use crate::error::{Error, ErrorKind, Result, broker_error};
use crate::health::{RecentTimings, TimingTotals};

/// The interval until a broker has named one, as in Java.
pub(super) const DEFAULT_INTERVAL: Duration = Duration::from_secs(300);
/// The shortest `interval.ms` that Kafka lets an operator set.
pub(super) const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// How long to wait before the next request, or why there will be none.
pub(super) type Next = Result<Duration>;

#[derive(Debug)]
pub(super) struct Session {
    collector: Collector,
    id: ClientInstanceId,
    interval: Duration,
    /// `None` while it has to be asked for, which is also while no metric is wanted.
    subscription: Option<Subscription>,
    /// Codecs that a broker has offered and then refused.
    refused_codecs: Vec<Codec>,
    /// The totals in the latest push that a broker may have taken.
    pushed: Baseline,
    /// What `pushed` goes back to if the broker refuses that push.
    pushed_before: Baseline,
    has_warned_of_size: bool,
}

#[derive(Debug)]
struct Subscription {
    id: i32,
    /// The names of the metrics that are wanted.
    names: Vec<String>,
    codec: Codec,
    max_bytes: usize,
    is_delta: bool,
}

impl Session {
    pub(super) fn new(collector: Collector) -> Self {
        Self {
            id: ClientInstanceId::NONE,
            interval: DEFAULT_INTERVAL,
            subscription: None,
            refused_codecs: Vec::new(),
            pushed: collector.start(),
            pushed_before: collector.start(),
            has_warned_of_size: false,
            collector,
        }
    }

    pub(super) fn id(&self) -> Option<ClientInstanceId> {
        Some(self.id).filter(|&id| id != ClientInstanceId::NONE)
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.subscription.is_some()
    }

    pub(super) fn subscription_request(&self) -> GetTelemetrySubscriptionsRequest {
        let client_instance_id = self.id;
        GetTelemetrySubscriptionsRequest { client_instance_id }
    }

    pub(super) fn handle_subscription(
        &mut self,
        reply: &GetTelemetrySubscriptionsResponse,
    ) -> Next {
        if !reply.error_code.is_ok() {
            return self.handle_refusal(reply.error_code);
        }
        // A broker may leave out an id that the request had.
        self.id = self.id().unwrap_or(reply.client_instance_id);
        if self.id().is_none() {
            return Err(Error::new(
                ErrorKind::Protocol,
                "the broker assigned no client instance id",
            ));
        }
        self.interval = match u64::try_from(reply.push_interval_ms) {
            Ok(millis @ 1..) => Duration::from_millis(millis).max(SHORTEST_INTERVAL),
            _ => DEFAULT_INTERVAL,
        };
        let is_wanted = |name: &String| {
            (reply.requested_metrics.iter()).any(|prefix| prefix == "*" || name.starts_with(prefix))
        };
        let names = Vec::from_iter(self.collector.names().filter(is_wanted));
        if names.is_empty() {
            return Ok(self.interval);
        }
        let codec = (reply.accepted_compression_types.iter())
            .filter_map(|&number| Codec::ALL.into_iter().find(|&codec| codec as i8 == number))
            .find(|codec| codec.is_available() && !self.refused_codecs.contains(codec));
        self.subscription = Some(Subscription {
            id: reply.subscription_id,
            names,
            codec: codec.unwrap_or_default(),
            max_bytes: reply.telemetry_max_bytes.try_into().unwrap_or(0),
            is_delta: reply.delta_temporality,
        });
        // Clients that start together must not push together. The broker chose the id at random.
        let jitter = fastrand::Rng::with_seed(self.id.bits() as u64).f64();
        Ok(self.interval.mul_f64(0.5 + jitter))
    }

    /// The push that is due, if there is a subscription. `time` is in milliseconds since the Unix epoch.
    pub(super) fn push_request(
        &mut self,
        (totals, recent): (TimingTotals, RecentTimings),
        time: i64,
        terminating: bool,
    ) -> Option<PushTelemetryRequest> {
        let subscription = self.subscription.as_ref()?;
        let now = Baseline::new(&totals, time);
        let mut metrics =
            (self.collector).metrics(&recent, self.pushed, now, subscription.is_delta);
        metrics.retain(|it| !it.points.is_empty() && subscription.names.contains(&it.name));
        self.pushed_before = std::mem::replace(&mut self.pushed, now);

        // Kafka holds both the compressed and the decompressed bytes to the limit.
        let (resource, limit, wanted) = (
            self.collector.resource(),
            subscription.max_bytes,
            metrics.len(),
        );
        let encode = |metrics: &[Metric]| otlp::encode(&resource, metrics, time);
        let mut plain = encode(&metrics);
        while plain.len() > limit {
            let sizes = metrics
                .iter()
                .map(|it| encode(std::slice::from_ref(it)).len());
            let (_, largest) = sizes.zip(0..).max()?;
            metrics.remove(largest);
            plain = encode(&metrics);
        }
        if metrics.len() < wanted && !std::mem::replace(&mut self.has_warned_of_size, true) {
            tracing::warn!(
                target: "steady_kafka::metrics",
                event = "metrics_left_out",
                "only {} of {wanted} metrics fit the broker's limit of {limit} bytes for a push. \
                 Raise its telemetry.max.bytes, or subscribe to fewer",
                metrics.len(),
            );
        }
        let (codec, bytes) = compress(subscription.codec, plain);
        Some(PushTelemetryRequest {
            client_instance_id: self.id,
            subscription_id: subscription.id,
            terminating,
            compression_type: codec as i8,
            metrics: bytes.into(),
        })
    }

    pub(super) fn handle_push(&mut self, code: ErrorCode) -> Next {
        if code.is_ok() {
            return Ok(self.interval);
        }
        self.pushed = self.pushed_before;
        let codec = self.subscription.take().map(|it| it.codec);
        match code {
            ErrorCode::UNKNOWN_SUBSCRIPTION_ID => Ok(Duration::ZERO),
            ErrorCode::UNSUPPORTED_COMPRESSION_TYPE => {
                (self.refused_codecs).extend(codec.filter(|&it| it != Codec::None));
                Ok(Duration::ZERO)
            }
            _ => self.handle_refusal(code),
        }
    }

    /// A request got no answer. A push may have arrived all the same, so its deltas are not repeated.
    pub(super) fn handle_failure(&mut self) -> Next {
        self.subscription = None;
        Ok(self.interval)
    }

    /// Any other code than these is final, as in Java.
    fn handle_refusal(&self, code: ErrorCode) -> Next {
        match code {
            ErrorCode::THROTTLING_QUOTA_EXCEEDED
            | ErrorCode::TELEMETRY_TOO_LARGE
            | ErrorCode::UNKNOWN_SUBSCRIPTION_ID
            | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE => Ok(self.interval),
            _ => Err(broker_error(code)),
        }
    }
}

/// Leaves the bytes as they are if the codec does not make them fewer.
fn compress(codec: Codec, plain: Vec<u8>) -> (Codec, Vec<u8>) {
    let mut compressed = Vec::new();
    match Compressor::default().compress(codec, &plain, &mut compressed) {
        Ok(()) if compressed.len() < plain.len() => (codec, compressed),
        _ => (Codec::None, plain),
    }
}
