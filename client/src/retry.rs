//! What an operation that keeps failing remembers: why it failed, since when, and when to try again.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::error::Error;
use crate::health::{Finding, ProblemKind};

/// A failure that no success has followed yet.
#[derive(Clone, Debug)]
pub struct OngoingError {
    /// The latest failure.
    pub error: Error,
    /// When the first failure happened.
    pub since: Instant,
}

impl OngoingError {
    /// A failure at `at`, which continues an `earlier` one if there is any.
    pub fn after(earlier: Option<Self>, error: Error, at: Instant) -> Self {
        let since = earlier.map_or(at, |earlier| earlier.since.min(at));
        Self { error, since }
    }

    /// Adds a failure at `at` to `ongoing`.
    pub fn note(ongoing: &mut Option<Self>, error: Error, at: Instant) {
        *ongoing = Some(Self::after(ongoing.take(), error, at));
    }

    /// The failure as a problem of the kind that [`ProblemKind::of_or`] gives.
    pub fn finding(&self, otherwise: ProblemKind) -> Finding {
        Finding {
            kind: ProblemKind::of_or(&self.error, otherwise),
            cause: self.error.clone(),
            since: self.since,
        }
    }
}

/// The back-off of one operation, with its latest error.
///
/// Only [`succeed`](Self::succeed) forgets the error and shortens the delay.
#[derive(Clone, Debug)]
pub struct RetryState {
    backoff: Backoff,
    retry_at: Option<Instant>,
    ongoing: Option<OngoingError>,
}

impl RetryState {
    /// Uses the delays of [`Backoff::standard`].
    pub fn new(seed: u64) -> Self {
        Self::with_backoff(Backoff::standard(seed))
    }

    /// For an operation that has a reason to use other delays.
    pub fn with_backoff(backoff: Backoff) -> Self {
        Self {
            backoff,
            retry_at: None,
            ongoing: None,
        }
    }

    /// Records a failure, and delays the next attempt.
    pub fn fail(&mut self, error: Error, now: Instant) {
        self.note(error, now);
        self.back_off(now);
    }

    /// Records a failure that began at `since`, without delaying the next attempt.
    pub fn note(&mut self, error: Error, since: Instant) {
        OngoingError::note(&mut self.ongoing, error, since);
    }

    /// Delays the next attempt, without recording an error.
    pub fn back_off(&mut self, now: Instant) {
        self.retry_at = Some(now + self.backoff.next_delay());
    }

    /// Forgets the error and the delay.
    pub fn succeed(&mut self) {
        self.backoff.reset();
        (self.retry_at, self.ongoing) = (None, None);
    }

    /// When the next attempt may start. This may lie in the past, and `None` means at once.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// How long the next attempt must still wait.
    pub fn remaining(&self, now: Instant) -> Duration {
        self.retry_at.map_or(Duration::ZERO, |at| at - now)
    }

    /// Whether the next attempt may start.
    pub fn is_due(&self, now: Instant) -> bool {
        self.remaining(now).is_zero()
    }

    /// How often the operation has been delayed since its last success.
    pub fn failures(&self) -> u32 {
        self.backoff.failures()
    }

    /// The latest error and the time of the first, unless a success has followed.
    pub fn ongoing(&self) -> Option<&OngoingError> {
        self.ongoing.as_ref()
    }

    /// The latest error, unless a success has followed.
    pub fn error(&self) -> Option<&Error> {
        Some(&self.ongoing()?.error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    const SECOND: Duration = Duration::from_secs(1);

    fn error(kind: ErrorKind) -> Error {
        Error::new(kind, "failed")
    }

    #[test]
    fn failures_keep_the_first_time_and_the_latest_error_until_a_success() {
        let (mut retry, start) = (RetryState::new(1), Instant::now());
        assert!(retry.is_due(start));
        retry.fail(error(ErrorKind::Network), start);
        assert!(!retry.is_due(start) && retry.is_due(start + SECOND));
        retry.fail(error(ErrorKind::Denied), start + SECOND);
        let finding = retry.ongoing().unwrap().finding(ProblemKind::CommitFailing);
        assert_eq!((finding.kind, finding.since), (ProblemKind::Denied, start));
        assert_eq!(retry.failures(), 2);
        retry.succeed();
        assert!(retry.is_due(start) && retry.error().is_none());
        assert_eq!(retry.failures(), 0);
    }

    #[test]
    fn an_error_and_a_delay_can_each_be_recorded_alone() {
        let (mut noted, mut delayed) = (RetryState::new(1), RetryState::new(1));
        let now = Instant::now();
        noted.note(error(ErrorKind::Timeout), now);
        assert!(noted.is_due(now) && noted.error().is_some());
        delayed.back_off(now);
        assert!(!delayed.is_due(now) && delayed.error().is_none());
    }
}
