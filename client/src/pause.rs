//! Notices when this process did not run: after SIGSTOP, in a paused container, or while a task
//! blocked the runtime.
//!
//! Such a pause says nothing about a broker or a link, so no timeout and no measurement counts it.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

/// How often a driver wakes while it waits for something. A gap of twice this is a pause.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Finds pauses in the gaps between the wake-ups of one driver.
///
/// While it has a deadline running, the driver must wake by [`next_check`](Self::next_check).
/// A longer gap then means that the process did not run. After a sleep with no deadline running,
/// the driver ignores the result of [`observe`](Self::observe).
#[derive(Clone, Debug)]
pub struct PauseDetector {
    last_woke: Instant,
    /// No pause is taken to have begun before this.
    earliest_pause: Instant,
}

impl PauseDetector {
    /// A detector for a driver that is awake at `now`.
    pub fn new(now: Instant) -> Self {
        Self {
            last_woke: now,
            earliest_pause: now,
        }
    }

    /// Records that the driver is awake, and returns how long the process did not run since the
    /// previous call. That is zero unless the gap was at least two seconds.
    ///
    /// At least a second counts as running time between two pauses. Otherwise no deadline would
    /// ever pass on a runtime that some task blocks again and again.
    pub fn observe(&mut self, now: Instant) -> Duration {
        let last_woke = self.last_woke;
        self.last_woke = last_woke.max(now);
        if now - last_woke < 2 * CHECK_INTERVAL {
            return Duration::ZERO;
        }
        let began = last_woke.max(self.earliest_pause);
        self.earliest_pause = now + CHECK_INTERVAL;
        now - began
    }

    /// The latest time at which the driver must wake again.
    pub fn next_check(&self) -> Instant {
        self.last_woke + CHECK_INTERVAL
    }
}

/// A clock for async code that stands still while the process does not run.
///
/// Its owner does all of its waiting through [`run`](Self::run) or [`timeout`](Self::timeout).
#[derive(Debug)]
pub struct Stopwatch {
    /// The start, moved forward by every pause.
    started: Instant,
    detector: PauseDetector,
}

impl Stopwatch {
    /// Starts at zero.
    pub fn start() -> Self {
        let started = Instant::now();
        let detector = PauseDetector::new(started);
        Self { started, detector }
    }

    /// How long the process has run since the start.
    pub fn elapsed(&mut self) -> Duration {
        let now = Instant::now();
        self.started += self.detector.observe(now);
        now - self.started
    }

    /// Waits for `work`, and watches for pauses meanwhile.
    pub async fn run<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            if let Some(output) = self.timeout(Duration::MAX, &mut work).await {
                return output;
            }
        }
    }

    /// Waits for `work`, but only until [`elapsed`](Self::elapsed) reaches `limit`.
    pub async fn timeout<T>(
        &mut self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        let mut left = limit.saturating_sub(self.elapsed());
        loop {
            let wake_at = Instant::now() + left.min(CHECK_INTERVAL);
            if let Ok(output) = timeout_at(wake_at, &mut work).await {
                return Some(output);
            }
            left = limit.saturating_sub(self.elapsed());
            if left.is_zero() {
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{advance, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_driver_that_wakes_on_time_sees_no_pause_and_a_frozen_one_sees_it_once() {
        let mut detector = PauseDetector::new(Instant::now());
        for _ in 0..100 {
            let a_little_late = detector.next_check() + SECOND / 2;
            assert_eq!(detector.observe(a_little_late), Duration::ZERO);
        }
        let thawed = detector.next_check() + 69 * SECOND;
        assert_eq!(detector.observe(thawed), 70 * SECOND);
        assert_eq!(detector.observe(thawed), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_counts_only_the_time_in_which_the_process_ran() {
        let (start, mut stopwatch) = (Instant::now(), Stopwatch::start());
        let freeze = async {
            sleep(10 * SECOND).await;
            advance(70 * SECOND).await;
        };
        let waiting = stopwatch.timeout(30 * SECOND, pending::<()>());
        assert_eq!(tokio::join!(biased; waiting, freeze).0, None);
        assert_eq!(start.elapsed(), 100 * SECOND);
    }

    #[tokio::test(start_paused = true)]
    async fn time_passes_on_a_runtime_that_is_blocked_again_and_again() {
        let mut stopwatch = Stopwatch::start();
        for turn in 0..30 {
            advance(5 * SECOND).await;
            assert_eq!(stopwatch.elapsed(), turn * SECOND);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_wait_is_not_a_pause() {
        let mut stopwatch = Stopwatch::start();
        stopwatch.run(sleep(70 * SECOND)).await;
        assert_eq!(stopwatch.elapsed(), 70 * SECOND);
    }
}
