//! When a commit begins, and when it includes the offsets that have not moved.
//!
//! Nothing begins during the back-off after a failure. A renewal that is due stays due until a
//! commit has taken it on.

use std::time::Duration;

use steady_kafka_client::Error;
use steady_kafka_client::internal::{OngoingError, RetryState};
use tokio::time::Instant;

use crate::support::Alarm;

/// How often offsets that have not moved are committed again. Under the consumer protocol, and on
/// brokers before 2.1, they expire counting from their last commit, after as little as a minute.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(20);

/// Which partitions a commit is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CommitScope {
    /// Those that the buffer lists as due.
    Due,
    /// Also the idle ones, so that their offsets do not expire.
    All,
}

pub(super) struct CommitSchedule {
    interval: Duration,
    due: Instant,
    renewed_at: Instant,
    next_scope: CommitScope,
    retry: RetryState,
}

impl CommitSchedule {
    pub(super) fn new(interval: Duration, seed: u64, now: Instant) -> Self {
        Self {
            interval,
            due: now + interval,
            renewed_at: now,
            next_scope: CommitScope::Due,
            retry: RetryState::new(seed),
        }
    }

    pub(super) fn error(&self) -> Option<&OngoingError> {
        self.retry.ongoing()
    }

    pub(super) fn commit_soon(&mut self, now: Instant) {
        self.due = now;
    }

    /// Returns whether a renewal has just become due.
    pub(super) fn handle_tick(&mut self, now: Instant) -> bool {
        let is_due = now >= self.renewed_at + RENEWAL_INTERVAL;
        if is_due {
            (self.renewed_at, self.due, self.next_scope) = (now, now, CommitScope::All);
        }
        is_due
    }

    /// The scope of the commit that begins now, if one does. An urgent one ignores the interval.
    pub(super) fn poll_commit(
        &mut self,
        is_urgent: impl FnOnce() -> bool,
        alarm: &mut Alarm,
    ) -> Option<CommitScope> {
        if !alarm.reached(self.retry.retry_at()) || !(alarm.reached(self.due) || is_urgent()) {
            return None;
        }
        self.due = alarm.now + self.interval;
        alarm.reached(self.due);
        Some(std::mem::replace(&mut self.next_scope, CommitScope::Due))
    }

    pub(super) fn handle_success(&mut self) {
        self.retry.succeed();
    }

    /// The next commit follows right after the back-off.
    pub(super) fn handle_failure(&mut self, error: Error, now: Instant) {
        self.retry.fail(error, now);
        self.due = now;
    }
}

#[cfg(test)]
mod tests {
    use steady_kafka_client::ErrorKind;

    use super::*;
    use crate::group::tests::SECOND;

    #[test]
    fn a_back_off_delays_even_an_urgent_commit_and_loses_no_renewal() {
        let start = Instant::now();
        let after = |seconds| Alarm::new(start + seconds * SECOND);
        let mut schedule = CommitSchedule::new(5 * SECOND, 1, start);
        assert_eq!(schedule.poll_commit(|| false, &mut after(4)), None);
        assert_eq!(
            schedule.poll_commit(|| true, &mut after(4)),
            Some(CommitScope::Due)
        );

        assert!(!schedule.handle_tick(after(19).now) && schedule.handle_tick(after(20).now));
        schedule.handle_failure(Error::new(ErrorKind::Network, "gone"), after(20).now);
        assert_eq!(schedule.poll_commit(|| true, &mut after(20)), None);
        assert_eq!(
            schedule.poll_commit(|| false, &mut after(21)),
            Some(CommitScope::All)
        );
        assert_eq!(
            schedule.poll_commit(|| false, &mut after(26)),
            Some(CommitScope::Due)
        );
    }
}
