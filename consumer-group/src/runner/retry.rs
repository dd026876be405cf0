//! When a record that has failed is tried again.

use std::time::Duration;

use steady_kafka_client::internal::{Backoff, FAR};
use steady_kafka_client::{Error, ErrorKind, Result};

/// When a [`Runner`](crate::Runner) tries a failed record again, and how often.
///
/// By default there is no last attempt, so that an outage of a database does not empty a topic
/// into the dead letter.
///
/// ```no_run
/// # use std::time::Duration;
/// # use steady_kafka_consumer_group::{Consumer, Retry, Runner};
/// # fn example(consumer: Consumer) {
/// let retry = Retry::exponential(Duration::from_secs(1), Duration::from_secs(60)).attempts(5);
/// let runner = Runner::new(consumer).retry(retry).dead_letter("orders.dead");
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    min: Duration,
    max: Duration,
    attempts: Option<u32>,
}

impl Retry {
    /// Waits that double from `min` to `max`. Each is up to 30% shorter, so that records that
    /// failed together do not come back together.
    pub fn exponential(min: Duration, max: Duration) -> Self {
        Self {
            min,
            max,
            attempts: None,
        }
    }

    /// Gives up on a record after this many attempts, the first included. With
    /// [retry topics](crate::Runner::retry_topics) it is the number in each topic, by default 1.
    ///
    /// The count outlasts a pause, and starts again when the partition is moved or handed over.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = Some(attempts);
        self
    }

    pub(super) fn validate(&self) -> Result<()> {
        let mistake = if self.attempts == Some(0) {
            "a record needs at least 1 attempt. For no limit, leave the number out"
        } else if self.min.is_zero() || self.min > self.max {
            "the shortest wait between attempts must be above zero, and no longer than the longest"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, mistake))
    }

    /// The same, with this many attempts unless a number was chosen.
    pub(super) fn or_attempts(self, attempts: u32) -> Self {
        self.attempts(self.attempts.unwrap_or(attempts))
    }

    pub(super) fn is_last(&self, attempt: u32) -> bool {
        self.attempts.is_some_and(|last| attempt >= last)
    }

    /// The wait after `attempt`, which counts from 1.
    pub(super) fn delay(&self, attempt: u32, rng: &mut fastrand::Rng) -> Duration {
        Backoff::spread(Backoff::ceiling(self.min, self.max.min(FAR), attempt), rng)
    }
}

/// From 100 ms to 30 s, without a last attempt.
impl Default for Retry {
    fn default() -> Self {
        Self::exponential(Duration::from_millis(100), Duration::from_secs(30))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_and_never_overflow() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (attempt, full) in [
            (1, 100),
            (2, 200),
            (5, 1_600),
            (10, 30_000),
            (u32::MAX, 30_000),
        ] {
            let delay = Retry::default().delay(attempt, rng).as_millis();
            assert!(
                (full * 7 / 10..=full).contains(&delay),
                "{attempt}: {delay}"
            );
        }
        assert!(Retry::exponential(Duration::MAX, Duration::MAX).delay(9, rng) <= FAR);
    }
}
