//! The rate at which an offset grows.
//!
//! A committed offset grows in steps, as seldom as once a minute. Counting the steps within a fixed
//! window would give a rate that jumps with the window's edges, so it is taken from step to step.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(30);
/// Steps closer than this are merged, which bounds the memory of a partition.
const RESOLUTION: Duration = Duration::from_secs(5);
/// After a longer pause, earlier steps say nothing about the rate. Kafka Connect commits every 60 s.
const LONGEST_STEP: Duration = Duration::from_secs(75);

#[derive(Debug, Default)]
pub(super) struct Meter {
    /// When each value was first seen. The first entry is no step until there have been two.
    points: VecDeque<(Instant, i64)>,
    steps: u32,
    /// The time between the last two steps.
    period: Duration,
    latest: Option<Instant>,
}

impl Meter {
    pub(super) fn record(&mut self, at: Instant, value: i64) {
        let previous = self.latest.replace(at).unwrap_or(at);
        let Some(&(since, old)) = self.points.back().filter(|(_, old)| *old <= value) else {
            return self.restart(at, value);
        };
        if value == old {
            return;
        }
        if previous - since > LONGEST_STEP {
            self.restart(previous, old);
        }
        (self.steps, self.period) = (self.steps.saturating_add(1), at - since);
        if self.steps == 2 {
            self.points.pop_front();
        }
        let before_last = self.points.iter().rev().nth(1);
        if before_last.is_some_and(|&(then, _)| since - then < RESOLUTION) {
            self.points.pop_back();
        }
        self.points.push_back((at, value));
        while (self.points.get(1)).is_some_and(|&(then, _)| at - then >= WINDOW) {
            self.points.pop_front();
        }
    }

    fn restart(&mut self, at: Instant, value: i64) {
        (self.points, self.steps) = ([(at, value)].into(), 0);
    }

    /// Whether a whole step has been seen, so that the rate does not depend on when looking began.
    pub(super) fn is_steady(&self) -> bool {
        self.steps >= 2
    }

    /// For each second, or `None` after a single look.
    pub(super) fn rate(&self) -> Option<f64> {
        let (&(first, from), &(last, to)) = self.points.front().zip(self.points.back())?;
        let idle = self.latest? - last;
        // A step that is seen late is followed by one that is seen early, hence twice the period.
        let overdue = match self.is_steady() {
            true => idle.saturating_sub(self.period * 2),
            false => idle,
        };
        let span = last - first + overdue;
        (!span.is_zero()).then(|| match overdue >= WINDOW {
            true => 0.0,
            false => (to as f64 - from as f64) / span.as_secs_f64(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_steady_rate_is_found_however_seldom_it_is_committed(
            rate in 1..1_000_000i64, period in 1..=60u64, phase in 0..60u64,
        ) {
            let (start, mut meter) = (Instant::now(), Meter::default());
            for second in 0..300 {
                let committed = (second + phase) / period * period;
                meter.record(start + Duration::from_secs(second), committed as i64 * rate);
                prop_assert!(meter.is_steady() || second < 2 * period);
                if meter.is_steady() {
                    prop_assert_eq!(meter.rate(), Some(rate as f64));
                }
            }
        }

        #[test]
        fn any_history_gives_a_finite_rate_in_bounded_memory_and_ends_at_zero(
            looks in prop::collection::vec((0..9000u64, prop_oneof![9 => 0..99i64, 1 => any::<i64>()]), 1..200),
        ) {
            let (mut at, mut value, mut meter) = (Instant::now(), 0i64, Meter::default());
            for (millis, step) in looks {
                (at, value) = (at + Duration::from_millis(millis), value.saturating_add(step));
                meter.record(at, value);
                prop_assert!(meter.rate().is_none_or(|rate| rate.is_finite() && rate >= 0.0));
                prop_assert!(meter.points.len() <= 9);
            }
            meter.record(at + 3 * LONGEST_STEP, value);
            prop_assert_eq!(meter.rate(), Some(0.0));
        }
    }

    #[test]
    fn an_idle_hour_does_not_dilute_what_follows() {
        let (start, mut meter) = (Instant::now(), Meter::default());
        for (second, value) in [(0, 0), (2, 10), (4, 20), (3600, 20), (3602, 220)] {
            meter.record(start + Duration::from_secs(second), value);
        }
        assert_eq!(meter.rate(), Some(100.0));
    }
}
