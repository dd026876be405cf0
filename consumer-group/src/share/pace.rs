//! Keeps a session's fetches below a quota.
//!
//! A broker acquires records before it looks at the quota. If the reply is over it, the broker sends
//! an empty one instead, and the withheld records stay locked and have used up a delivery. A member
//! that kept running into its quota would so make the group discard records that nobody has seen.
//!
//! After a withheld reply, the session therefore takes less than what got through before, for long
//! enough that the withheld records come back and get through too. Only then does it try for more.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A broker has forgotten a request after this long: by default it keeps 11 samples of a second.
const QUOTA_WINDOW: Duration = Duration::from_secs(12);
/// The share of what got through that is taken after a withheld reply.
const DECREASE: f64 = 2.0 / 3.0;
/// The factor by which the allowance then grows in each window.
const INCREASE: f64 = 1.5;
/// The allowance is spread over at least this many fetches, so that one more does not pass the quota.
const LEAST_FETCHES: f64 = 4.0;
/// The fetches of one session are summed up over this long.
const SAMPLE: Duration = Duration::from_millis(100);
/// The first may have held several batches, and the second may have met another client's traffic.
const MAX_REFUSALS: u32 = 3;

/// An amount for each [`QUOTA_WINDOW`]. A quota may limit either part.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    fetches: f64,
    bytes: f64,
}

#[derive(Debug)]
struct Limit {
    allowance: Usage,
    since: Instant,
    grows_from: Instant,
    /// The replies that were withheld although nothing else of this session was in the window.
    refusals: u32,
}

#[derive(Debug, Default)]
pub(super) struct QuotaPace {
    /// What got through in the last window, oldest first.
    samples: VecDeque<(Instant, Usage)>,
    /// `None` until a reply is withheld.
    limit: Option<Limit>,
    next_fetch: Option<Instant>,
}

impl QuotaPace {
    pub fn is_due(&self, now: Instant) -> bool {
        self.next_fetch.is_none_or(|at| at <= now)
    }

    /// The most to ask for in one fetch. A broker sends one batch whatever this is.
    pub fn max_bytes(&self, now: Instant) -> i32 {
        let allowance = self.allowance(now);
        allowance.map_or(i32::MAX, |it| (it.bytes / LEAST_FETCHES).max(1.0) as i32)
    }

    /// Since when replies have been withheld, for as long as the allowance is held down.
    pub fn limited_since(&self, now: Instant) -> Option<Instant> {
        Some(self.limit.as_ref().filter(|it| now < it.grows_from)?.since)
    }

    /// Whether even a single batch does not fit the quota.
    pub fn is_shut_out(&self) -> bool {
        (self.limit.as_ref()).is_some_and(|limit| limit.refusals >= MAX_REFUSALS)
    }

    pub fn handle_reply(&mut self, bytes: usize, now: Instant) {
        self.forget_old(now);
        match self.samples.back_mut() {
            Some((began, sum)) if now < *began + SAMPLE => {
                (sum.fetches, sum.bytes) = (sum.fetches + 1.0, sum.bytes + bytes as f64);
            }
            _ => self.samples.push_back((now, Usage::of_one(bytes))),
        }
        if let Some(Limit {
            allowance,
            grows_from,
            ..
        }) = &mut self.limit
            && now < *grows_from
        {
            // Otherwise an allowance of next to nothing would take many windows to reach one batch.
            allowance.bytes = allowance.bytes.max(bytes as f64);
        }
        self.next_fetch = self.allowance(now).and_then(|allowance| {
            let share = (bytes as f64 / allowance.bytes).max(1.0 / allowance.fetches);
            let wait = QUOTA_WINDOW.mul_f64(share.min(1.0));
            // The driver sleeps for longer than a very short wait, which would then never shrink.
            (wait >= Duration::from_millis(1)).then(|| now + wait)
        });
    }

    /// `had_records` says that the broker answered before the fetch's wait was over.
    pub fn handle_withheld(
        &mut self,
        throttle: Duration,
        had_records: bool,
        lock_duration: Duration,
        now: Instant,
    ) {
        self.forget_old(now);
        let (mut fetches, mut bytes) = (0.0, 0.0);
        for (_, sample) in self.samples.drain(..) {
            (fetches, bytes) = (fetches + sample.fetches, bytes + sample.bytes);
        }
        let earlier = self.limit.take().filter(|it| now < it.grows_from);
        let resumes_at = now + throttle.max(QUOTA_WINDOW);
        self.next_fetch = Some(resumes_at);
        self.limit = Some(Limit {
            allowance: Usage {
                fetches: (fetches * DECREASE).max(LEAST_FETCHES),
                bytes: (bytes * DECREASE).max(1.0),
            },
            since: earlier.as_ref().map_or(now, |it| it.since),
            grows_from: resumes_at + lock_duration * 2,
            refusals: earlier.map_or(0, |it| it.refusals) + u32::from(had_records && bytes == 0.0),
        });
    }

    fn allowance(&self, now: Instant) -> Option<Usage> {
        let limit = self.limit.as_ref()?;
        let growing = now.saturating_duration_since(limit.grows_from);
        let factor = INCREASE.powf(growing.div_duration_f64(QUOTA_WINDOW));
        Some(Usage {
            fetches: limit.allowance.fetches * factor,
            bytes: limit.allowance.bytes * factor,
        })
    }

    fn forget_old(&mut self, now: Instant) {
        let is_old = |(began, _): &mut (Instant, Usage)| now >= *began + QUOTA_WINDOW;
        while self.samples.pop_front_if(is_old).is_some() {}
    }
}

impl Usage {
    fn of_one(bytes: usize) -> Self {
        let (fetches, bytes) = (1.0, bytes as f64);
        Self { fetches, bytes }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LOCK: Duration = Duration::from_secs(30);

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The broker withholds a reply that takes the last 11 s above `quota` bytes.
        #[test]
        fn nothing_is_withheld_again_before_the_withheld_records_have_come_back(
            quota in 1000..20_000_usize,
            percent in 1..=100_usize,
        ) {
            let (batch, began) = (quota * percent / 100, Instant::now());
            let (mut pace, mut now) = (QuotaPace::default(), began);
            let (mut sent, mut withheld) = (Vec::<Instant>::new(), Vec::new());
            while now < began + LOCK * 10 {
                now += Duration::from_millis(50);
                if !pace.is_due(now) {
                    continue;
                }
                let recent = sent.iter().rev().take_while(|&&at| (now - at).as_secs() < 11);
                if (recent.count() + 1) * batch > quota {
                    pace.handle_withheld(Duration::from_secs(1), true, LOCK, now);
                    withheld.push(now);
                } else {
                    pace.handle_reply(batch, now);
                    sent.push(now);
                }
            }
            prop_assert!(withheld.len() > 1 && !pace.is_shut_out());
            prop_assert!(withheld.windows(2).all(|it| it[1] - it[0] > LOCK * 2));
            prop_assert!(sent.len() * batch > quota * 10, "under a third of the quota");
        }
    }
}
