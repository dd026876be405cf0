//! Whether a share consumer is running, closing or ended.
//!
//! Closing is final, and its deadlines only get earlier. An error counts as the reason for the
//! shutdown only if it came while the member was running.

use steady_kafka_client::Error;
use steady_kafka_client::internal::{Annotate, OngoingError};
use tokio::time::Instant;

#[derive(Debug, Default)]
pub(super) struct Shutdown {
    /// Until when the records that the application holds are waited for.
    grace_until: Option<Instant>,
    /// Set once every handle is dropped: when to end, whatever is still unanswered.
    deadline: Option<Instant>,
    failure: Option<OngoingError>,
    has_ended: bool,
}

impl Shutdown {
    pub fn begin(&mut self, grace_until: Instant) {
        let until = self.grace_until.get_or_insert(grace_until);
        *until = grace_until.min(*until);
    }

    pub fn has_begun(&self) -> bool {
        self.grace_until.is_some()
    }

    pub fn is_grace_over(&self, now: Instant) -> bool {
        self.grace_until.is_some_and(|until| now >= until)
    }

    /// No caller waits for the end any more, so the member enforces `deadline` itself.
    pub fn detach(&mut self, deadline: Instant) {
        self.deadline.get_or_insert(deadline);
    }

    pub fn is_detached(&self) -> bool {
        self.deadline.is_some()
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
    }

    /// Records a fatal error, and returns whether it is the reason for the shutdown.
    pub fn fail(&mut self, error: Error, now: Instant) -> bool {
        let is_reason = !self.has_begun() && self.failure.is_none();
        if is_reason {
            OngoingError::note(&mut self.failure, error.fatal(), now);
        }
        is_reason
    }

    pub fn failure(&self) -> Option<&OngoingError> {
        self.failure.as_ref()
    }

    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// Whether nothing more will be sent.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use steady_kafka_client::ErrorKind;

    use super::*;

    #[test]
    fn the_earliest_deadline_holds_and_an_error_while_closing_is_not_the_reason() {
        let (mut shutdown, now) = (Shutdown::default(), Instant::now());
        let after = |seconds| now + Duration::from_secs(seconds);
        [20, 5, 30]
            .into_iter()
            .for_each(|seconds| shutdown.begin(after(seconds)));
        assert!(!shutdown.is_grace_over(after(4)) && shutdown.is_grace_over(after(5)));
        assert!(!shutdown.fail(Error::new(ErrorKind::Network, "gone"), now));
        assert!(shutdown.failure().is_none());
    }
}
