//! A telemetry session without its task, for the fuzz targets.

use std::time::Duration;

use steady_kafka_protocol::messages::{GetTelemetrySubscriptionsResponse, PushTelemetryRequest};
use steady_kafka_protocol::{ApiKey, BrokerId, ErrorCode};

use super::collector::{Collector, MetricsSource};
use super::session::Session;
use crate::error::Result;
use crate::health::Timings;

/// A producer's telemetry session (KIP-714).
#[derive(Debug)]
pub struct Telemetry {
    session: Session,
    timings: Timings,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            session: Session::new(Collector::new(MetricsSource::Producer(None), None, 0)),
            timings: Timings::default(),
        }
    }
}

impl Telemetry {
    /// Takes a broker's subscription, and returns the wait before the next request.
    pub fn subscribe(&mut self, reply: &GetTelemetrySubscriptionsResponse) -> Result<Duration> {
        self.session.handle_subscription(reply)
    }

    /// The next push, if one is due, and the wait after a broker has answered it with `code`.
    pub fn push(&mut self, code: ErrorCode) -> Option<(PushTelemetryRequest, Result<Duration>)> {
        self.timings.record_connection();
        (self.timings).record_reply(BrokerId(1), ApiKey::PRODUCE, Duration::from_millis(5));
        let request = self
            .session
            .push_request(self.timings.take(), 1000, false)?;
        Some((request, self.session.handle_push(code)))
    }
}
