//! A rate limit. No span of its length has more records than it allows, and calls are evenly spaced.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A timer is this coarse. Calls that are closer together make up for the time that it loses.
const TIMER_GRAIN: Duration = Duration::from_millis(2);
/// A span is counted in this many parts, which bounds the memory and gives away under 1% of the rate.
const PARTS: u32 = 128;

#[derive(Clone, Copy, Debug)]
pub(super) struct RateLimit {
    pub(super) records: u32,
    pub(super) per: Duration,
}

/// The calls of one part of a span. They all count as made at the time of the last.
struct Part {
    first: Instant,
    last: Instant,
    records: usize,
}

pub(super) struct RateLimiter {
    limit: RateLimit,
    /// When even spacing allows the next call.
    next_at: Instant,
    /// Spacing alone is not enough, since two large batches may fall at the two ends of one span.
    recent: VecDeque<Part>,
    recent_records: usize,
}

impl RateLimiter {
    pub(super) fn new(limit: RateLimit, now: Instant) -> Self {
        Self {
            limit,
            next_at: now,
            recent: VecDeque::new(),
            recent_records: 0,
        }
    }

    /// From when a call with this many records may start.
    pub(super) fn allows_at(&self, records: usize) -> Instant {
        let mut excess =
            (self.recent_records + records).saturating_sub(self.limit.records as usize);
        let mut at = self.next_at;
        for part in &self.recent {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(part.records);
            at = at.max(part.last + self.limit.per);
        }
        at
    }

    pub(super) fn note_call(&mut self, records: usize, now: Instant) {
        let per = self.limit.per;
        let cost = per.mul_f64(records as f64 / f64::from(self.limit.records));
        let is_on_schedule = cost < TIMER_GRAIN && now <= self.next_at + TIMER_GRAIN;
        self.next_at = if is_on_schedule { self.next_at } else { now } + cost;

        while let Some(old) = self.recent.pop_front_if(|it| it.last + per <= now) {
            self.recent_records -= old.records;
        }
        self.recent_records += records;
        match self.recent.back_mut() {
            Some(part) if now < part.first + per / PARTS => {
                (part.last, part.records) = (now, part.records + records);
            }
            _ => self.recent.push_back(Part {
                first: now,
                last: now,
                records,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each call has a size, and comes this many milliseconds after it is allowed.
        #[test]
        fn no_span_has_more_records_than_the_limit_whatever_the_sizes_of_the_calls(
            calls in prop::collection::vec((prop_oneof![1..3_usize, 1..=600_usize], 0..20_u64), 0..100),
        ) {
            let (per, mut now) = (Duration::from_secs(1), Instant::now());
            let mut limiter = RateLimiter::new(RateLimit { records: 600, per }, now);
            let mut made = Vec::new();
            for (records, late) in calls {
                let allowed = limiter.allows_at(records);
                prop_assert!(allowed <= now + per);
                now = now.max(allowed) + Duration::from_millis(late);
                limiter.note_call(records, now);
                made.push((now, records));
                let in_span = made.iter().filter(|(at, _)| now < *at + per);
                prop_assert!(in_span.map(|it| it.1).sum::<usize>() <= 600);
            }
        }
    }
}
