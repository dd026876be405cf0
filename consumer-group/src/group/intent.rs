//! Whether a member stays in its group, steps aside or closes, and how its closing ends.
//!
//! Closing is final. A member that has stepped aside returns only after it has left the group and
//! the application has made progress.

use std::time::Duration;

use steady_kafka_client::internal::{Annotate, OngoingError};
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::membership::Intent;
use super::revocation::RevocationDeadlines;
use crate::support::Alarm;

/// How long a stuck member tries to commit before it steps aside, or a failed one before it leaves.
const STEP_ASIDE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct IntentInputs {
    /// The deadline of the shutdown that the application has asked for.
    pub(super) shutdown_by: Option<Instant>,
    /// Whether lost partitions hold finished work, and may soon be assigned to this member again.
    pub(super) has_orphans: bool,
    /// Whether the application has exceeded the maximum poll interval.
    pub(super) is_stuck: bool,
    pub(super) has_left: bool,
}

#[derive(Debug, Default)]
pub(super) struct MemberIntent {
    intent: Intent,
    shutdown_began: Option<Instant>,
    /// Set exactly when the intent is to close.
    close_by: Option<Instant>,
    fatal: Option<Error>,
    /// The error to end with once the member has left, and by when it must have.
    failure: Option<(Error, Instant)>,
}

impl MemberIntent {
    pub(super) fn get(&self) -> Intent {
        self.intent
    }

    /// Ends the member at its next step, without leaving the group.
    pub(super) fn fail(&mut self, error: Error) {
        self.fatal = Some(error);
    }

    /// Has the member commit and leave its group, and then end with `error`.
    pub(super) fn close_with(&mut self, error: Error, now: Instant) {
        (self.failure).get_or_insert((error, now + STEP_ASIDE_TIMEOUT));
    }

    /// Updates the intent. If every partition is now to be revoked, returns the deadlines for that.
    pub(super) fn poll_revocation(
        &mut self,
        inputs: IntentInputs,
        alarm: &mut Alarm,
    ) -> Option<RevocationDeadlines> {
        let now = alarm.now;
        // For half of its time, a shutdown lets the member rejoin to commit work that came late.
        let close_by = inputs.shutdown_by.filter(|by| {
            let began = *self.shutdown_began.get_or_insert(now);
            !inputs.has_orphans || alarm.reached(began + by.saturating_duration_since(began) / 2)
        });
        let failed_by = self.failure.as_ref().map(|&(_, by)| by);
        if let Some(by) = close_by.into_iter().chain(failed_by).min() {
            self.intent = Intent::Close;
            let is_new = self.close_by.replace(by) != Some(by);
            return is_new.then(|| RevocationDeadlines::ending_at(by, now));
        } else if self.intent == Intent::Stay && inputs.is_stuck {
            self.intent = Intent::StepAside;
            let deadlines = RevocationDeadlines::ending_at(now + STEP_ASIDE_TIMEOUT, now);
            return Some(deadlines.without_handlers(now));
        } else if self.intent == Intent::StepAside && !inputs.is_stuck && inputs.has_left {
            self.intent = Intent::Stay;
        }
        None
    }

    /// How the consumer ended, once it has. `cause` says why `uncommitted` partitions are not
    /// committed, if that is known.
    pub(super) fn poll_outcome(
        &self,
        has_left: bool,
        uncommitted: usize,
        cause: impl FnOnce() -> Option<OngoingError>,
        alarm: &mut Alarm,
    ) -> Option<Result<()>> {
        if let Some(error) = &self.fatal {
            return Some(Err(error.clone()));
        }
        self.close_by.filter(|&by| has_left || alarm.reached(by))?;
        if let Some((error, _)) = &self.failure {
            return Some(Err(error.clone()));
        }
        if uncommitted == 0 {
            return Some(Ok(()));
        }
        let unknown = || {
            Error::new(
                ErrorKind::Timeout,
                "it no longer held them, or ran out of time",
            )
        };
        Some(Err(cause().map_or_else(unknown, |it| it.error).context(format_args!(
            "the consumer closed with acknowledged records of {uncommitted} partitions uncommitted, \
             which may be delivered again"
        ))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::tests::SECOND;

    #[test]
    fn a_stuck_member_returns_only_after_it_has_left_and_made_progress() {
        let (mut intent, mut alarm) = (MemberIntent::default(), Alarm::new(Instant::now()));
        let steps = [(true, false), (false, false), (true, true), (false, true)].map(
            |(is_stuck, has_left)| {
                let inputs = IntentInputs {
                    is_stuck,
                    has_left,
                    ..Default::default()
                };
                (
                    intent.poll_revocation(inputs, &mut alarm).is_some(),
                    intent.get(),
                )
            },
        );
        let aside = Intent::StepAside;
        assert_eq!(
            steps,
            [
                (true, aside),
                (false, aside),
                (false, aside),
                (false, Intent::Stay)
            ]
        );
    }

    #[test]
    fn a_shutdown_waits_half_its_time_for_lost_partitions_and_reports_uncommitted_work() {
        let (mut intent, start) = (MemberIntent::default(), Instant::now());
        let after = |seconds| Alarm::new(start + seconds * SECOND);
        let inputs = IntentInputs {
            shutdown_by: Some(start + 20 * SECOND),
            has_orphans: true,
            ..Default::default()
        };
        let revokes =
            [0, 9, 10, 11].map(|s| intent.poll_revocation(inputs, &mut after(s)).is_some());
        assert_eq!(
            (revokes, intent.get()),
            ([false, false, true, false], Intent::Close)
        );

        let outcome = |has_left, uncommitted, seconds| {
            let outcome = intent.poll_outcome(has_left, uncommitted, || None, &mut after(seconds));
            outcome.map(|result| result.map_err(|error| error.kind()))
        };
        assert_eq!(outcome(false, 0, 19), None);
        assert_eq!(outcome(true, 0, 19), Some(Ok(())));
        assert_eq!(outcome(false, 1, 20), Some(Err(ErrorKind::Timeout)));
    }
}
