//! Whether a member stays in its group, steps aside or closes, and how its closing ended.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, DEFAULT_SHUTDOWN};
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::Group;
use super::handover::Deadlines;
use crate::buffer::ConsumerState;
use crate::group::membership::Intent;
use crate::support::Alarm;

/// How long a stuck member tries to commit before it steps aside.
const STEP_ASIDE_TIME: Duration = Duration::from_secs(10);

impl Group {
    pub(super) fn follow_intent(&mut self, state: &mut ConsumerState, alarm: &mut Alarm) {
        let (now, is_member) = (alarm.now, self.membership.standing.identity.is_some());
        let orphans = match self.commits() && self.intent != Intent::Close {
            true => self.handover.count_orphans(is_member, state, alarm),
            false => 0,
        };
        self.committer.is_on_hold = orphans > 0;
        if self.ending.as_ref().is_some_and(|ending| ending.is_reached)
            && state.lifecycle.shutdown_by().is_none()
        {
            state.shut_down(now + DEFAULT_SHUTDOWN);
        }
        // For half of its time, a shutdown lets the member rejoin to commit work that came late.
        let mut is_due = |by: &Instant| {
            let began = *self.shutdown_began.get_or_insert(now);
            orphans == 0 || alarm.reached(began + by.saturating_duration_since(began) / 2)
        };
        if let Some(by) = state.lifecycle.shutdown_by().filter(&mut is_due) {
            if self.shutdown_by.replace(by) != Some(by) {
                self.intent = Intent::Close;
                self.handover.uncommitted = self.handover.uncommitted.max(orphans);
                self.handover
                    .pursue(BTreeSet::new(), Deadlines::ending_at(by, now), state);
            }
        } else if self.intent == Intent::Stay && self.progress.lapse.is_some() {
            self.intent = Intent::StepAside;
            let by = Deadlines::ending_at(now + STEP_ASIDE_TIME, now).without_work(now);
            self.handover.pursue(BTreeSet::new(), by, state);
        } else if self.progress.lapse.is_none() && self.has_left() {
            self.intent = Intent::Stay;
        }
    }

    fn has_left(&self) -> bool {
        self.handover.is_settled() && self.membership.has_left() && self.quick.is_idle()
    }

    pub(super) fn outcome(&mut self, alarm: &mut Alarm) -> Option<Result<()>> {
        if let Some(error) = self.fatal.take() {
            return Some(Err(error));
        }
        let by = self.shutdown_by?;
        if !self.has_left() && !alarm.reached(by) {
            return None;
        }
        if self.handover.uncommitted == 0 {
            return Some(Ok(()));
        }
        let cause = self
            .coordinator
            .trouble()
            .or(self.committer.trouble.take())
            .map(|trouble| trouble.error);
        let lost = || {
            Error::new(
                ErrorKind::Timeout,
                "it no longer held them, or ran out of time",
            )
        };
        Some(Err(cause.unwrap_or_else(lost).context(format_args!(
            "the consumer closed with acknowledged records of {} partitions uncommitted, which may be delivered again",
            self.handover.uncommitted
        ))))
    }
}
