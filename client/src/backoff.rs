//! Delays between attempts: doubling, capped, and spread so that clients do not retry in step.

use std::time::Duration;

/// Counts failures in a row and says how long to wait after each.
#[derive(Clone, Debug)]
pub struct Backoff {
    min: Duration,
    max: Duration,
    failures: u32,
    rng: fastrand::Rng,
}

impl Backoff {
    /// Delays that start near `min` and never pass `max`.
    pub fn new(min: Duration, max: Duration, seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self {
            min,
            max,
            failures: 0,
            rng,
        }
    }

    /// The delays for a failed request: from 20 ms, which a leader change needs, up to 1 s.
    pub fn standard(seed: u64) -> Self {
        Self::new(Duration::from_millis(20), Duration::from_secs(1), seed)
    }

    /// The delays for an attempt that opens a connection, which costs a broker more: up to 2 s.
    pub fn for_connecting(seed: u64) -> Self {
        let standard = Self::standard(seed);
        Self {
            max: 2 * standard.max,
            ..standard
        }
    }

    /// Counts a failure and returns the wait before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        let ceiling = Self::ceiling(self.min, self.max, self.failures);
        Self::spread(ceiling, &mut self.rng)
    }

    /// The longest wait after this many `failures`, for a caller that counts them itself.
    pub fn ceiling(min: Duration, max: Duration, failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        min.saturating_mul(factor).min(max)
    }

    /// A wait that is up to 30% shorter than `ceiling`.
    pub fn spread(ceiling: Duration, rng: &mut fastrand::Rng) -> Duration {
        ceiling.mul_f64(0.7 + 0.3 * rng.f64())
    }

    /// Failures since the last [`reset`](Self::reset).
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Starts again from the shortest delay.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_cap_and_start_over_after_a_reset() {
        let (min, max) = (Duration::from_millis(100), Duration::from_secs(2));
        let mut backoff = Backoff::new(min, max, 1);
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[..5].is_sorted());
        assert!(delays[5..].iter().all(|d| (max / 2..=max).contains(d)));
        backoff.reset();
        assert!(backoff.next_delay() <= min);
    }
}
