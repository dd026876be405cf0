//! How long a runner's handler takes, without a clock read for each record.
//!
//! The first calls of each second are all timed. After them only one call in about 32 is, and it
//! stands for those that were passed over. That call is chosen before it runs, so slow calls are as
//! likely to be timed as quick ones.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_client::internal::{Durations, lock};
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(1);
const ALL_TIMED_UP_TO: u32 = 1000;
/// Each gap is random, so that it cannot keep step with a pattern in the records.
const LONGEST_GAP: u32 = 63;

/// The times of one consumer's handler. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct HandlerTimes(Arc<Mutex<Durations>>);

impl HandlerTimes {
    pub(crate) fn get(&self) -> Durations {
        lock(&self.0).clone()
    }

    pub(crate) fn sampler(&self) -> CallSampler {
        CallSampler {
            times: self.clone(),
            // A fixed seed does as well as any, and keeps a simulation repeatable.
            rng: fastrand::Rng::with_seed(0),
            gap: 1,
            calls_left: 1,
            window_ends: Instant::now(),
            timed_in_window: 0,
        }
    }
}

/// Chooses the calls to time.
pub(crate) struct CallSampler {
    times: HandlerTimes,
    rng: fastrand::Rng,
    /// How many calls the next one that is timed stands for.
    gap: u32,
    calls_left: u32,
    window_ends: Instant,
    timed_in_window: u32,
}

impl CallSampler {
    /// Counts a call, and returns its timer if it is to be timed.
    #[inline]
    pub(crate) fn next_call(&mut self) -> Option<CallTimer> {
        self.calls_left -= 1;
        (self.calls_left == 0).then(|| self.choose(Instant::now()))
    }

    #[inline(never)]
    fn choose(&mut self, now: Instant) -> CallTimer {
        if now >= self.window_ends {
            (self.window_ends, self.timed_in_window) = (now + WINDOW, 0);
        }
        self.timed_in_window = self.timed_in_window.saturating_add(1);
        self.calls_left = match self.timed_in_window < ALL_TIMED_UP_TO {
            true => 1,
            false => self.rng.u32(1..=LONGEST_GAP),
        };
        CallTimer(Box::new(Sample {
            times: self.times.clone(),
            calls: std::mem::replace(&mut self.gap, self.calls_left),
            began: None,
        }))
    }
}

/// Records the time from [`start`](Self::start) until it is dropped, so a call that is cut off counts too.
/// It is boxed, so that the calls that have none stay small.
pub(crate) struct CallTimer(Box<Sample>);

struct Sample {
    times: HandlerTimes,
    calls: u32,
    began: Option<Instant>,
}

impl CallTimer {
    pub(crate) fn start(mut self) -> Self {
        self.0.began = Some(Instant::now());
        self
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        if let Some(took) = self.began.map(|began| began.elapsed()) {
            lock(&self.times.0).record(took, self.calls);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn few_calls_are_all_timed_and_many_are_sampled_but_still_counted() {
        let times = HandlerTimes::default();
        let mut sampler = times.sampler();
        let mut timed_of = |calls| {
            let timers = (0..calls).filter_map(|_| sampler.next_call());
            timers.map(CallTimer::start).count()
        };
        assert_eq!(timed_of(1000), 1000);
        assert!((2800..3500).contains(&timed_of(100_000)));
        let count = times.get().histogram().count();
        assert!((101_000 - u64::from(LONGEST_GAP)..=101_000).contains(&count));

        tokio::time::advance(WINDOW).await;
        assert!(timed_of(1000) >= 1000 - LONGEST_GAP as usize);
        assert_eq!(times.get().histogram().count(), 102_000);
    }
}
