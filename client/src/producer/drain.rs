//! How long the records that a producer holds will take to be acknowledged.
//!
//! The estimate rests only on the bytes that brokers have really acknowledged lately, so it does not
//! matter whether the link, a quota or slow replicas set the pace. A burst counts as if it had taken
//! the whole window, since a quota lets one burst through before it throttles.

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
}

impl Acknowledged {
    fn rate(&self, now: Instant) -> f64 {
        let elapsed = now.saturating_duration_since(self.since);
        let earlier = self.earlier_rate * WINDOW.saturating_sub(elapsed).as_secs_f64();
        (earlier + self.bytes) / elapsed.max(WINDOW).as_secs_f64()
    }
}

impl DrainEstimate {
    pub(super) fn add(&self, bytes: usize) {
        self.pending.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn remove(&self, bytes: usize, is_stored: bool, now: Instant) {
        self.pending.fetch_sub(bytes, Ordering::Relaxed);
        if !is_stored {
            return;
        }
        let starting = |earlier_rate| Acknowledged {
            since: now,
            bytes: 0.0,
            earlier_rate,
        };
        let mut acknowledged = lock(&self.acknowledged);
        let window = acknowledged.get_or_insert_with(|| starting(0.0));
        window.bytes += bytes as f64;
        if now >= window.since + WINDOW {
            *window = starting(window.rate(now));
        }
    }

    pub(super) fn time(&self, now: Instant) -> Duration {
        let measured = (lock(&self.acknowledged).as_ref()).map_or(0.0, |window| window.rate(now));
        let rate = measured.max(ASSUMED_BYTES / WINDOW.as_secs_f64());
        Duration::from_secs_f64(self.pending.load(Ordering::Relaxed) as f64 / rate)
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
            drain.remove(bytes, true, *now);
        }
    }

    #[test]
    fn a_burst_vouches_only_for_as_many_bytes_in_a_window() {
        let (drain, now) = (DrainEstimate::default(), Instant::now());
        assert_eq!(drain.time(now), Duration::ZERO);
        drain.add(2_000_000);
        assert!(drain.time(now) > 1000 * SECOND);
        drain.remove(1_000_000, true, now);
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
        drain.remove(1_000_000, false, now);
        assert_eq!(drain.time(now), WINDOW);
    }
}
