//! The producer's flow control: how much memory records may take, how long a batch waits for more
//! records, and how much may be in flight to each broker.
//!
//! Nothing here locks, reads a clock or does I/O. The sender owns the [`SendWindow`]. The
//! [`MemoryBudget`] is kept behind the buffer pool's lock, because callers draw on it directly.

mod broker;
mod linger;
mod memory;
mod outsize;
pub(super) mod tuning;

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

pub(super) use self::broker::{BrokerWindow, Delay, Head, InFlightRequest, Quota, SentBatch};
pub(super) use self::linger::{Linger, OpenBatch, next_mark};
pub(super) use self::memory::{AccountId, Claim, MemoryBudget};

/// Decides when a batch may leave, and how large a request may be.
///
/// The linger always fits the longest round trip that was known at the last [`adapt`](Self::adapt).
pub(super) struct SendWindow {
    linger_setting: Duration,
    linger: Linger,
    request_timeout: Duration,
    brokers: BTreeMap<BrokerId, BrokerWindow>,
}

impl SendWindow {
    pub(super) fn new(linger: Duration, request_timeout: Duration) -> Self {
        Self {
            linger_setting: linger,
            linger: Linger::default().adapted(linger, Duration::ZERO),
            request_timeout,
            brokers: BTreeMap::new(),
        }
    }

    pub(super) fn linger(&self) -> Linger {
        self.linger
    }

    pub(super) fn adapt(&mut self) {
        let round_trip = self.brokers.values().map(BrokerWindow::round_trip).max();
        self.linger = (self.linger).adapted(self.linger_setting, round_trip.unwrap_or_default());
    }

    /// Ends the linger of the batches that were open at `at`.
    pub(super) fn flush(&mut self, at: Instant) {
        self.linger.flush(at);
    }

    /// Ends all lingering, since records that waited for metadata can still open a batch.
    pub(super) fn close(&mut self) {
        self.linger_setting = Duration::ZERO;
        self.adapt();
    }

    pub(super) fn broker(&self, id: BrokerId) -> Option<&BrokerWindow> {
        self.brokers.get(&id)
    }

    pub(super) fn broker_mut(&mut self, id: BrokerId) -> &mut BrokerWindow {
        let new = || BrokerWindow::new(self.request_timeout);
        self.brokers.entry(id).or_insert_with(new)
    }

    /// Whether no request to the broker is in flight.
    pub(super) fn is_idle(&self, id: BrokerId) -> bool {
        self.broker(id).is_none_or(BrokerWindow::is_idle)
    }

    /// Whether a request to any broker is in flight.
    pub(super) fn has_requests(&self) -> bool {
        !self.brokers.values().all(BrokerWindow::is_idle)
    }

    pub(super) fn handle_pause(&mut self, pause: Duration, now: Instant) {
        for broker in self.brokers.values_mut() {
            broker.handle_pause(pause, now);
        }
    }

    pub(super) fn forget(&mut self, id: BrokerId) {
        self.brokers.remove(&id);
    }
}
