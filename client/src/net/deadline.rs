//! When a connection that owes a reply counts as dead.
//!
//! The deadline is never a limit on the whole request. Each byte that moves buys time, up to a
//! fixed distance from now. So silence ends a connection, and so does a drip below the floor rate,
//! and any usable link keeps it alive for as long as it needs.

use std::time::Duration;

use tokio::time::Instant;

/// Bytes a second below which a link is not worth waiting for.
pub(super) const FLOOR_RATE: u32 = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline {
    at: Instant,
    timeout: Duration,
}

impl Deadline {
    pub(super) fn start(now: Instant, timeout: Duration) -> Self {
        Self {
            at: now + timeout,
            timeout,
        }
    }

    pub(super) fn progress(&mut self, bytes: usize, now: Instant) {
        let earned = Duration::from_secs(bytes as u64) / FLOOR_RATE;
        self.at = (self.at + earned).min(now + self.timeout).max(self.at);
    }

    pub(super) fn postpone(&mut self, by: Duration) {
        self.at += by;
    }

    pub(super) fn at(&self) -> Instant {
        self.at
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    /// How long a peer lasts that sends `chunk` bytes every `gap`, up to a day.
    fn lifetime(chunk: usize, gap: Duration) -> Option<Duration> {
        let start = Instant::now();
        let mut deadline = Deadline::start(start, TIMEOUT);
        let mut now = start;
        while now < start + Duration::from_secs(86_400) {
            now += gap;
            if now >= deadline.at() {
                return Some(deadline.at() - start);
            }
            deadline.progress(chunk, now);
        }
        None
    }

    #[test]
    fn a_burst_buys_no_more_than_one_timeout_of_silence() {
        let now = Instant::now();
        let mut deadline = Deadline::start(now, TIMEOUT);
        deadline.progress(100 << 20, now);
        assert_eq!(deadline.at(), now + TIMEOUT);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_link_at_or_above_the_floor_lives(rate in 256usize..100_000, gap in 5u64..30) {
            prop_assert_eq!(lifetime(rate * gap as usize, Duration::from_secs(gap)), None);
        }

        #[test]
        fn a_drip_ends(rate in 0usize..128, gap in 1u64..30) {
            let lasted = lifetime(rate * gap as usize, Duration::from_secs(gap));
            prop_assert!(lasted.is_some_and(|time| time <= TIMEOUT * 2));
        }
    }
}
