//! The measured bandwidth and round trip to one broker, shared by all connections to it.
//!
//! Only a transfer that took a noticeable time can lower a rate. A quick one shows that the link is
//! at least that fast. So neither a long round trip nor a quiet topic looks like low bandwidth, and
//! [`Uplink`] sees to it that a broker which acknowledges late does not either.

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
/// While the link limits requests, the broker's latency is measured again after this many.
const REQUESTS_BETWEEN_COMPARISONS: u8 = 16;

/// See the module's documentation.
#[derive(Clone, Debug, Default)]
pub struct Link(Arc<Mutex<Measures>>);

#[derive(Debug, Default)]
struct Measures {
    down: Rate,
    up: Uplink,
}

/// Bytes a second.
#[derive(Clone, Copy, Debug, Default)]
struct Rate(Option<f64>);

impl Rate {
    fn of(bytes: usize, took: Duration) -> f64 {
        (bytes as f64 / took.max(SHORTEST).as_secs_f64()).max(FLOOR_RATE.into())
    }

    fn raise_to(&mut self, rate: f64) {
        self.0 = Some(self.0.map_or(rate, |known| known.max(rate)));
    }

    fn observe(&mut self, bytes: usize, took: Duration) {
        let rate = Self::of(bytes, took);
        self.0 = Some(match self.0 {
            Some(known) if took < NOTICEABLE => known.max(rate),
            // Noise is smoothed. A real change is believed at once.
            Some(known) if (0.5..2.0).contains(&(rate / known)) => known.midpoint(rate),
            _ => rate,
        });
    }

    /// The bytes that cross in `time`.
    fn size(self, time: Duration) -> usize {
        let fits = |rate: f64| (rate * time.as_secs_f64()) as usize;
        self.0.map_or(FIRST_SIZE, fits).max(LEAST_SIZE)
    }
}

/// What is known of the way to a broker: its bandwidth, and how long the broker takes over a Produce.
///
/// A relay or a proxy can swallow a write at once, so the client sees only the sum of the two delays.
/// What tells them apart is that only the transfer depends on the request's size. So a slow answer
/// lowers the rate at once, which is the safe guess, and calls for a comparison with one request of a
/// very different size. The part of the delay that both requests share is the broker's
/// latency, and if that is all of it, the rate is restored.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Uplink {
    rate: Rate,
    round_trip: Option<Duration>,
    latency: Duration,
    /// Whether the last transfer was too short to measure beside a noticeable latency.
    is_latency_bound: bool,
    comparison: Option<SizeComparison>,
    /// The highest rate since the last comparison.
    peak_rate: f64,
    until_comparison: u8,
}

/// One answered Produce request. Its time is without the round trip.
#[derive(Clone, Copy, Debug)]
struct Sample {
    bytes: usize,
    took: Duration,
    /// Whether it waited behind another request, during which it may have crossed unseen.
    was_queued: bool,
}

impl Sample {
    /// Whether it took about as long as `other`, though one is at least twice the size.
    fn ignores_size(self, other: Self) -> bool {
        self.bytes.max(other.bytes) >= 2 * self.bytes.min(other.bytes)
            && self.took.abs_diff(other.took) <= self.took / 8
    }
}

#[derive(Clone, Copy, Debug)]
struct SizeComparison {
    /// The slow request that the next one is compared with.
    slow: Sample,
    /// A smaller request is tried first. If the records are too large for that, a larger one is
    /// awaited, for as long as it takes until there are enough records.
    is_larger: bool,
    /// Whether a larger one was allowed too, and yet one of about the same size went alone.
    is_inconclusive: bool,
}

impl Uplink {
    /// The most that a request should hold. It may take as long as the broker's latency and a few
    /// seconds more, since a shorter transfer would leave the link idle while the broker works.
    pub(crate) fn request_size(&self) -> usize {
        self.rate.size(TRANSFER_TARGET + self.latency)
    }

    /// Whether a small request is due, which has to go alone to show the broker's latency.
    pub(crate) fn needs_lone_request(&self) -> bool {
        self.comparison
            .is_some_and(|comparison| !comparison.is_larger)
    }

    /// The size for the next request, if a comparison is due.
    pub(crate) fn comparison_size(&self) -> Option<usize> {
        self.comparison
            .map(|comparison| match comparison.is_larger {
                true => self.request_size().max(3 * comparison.slow.bytes),
                false => PACKET,
            })
    }

    /// Whether requests are slow and all of one size, so that the rate may be the broker's latency.
    pub(crate) fn is_inconclusive(&self) -> bool {
        self.comparison
            .is_some_and(|comparison| comparison.is_inconclusive)
    }

    /// Whether the rate is more than a first guess.
    pub(crate) fn is_measured(&self) -> bool {
        self.rate.0.is_some()
    }

    /// Whether the broker's latency, and not the link, set the last request's time. Only a request that does not wait
    /// behind another can then show that larger ones would cross in time.
    pub(crate) fn is_latency_bound(&self) -> bool {
        self.is_latency_bound
    }

    /// How long the broker takes to acknowledge a Produce request that has arrived.
    pub(crate) fn latency(&self) -> Duration {
        self.latency
    }

    pub(crate) fn round_trip(&self) -> Duration {
        self.round_trip.unwrap_or_default()
    }

    /// How long `bytes` may take to reach the broker after the last of them was written, as they
    /// may still sit in kernel buffers or a relay. On an unmeasured link it is at most `cap`.
    pub(crate) fn allowance(&self, bytes: usize, cap: Duration) -> Duration {
        let at = |rate: f64| Duration::from_secs_f64(2.0 * bytes as f64 / rate);
        (self.rate.0).map_or_else(|| at(ASSUMED_RATE).min(cap), at)
    }

    /// The answer to a Produce request of `bytes` began `took` after the request's turn came.
    pub(crate) fn produce_answered(&mut self, bytes: usize, took: Duration, was_queued: bool) {
        let took = took.saturating_sub(self.round_trip());
        let sample = Sample {
            bytes,
            took,
            was_queued,
        };
        if took < self.latency / 2 {
            self.latency = took / 2;
        }
        // A request that was already in flight can make the comparison unnecessary.
        let decides = |comparison: &SizeComparison| {
            comparison.is_larger || !was_queued || sample.ignores_size(comparison.slow)
        };
        if let Some(comparison) = self.comparison.filter(decides) {
            self.compare(comparison, sample);
        } else if bytes < 2 * PACKET {
            let rate = self.rate.0.unwrap_or(ASSUMED_RATE).min(ASSUMED_RATE);
            self.latency = took.saturating_sub(Duration::from_secs_f64(bytes as f64 / rate));
        } else if self.measure(sample) {
            self.until_comparison = self.until_comparison.saturating_sub(1);
            if self.until_comparison == 0 || self.rate.0 < Some(self.peak_rate / 2.0) {
                self.comparison = Some(SizeComparison {
                    slow: sample,
                    is_larger: false,
                    is_inconclusive: false,
                });
            }
        }
    }

    /// Takes a rate from `sample`, and returns whether the link limited that request.
    fn measure(&mut self, sample: Sample) -> bool {
        // Latency varies, so a transfer of less than an eighth of it cannot be seen.
        let (beyond_latency, noise) = (sample.took.saturating_sub(self.latency), self.latency / 8);
        let is_limited = beyond_latency >= NOTICEABLE.max(noise);
        let transfer = match sample.was_queued {
            true => sample.took,
            false => beyond_latency.max(noise),
        };
        match is_limited {
            true => self.rate.observe(sample.bytes, transfer),
            false => self.rate.raise_to(Rate::of(sample.bytes, transfer)),
        }
        self.is_latency_bound = !is_limited && self.latency >= NOTICEABLE;
        self.peak_rate = self.peak_rate.max(self.rate.0.unwrap_or_default());
        is_limited
    }

    fn compare(&mut self, comparison: SizeComparison, sample: Sample) {
        let (small, large) = match sample.bytes < comparison.slow.bytes {
            true => (sample, comparison.slow),
            false => (comparison.slow, sample),
        };
        if large.bytes >= 2 * small.bytes {
            // The latency is where the line through both samples meets a size of zero.
            let share = small.bytes as f64 / (large.bytes - small.bytes) as f64;
            let transfer = large.took.saturating_sub(small.took).mul_f64(share);
            self.latency = small.took.min(large.took).saturating_sub(transfer);
            if !self.measure(large) {
                self.rate.raise_to(self.peak_rate);
            }
        } else if self.measure(sample) {
            let is_inconclusive = comparison.is_larger && !sample.was_queued;
            self.comparison = Some(SizeComparison {
                slow: sample,
                is_larger: true,
                is_inconclusive,
            });
            return;
        }
        (self.comparison, self.until_comparison) = (None, REQUESTS_BETWEEN_COMPARISONS);
        self.peak_rate = self.rate.0.unwrap_or_default();
    }
}

impl Link {
    /// The most that a reply should hold, to arrive within a few seconds.
    pub fn download_size(&self) -> usize {
        lock(&self.0).down.size(TRANSFER_TARGET)
    }

    /// What is known now of the way to the broker.
    pub(crate) fn uplink(&self) -> Uplink {
        lock(&self.0).up
    }

    /// Bytes a second from the broker.
    pub fn download_rate(&self) -> Option<f64> {
        lock(&self.0).down.0
    }

    /// The time that a small request takes.
    pub fn round_trip(&self) -> Option<Duration> {
        lock(&self.0).up.round_trip
    }

    /// Begins with the round trip of `other`, which leads to the same address, unless one is known.
    pub(super) fn inherit_round_trip(&self, other: &Self) {
        let measured = other.round_trip();
        let up = &mut lock(&self.0).up;
        up.round_trip = up.round_trip.or(measured);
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

    /// See [`Uplink::produce_answered`].
    pub(super) fn produce_answered(&self, bytes: usize, took: Duration, was_queued: bool) {
        lock(&self.0).up.produce_answered(bytes, took, was_queued);
    }

    /// The same for any other request. The broker may have spent that time on it, as on a commit
    /// that waits for replicas, so it never lowers the rate.
    pub(super) fn request_answered(&self, bytes: usize, took: Duration, was_queued: bool) {
        let up = &mut lock(&self.0).up;
        if bytes >= 2 * PACKET {
            let transfer = took.saturating_sub(up.round_trip());
            up.rate.raise_to(Rate::of(bytes, transfer));
        } else if !was_queued {
            // Queues and busy brokers only ever add time, so a longer sample counts for little.
            let known = up.round_trip.unwrap_or(took);
            up.round_trip = Some(took.min(known + took.saturating_sub(known) / 16));
        }
    }

    /// A request of `bytes` had no answer after `waited`. It may have been on its way still, so
    /// the next one is smaller or gets longer.
    pub(crate) fn request_timed_out(&self, bytes: usize, waited: Duration) {
        if bytes >= 2 * PACKET {
            let up = &mut lock(&self.0).up;
            up.rate.observe(bytes, waited.max(NOTICEABLE) * 3);
            *up = Uplink {
                rate: up.rate,
                round_trip: up.round_trip,
                ..Uplink::default()
            };
        }
    }

    pub(crate) fn health(&self, broker: BrokerId) -> LinkHealth {
        let link = lock(&self.0);
        LinkHealth {
            broker: broker.0,
            download_rate: link.down.0.map(|rate| rate as u64),
            upload_rate: link.up.rate.0.map(|rate| rate as u64),
            round_trip: link.up.round_trip,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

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
        link.produce_answered(1 << 20, SECOND, false);
        let size = link.uplink().request_size();
        link.produce_answered(5000, SECOND, false);
        assert!(size > 1 << 20);
        assert_eq!(link.uplink().request_size(), size);
    }

    #[test]
    fn a_timeout_buys_the_next_attempt_more_time() {
        let link = Link::default();
        link.produce_answered(1 << 20, Duration::ZERO, false);
        assert!(link.uplink().allowance(1 << 20, SECOND) < SECOND);
        link.request_timed_out(1 << 20, 30 * SECOND);
        assert!(link.uplink().allowance(1 << 20, SECOND) > 131 * SECOND);
    }

    /// Sends `count` requests of whole records, each as large as `up` allows and at most 1 MiB, and
    /// returns their sizes. Requests are queued behind each other unless `up` wants them alone.
    fn produce(up: &mut Uplink, path: (f64, f64), record: usize, count: usize) -> Vec<usize> {
        let (rate, latency) = path;
        let send = |_| {
            let size = up
                .comparison_size()
                .unwrap_or(up.request_size())
                .min(1 << 20);
            let bytes = (size / record).max(1) * record;
            let is_queued = up.is_measured() && !up.needs_lone_request() && !up.is_latency_bound();
            let took = match (is_queued, bytes as f64 / rate) {
                (true, transfer) => transfer.max(latency),
                (false, transfer) => transfer + latency,
            };
            up.produce_answered(bytes, Duration::from_secs_f64(took), is_queued);
            bytes
        };
        (0..count).map(send).collect()
    }

    #[test]
    fn acknowledgements_that_become_late_cost_one_small_request() {
        let mut up = Uplink::default();
        produce(&mut up, (100e6, 0.0), 1024, 5);
        let rate = up.rate.0;
        let sizes = produce(&mut up, (100e6, 5.0), 1024, 50);
        assert_eq!(sizes.iter().filter(|size| **size < 1 << 20).count(), 1);
        assert_eq!((up.rate.0, up.latency().as_secs_f64().round()), (rate, 5.0));
        produce(&mut up, (100e6, 0.0), 1024, 1);
        assert!(up.latency() < NOTICEABLE);
    }

    #[test]
    fn a_backlog_behind_single_large_records_finds_the_latency_at_once() {
        let mut up = Uplink::default();
        for _ in 0..10 {
            up.produce_answered(10_000, 5 * SECOND, false);
        }
        let sizes = produce(&mut up, (100e6, 5.0), 10_000, 4);
        assert!(sizes[3] >= 1_000_000, "{sizes:?}");
    }

    #[test]
    fn requests_in_flight_spare_the_comparison_only_if_their_delay_ignores_their_size() {
        for (seconds, is_needed) in [(5, false), (10, true)] {
            let mut up = Uplink::default();
            up.produce_answered(100_000, 5 * SECOND, false);
            up.produce_answered(200_000, seconds * SECOND, true);
            assert_eq!(up.needs_lone_request(), is_needed);
        }
    }

    #[test]
    fn a_commit_that_waits_for_replicas_does_not_lower_the_rate() {
        let link = Link::default();
        link.produce_answered(1 << 20, Duration::ZERO, false);
        link.request_answered(5000, 5 * SECOND, false);
        assert!(link.uplink().request_size() > 1 << 20);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn requests_grow_on_a_fast_link_however_late_the_first_acknowledgements_are(
            latency in 0.0..25.0,
            record in prop::sample::select(&[100, 1000, 10_000, 100_000][..]),
        ) {
            let sizes = produce(&mut Uplink::default(), (100e6, latency), record, 40);
            prop_assert!(sizes[6..].iter().all(|size| *size >= 1_000_000), "{sizes:?}");
        }

        #[test]
        fn requests_fit_a_slow_link_whatever_came_before_and_however_late_the_broker_is(
            before in (2000.0..1e6, 0.0..20.0),
            (rate, latency) in (2000.0..30_000.0, 0.0..20.0),
        ) {
            let mut up = Uplink::default();
            produce(&mut up, before, 100, 10);
            let sizes = produce(&mut up, (rate, latency), 100, 80).split_off(40);
            let fitting = rate * (TRANSFER_TARGET.as_secs_f64() + latency);
            let usual = sizes.iter().filter(|size| **size > PACKET);
            prop_assert!(usual.clone().count() >= 35, "{sizes:?}");
            for size in usual {
                prop_assert!((0.7..1.5).contains(&(*size as f64 / fitting)), "{sizes:?}");
            }
        }
    }
}
