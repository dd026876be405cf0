//! How long the records that a producer holds will take to be acknowledged.
//!
//! The estimate rests only on the bytes that brokers have really acknowledged lately, so it does not
//! matter whether the link, a quota or slow replicas set the pace. A burst counts as if it had taken
//! the whole window, since a quota lets one burst through before it throttles. A quota charges for a
//! request after it has been acknowledged, so a throttle time counts both as time that those bytes
//! took and as time that the next ones have to wait.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use crate::task::lock;

/// About the time over which a broker averages a quota (`quota.window.num` samples of a second).
const WINDOW: Duration = Duration::from_secs(10);
/// The bytes that are assumed to drain in one [`WINDOW`] until more than that have.
const ASSUMED_BYTES: f64 = 16_384.0;

/// Counts bytes of records before compression. Every byte that is added is later removed once.
#[derive(Default)]
pub(super) struct DrainEstimate {
    pending: AtomicUsize,
    acknowledged: Mutex<Option<Acknowledged>>,
}

/// A sliding window, approximated by its present part and the rate of the part before.
struct Acknowledged {
    since: Instant,
    bytes: f64,
    earlier_rate: f64,
    throttled_until: Instant,
}

impl Acknowledged {
    fn rate(&self, now: Instant) -> f64 {
        let elapsed = now.max(self.throttled_until) - self.since;
        let earlier = self.earlier_rate * WINDOW.saturating_sub(elapsed).as_secs_f64();
        (earlier + self.bytes) / elapsed.max(WINDOW).as_secs_f64()
    }

    /// Begins the next part, once this one is long enough and its bytes have been paid for.
    fn advance(&mut self, now: Instant) {
        if now >= self.throttled_until.max(self.since + WINDOW) {
            (self.earlier_rate, self.since, self.bytes) = (self.rate(now), now, 0.0);
        }
    }
}

impl DrainEstimate {
    pub(super) fn add(&self, bytes: usize) {
        self.pending.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Removes bytes that have failed.
    pub(super) fn remove(&self, bytes: usize) {
        self.pending.fetch_sub(bytes, Ordering::Relaxed);
    }

    /// Removes bytes that are stored. A broker may read nothing more until `throttled_until`.
    pub(super) fn acknowledge(&self, bytes: usize, throttled_until: Option<Instant>, now: Instant) {
        self.remove(bytes);
        let mut acknowledged = lock(&self.acknowledged);
        let window = acknowledged.get_or_insert(Acknowledged {
            since: now,
            bytes: 0.0,
            earlier_rate: 0.0,
            throttled_until: now,
        });
        if throttled_until > Some(now) {
            window.advance(now);
        }
        window.throttled_until = throttled_until.unwrap_or(now);
        window.bytes += bytes as f64;
        window.advance(now);
    }

    pub(super) fn time(&self, now: Instant) -> Duration {
        let (measured, wait) = (lock(&self.acknowledged).as_ref())
            .map(|window| (window.rate(now), window.throttled_until - now))
            .unwrap_or_default();
        let rate = f64::max(measured, ASSUMED_BYTES / WINDOW.as_secs_f64());
        wait + Duration::from_secs_f64(self.pending.load(Ordering::Relaxed) as f64 / rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Acknowledges `bytes` every `gap` for `time`.
    fn flow(drain: &DrainEstimate, now: &mut Instant, bytes: usize, gap: u32, time: u32) {
        for _ in 0..time / gap {
            *now += gap * SECOND;
            drain.add(bytes);
            drain.acknowledge(bytes, None, *now);
        }
    }

    #[test]
    fn a_throttle_is_time_that_its_bytes_took_and_time_to_wait() {
        let (drain, now) = (DrainEstimate::default(), Instant::now());
        drain.add(1_200_000);
        for _batch in 0..4 {
            drain.acknowledge(200_000, Some(now + 40 * SECOND), now);
        }
        assert_eq!(drain.time(now), (40 + 20) * SECOND);
        assert_eq!(drain.time(now + 40 * SECOND), 20 * SECOND);
    }

    #[test]
    fn a_burst_vouches_only_for_as_many_bytes_in_a_window() {
        let (drain, now) = (DrainEstimate::default(), Instant::now());
        assert_eq!(drain.time(now), Duration::ZERO);
        drain.add(2_000_000);
        assert!(drain.time(now) > 1000 * SECOND);
        drain.acknowledge(1_000_000, None, now);
        assert_eq!(drain.time(now), WINDOW);
    }

    #[test]
    fn the_estimate_follows_a_drop_however_rare_the_acknowledgements_become() {
        for gap in [1, 5, 20] {
            let (drain, mut now) = (DrainEstimate::default(), Instant::now());
            flow(&drain, &mut now, 100_000_000, 1, 60);
            flow(&drain, &mut now, 100_000 * gap as usize, gap, 40);
            drain.add(3_000_000);
            assert_eq!(drain.time(now).as_secs_f64().round(), 30.0, "{gap}");
        }
    }

    #[test]
    fn failed_records_leave_the_backlog_and_prove_no_rate() {
        let (drain, now) = (DrainEstimate::default(), Instant::now());
        drain.add(1_016_384);
        drain.remove(1_000_000);
        assert_eq!(drain.time(now), WINDOW);
    }
}
