//! The measured bandwidth and round trip to one broker, shared by all connections to it.
//!
//! Only a transfer that took a noticeable time can lower a rate. A quick one shows that the link
//! is at least that fast. So a long round trip or a quiet topic never makes a link look thin.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_protocol::BrokerId;

use super::deadline::FLOOR_RATE;
use crate::health::LinkHealth;
use crate::task::lock;

/// How long one request or reply should occupy the link.
pub(super) const TRANSFER_TARGET: Duration = Duration::from_secs(3);
/// A transfer this long was limited by the link, not by chance.
const NOTICEABLE: Duration = Duration::from_millis(250);
/// A transfer is taken to last at least this, which bounds how fast sizes grow.
const SHORTEST: Duration = Duration::from_millis(10);
/// One packet arrives all at once on any link, so it says nothing about the rate.
const PACKET: usize = 1500;
const FIRST_SIZE: usize = 16 << 10;
const LEAST_SIZE: usize = 4 << 10;
/// Bytes a second that an uplink is taken to have until it is measured.
const ASSUMED_RATE: f64 = 4000.0;

/// See the module's documentation.
#[derive(Clone, Debug, Default)]
pub struct Link(Arc<Mutex<Measures>>);

#[derive(Debug, Default)]
struct Measures {
    down: Rate,
    up: Rate,
    round_trip: Option<Duration>,
}

/// Bytes a second.
#[derive(Clone, Copy, Debug, Default)]
struct Rate(Option<f64>);

impl Rate {
    fn observe(&mut self, bytes: usize, took: Duration) {
        let rate = (bytes as f64 / took.max(SHORTEST).as_secs_f64()).max(FLOOR_RATE.into());
        self.0 = Some(match self.0 {
            Some(known) if took < NOTICEABLE => known.max(rate),
            // Noise is smoothed. A real change is believed at once.
            Some(known) if (0.5..2.0).contains(&(rate / known)) => known.midpoint(rate),
            _ => rate,
        });
    }

    fn size(self) -> usize {
        let fits = |rate: f64| (rate * TRANSFER_TARGET.as_secs_f64()) as usize;
        self.0.map_or(FIRST_SIZE, fits).max(LEAST_SIZE)
    }
}

impl Link {
    /// The most that a reply should hold, to arrive within a few seconds.
    pub fn download_size(&self) -> usize {
        lock(&self.0).down.size()
    }

    /// The most that a request should hold, to arrive within a few seconds.
    pub fn upload_size(&self) -> usize {
        lock(&self.0).up.size()
    }

    /// Whether [`upload_size`](Self::upload_size) is more than a first guess.
    pub(crate) fn is_upload_measured(&self) -> bool {
        lock(&self.0).up.0.is_some()
    }

    /// Bytes a second from the broker.
    pub fn download_rate(&self) -> Option<f64> {
        lock(&self.0).down.0
    }

    /// The time that a small request takes.
    pub fn round_trip(&self) -> Option<Duration> {
        lock(&self.0).round_trip
    }

    /// How long `bytes` may take to reach the broker after the last of them was written, as they
    /// may still sit in kernel buffers or a relay. On an unmeasured link it is at most `cap`.
    pub fn upload_allowance(&self, bytes: usize, cap: Duration) -> Duration {
        let at = |rate: f64| Duration::from_secs_f64(2.0 * bytes as f64 / rate);
        lock(&self.0)
            .up
            .0
            .map_or_else(|| at(ASSUMED_RATE).min(cap), at)
    }

    /// A whole reply of `bytes` arrived, `took` after its first packet.
    pub(super) fn reply_arrived(&self, bytes: usize, took: Duration) {
        if bytes >= 2 * PACKET {
            self.downloaded(bytes - PACKET, took);
        }
    }

    /// A stretch of a long reply arrived.
    pub(super) fn downloaded(&self, bytes: usize, took: Duration) {
        lock(&self.0).down.observe(bytes, took);
    }

    /// The answer to a request of `bytes` began `took` after the request's turn came.
    pub(super) fn request_answered(&self, bytes: usize, took: Duration, was_queued: bool) {
        let mut link = lock(&self.0);
        if bytes >= 2 * PACKET {
            let travel = took.saturating_sub(link.round_trip.unwrap_or_default());
            link.up.observe(bytes, travel);
        } else if !was_queued {
            // Queues and busy brokers only ever add time, so a longer sample counts for little.
            let known = link.round_trip.unwrap_or(took);
            link.round_trip = Some(took.min(known + took.saturating_sub(known) / 16));
        }
    }

    /// A request of `bytes` had no answer after `waited`. It may have been on its way still, so
    /// the next one is smaller or gets longer.
    pub(crate) fn request_timed_out(&self, bytes: usize, waited: Duration) {
        if bytes >= 2 * PACKET {
            lock(&self.0).up.observe(bytes, waited.max(NOTICEABLE) * 3);
        }
    }

    pub(crate) fn health(&self, broker: BrokerId) -> LinkHealth {
        let link = lock(&self.0);
        LinkHealth {
            broker: broker.0,
            download_rate: link.down.0.map(|rate| rate as u64),
            upload_rate: link.up.0.map(|rate| rate as u64),
            round_trip: link.round_trip,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn sizes_start_small_and_fill_a_fast_link_within_three_replies() {
        let link = Link::default();
        assert_eq!(link.download_size(), FIRST_SIZE);
        for _ in 0..3 {
            let size = link.download_size();
            link.reply_arrived(size, Duration::from_secs_f64(size as f64 / 100e6));
        }
        assert!(link.download_size() > 50 << 20);
    }

    #[test]
    fn a_drop_is_believed_at_once_and_so_is_a_recovery() {
        let link = Link::default();
        link.downloaded(100 << 20, SECOND);
        link.downloaded(8000, SECOND);
        assert_eq!(link.download_size(), 24_000);
        link.reply_arrived(24_000, Duration::ZERO);
        assert!(link.download_size() > 1 << 20);
    }

    #[test]
    fn a_long_round_trip_alone_shrinks_nothing() {
        let link = Link::default();
        link.request_answered(50, SECOND, false);
        link.request_answered(1 << 20, SECOND, false);
        let size = link.upload_size();
        link.request_answered(5000, SECOND, false);
        assert!(size > 1 << 20);
        assert_eq!(link.upload_size(), size);
    }

    #[test]
    fn a_timeout_buys_the_next_attempt_more_time() {
        let link = Link::default();
        link.request_answered(1 << 20, Duration::ZERO, false);
        assert!(link.upload_allowance(1 << 20, SECOND) < SECOND);
        link.request_timed_out(1 << 20, 30 * SECOND);
        assert!(link.upload_allowance(1 << 20, SECOND) > 131 * SECOND);
    }
}
