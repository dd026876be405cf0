//! When the next call may start: within the rate limit, and one at a time while
//! a dependency is down.

use tokio::time::Instant;

use super::Retry;
use super::handler_error::FailureKind;
use super::rate::{RateLimit, RateLimiter};

/// When a call began, as far as outages go.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Turn {
    pub(super) is_probe: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Outage {
    pub(super) since: Instant,
    probes: u32,
    /// `None` while a probe runs.
    pub(super) probe_at: Option<Instant>,
}

pub(super) struct Pace {
    running: usize,
    rate: Option<RateLimiter>,
    outage: Option<Outage>,
    probing: Retry,
}

/// Why no call may start now.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Wait {
    ForACall,
    Until(Instant),
}

impl Pace {
    pub(super) fn new(rate: Option<RateLimit>, probing: Retry, now: Instant) -> Self {
        Self {
            running: 0,
            rate: rate.map(|limit| RateLimiter::new(limit, now)),
            outage: None,
            probing,
        }
    }

    pub(super) fn running(&self) -> usize {
        self.running
    }

    pub(super) fn outage(&self) -> Option<Outage> {
        self.outage
    }

    /// The clock is read only if there is a rate limit or an outage.
    #[inline]
    pub(super) fn wait(&self, records: usize, now: impl FnOnce() -> Instant) -> Option<Wait> {
        let probe_at = match self.outage {
            Some(Outage { probe_at: None, .. }) => return Some(Wait::ForACall),
            outage => outage.and_then(|it| it.probe_at),
        };
        let at = probe_at.max(self.rate.as_ref().map(|it| it.allows_at(records)))?;
        (now() < at).then_some(Wait::Until(at))
    }

    #[inline]
    pub(super) fn start(&mut self, records: usize, now: impl FnOnce() -> Instant) -> Turn {
        self.running += 1;
        if let Some(rate) = &mut self.rate {
            rate.note_call(records, now());
        }
        if let Some(outage) = &mut self.outage {
            outage.probe_at = None;
        }
        Turn {
            is_probe: self.outage.is_some(),
        }
    }

    /// Ends a call that has succeeded.
    #[inline]
    pub(super) fn succeed(&mut self, turn: Turn) {
        self.running -= 1;
        self.outage.take_if(|_| turn.is_probe);
    }

    /// Ends a call that has failed. Returns whether an outage is to blame, and not its records.
    pub(super) fn fail(
        &mut self,
        turn: Turn,
        kind: FailureKind,
        rng: &mut fastrand::Rng,
        now: Instant,
    ) -> bool {
        self.running -= 1;
        let is_outage = match kind {
            FailureKind::Unavailable => true,
            // A dependency that is down may as well hang as refuse.
            FailureKind::TimedOut => self.outage.is_some(),
            // A call from before the outage may have been cut off by it, in any way.
            FailureKind::Transient => self.outage.is_some() && !turn.is_probe,
            FailureKind::RetryAfter(_) | FailureKind::Permanent => false,
        };
        if turn.is_probe || self.outage.is_none() {
            let (since, probes) = self.outage.map_or((now, 0), |it| (it.since, it.probes));
            let probes = probes.saturating_add(1);
            self.outage = is_outage.then(|| Outage {
                since,
                probes,
                probe_at: Some(now + self.probing.delay(probes, rng)),
            });
        }
        is_outage
    }

    /// There is no record left to probe with, so nothing is known of the dependency any more.
    pub(super) fn forget_outage(&mut self) {
        self.outage = None;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    const KINDS: [Option<FailureKind>; 5] = [
        None,
        Some(FailureKind::Transient),
        Some(FailureKind::TimedOut),
        Some(FailureKind::Unavailable),
        Some(FailureKind::Permanent),
    ];

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each step ends the call that it picks, if there is one, and lets some time pass.
        #[test]
        fn calls_keep_to_the_rate_and_one_probe_and_never_stop(
            concurrency in 1..5_usize,
            steps in prop::collection::vec((0..6_usize, prop::sample::select(&KINDS), 0..300_u64), 0..200),
        ) {
            let (mut now, rng) = (Instant::now(), &mut fastrand::Rng::with_seed(1));
            let rate = RateLimit { records: 10, per: Duration::from_secs(1) };
            let mut pace = Pace::new(Some(rate), Retry::default(), now);
            let (mut calls, mut starts) = (Vec::<Turn>::new(), Vec::new());
            for (pick, kind, millis) in steps {
                if pick < calls.len() {
                    let turn = calls.remove(pick);
                    match kind {
                        Some(kind) => {
                            let is_outage = pace.fail(turn, kind, rng, now);
                            prop_assert!(is_outage || kind != FailureKind::Unavailable);
                            prop_assert!(!is_outage || pace.outage().is_some());
                        }
                        None => pace.succeed(turn),
                    }
                    prop_assert!(!(turn.is_probe && kind.is_none() && pace.outage().is_some()));
                }
                now += Duration::from_millis(millis);
                while calls.len() < concurrency && pace.wait(1, || now).is_none() {
                    calls.push(pace.start(1, || now));
                    starts.push(now);
                }
                prop_assert!(calls.iter().filter(|it| it.is_probe).count() <= 1);
                prop_assert!(!calls.is_empty() || pace.wait(1, || now) != Some(Wait::ForACall));
            }
            prop_assert!(starts.windows(11).all(|it| it[10] - it[0] >= rate.per));
        }
    }
}
