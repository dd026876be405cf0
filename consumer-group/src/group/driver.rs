//! The order in which a member's state machines take their turns.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_client::internal::View;
use tokio::time::Instant;

use super::Group;
use super::coordinator::silence;
use super::handover::Deadlines;
use crate::buffer::{Inbox, Slot, Tenure};
use crate::group::membership::{Failure, Intent};
use crate::support::Alarm;

/// How often offsets that have not moved are committed again. Under the consumer protocol, and on
/// brokers before 2.1, they expire counting from their last commit, after as little as a minute.
const RENEWAL: Duration = Duration::from_secs(20);

impl Group {
    pub(crate) fn handle_view(&mut self, view: Arc<View>, now: Instant) {
        self.subscription.handle_view(&view, now);
        self.arrival.handle_view(&view, &self.subscription);
        self.view = view;
    }

    /// Looks at the caller's progress, renews offsets, and forgets lost partitions that hold no work.
    pub(crate) fn tick(&mut self, inbox: &mut Inbox, now: Instant) {
        self.progress.observe(inbox, now);
        inbox
            .pace
            .fit_into(self.membership.standing.rebalance_timeout);
        self.arrival.update_metadata(inbox);
        if now >= self.renewed_at + RENEWAL {
            self.renewed_at = now;
            inbox.renew_offsets(now);
            self.committer.hurry(now);
        }
        let holds_work = |slot: &Slot| slot.ledger.out() > 0 || slot.has_uncommitted();
        let is_spent = |slot: &Slot| {
            slot.tenure == Tenure::Lost && (self.terms.external_offsets || !holds_work(slot))
        };
        for id in inbox.slots.ids(is_spent) {
            inbox.remove(id);
        }
        if self.membership.standing.wants_metadata
            || !self.subscription.missing.is_empty()
            || self.committer.wants_metadata()
        {
            self.cluster.refresh();
        }
    }

    /// Starts whatever is due. Returns how the consumer ended, once it has.
    pub(crate) fn step(&mut self, inbox: &mut Inbox, alarm: &mut Alarm) -> Option<Result<()>> {
        if self.membership.handle_timeout(alarm) {
            self.fail(Failure::Coordinator(silence()), inbox, alarm.now);
        }
        self.follow_intent(inbox, alarm);
        self.hand_over(inbox, alarm);
        self.coordinator.step(alarm);
        if let Some(connection) = self.coordinator.connection.clone() {
            let asked = self.ask_about_membership(&connection, alarm);
            if let Err(failure) =
                asked.and_then(|()| self.ask_about_offsets(&connection, inbox, alarm))
            {
                self.fail(failure, inbox, alarm.now);
            }
        }
        if self.membership.standing.new_target.is_some() {
            inbox.wake_driver();
        }
        inbox.note_member(&self.name, self.membership.standing.identity.as_ref());
        if self.terms.is_piped {
            let (standing, handover) = (&self.membership.standing, &self.handover);
            let is_settled = self.intent == Intent::Stay
                && standing.unsettled_since.is_none()
                && standing.new_target.is_none()
                && handover.is_settled()
                && handover.arriving.is_empty();
            inbox.tell_pipe(is_settled);
        }
        self.outcome(alarm)
    }

    fn hand_over(&mut self, inbox: &mut Inbox, alarm: &mut Alarm) {
        let standing = &mut self.membership.standing;
        if std::mem::take(&mut standing.is_lost) && !self.handover.owned.is_empty() {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "partitions_lost",
                group = &*self.name,
                partitions = self.handover.owned.len(),
                "group {:?} may have given this member's partitions to others, so they are lost. It will join again",
                self.name,
            );
            let lost = self.handover.lose(inbox, alarm.now);
            self.arrival.remember(&lost, true, inbox);
            self.committer.handle_loss(inbox);
        }
        if let Some(target) = standing
            .new_target
            .take()
            .filter(|_| self.intent == Intent::Stay)
        {
            tracing::info!(
                target: "steady_kafka::consumer",
                event = "assignment_changed",
                group = &*self.name,
                partitions = target.len(),
                "group {:?} assigns {} partitions to this member",
                self.name,
                target.len(),
            );
            let by = Deadlines::ending_at(alarm.now + standing.handover_time, alarm.now);
            self.handover.pursue(target, by, inbox);
        }
        let commits = !self.terms.external_offsets && !inbox.pipe.is_gone;
        let released = (self.handover).step(commits, &mut self.committer, inbox, alarm);
        (self.arrival).remember(&released, self.intent != Intent::Stay, inbox);
        if self.handover.arriving.is_empty() {
            self.arrival.trouble = None;
        } else if self.terms.external_offsets {
            self.arrival
                .admit_unplaced(&mut self.handover.arriving, inbox);
        }
    }
}
