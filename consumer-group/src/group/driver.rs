//! The order in which a member's state machines take their turns.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_client::internal::View;
use tokio::time::Instant;

use super::Group;
use super::coordinator::silence;
use super::handover::Deadlines;
use crate::buffer::{AssignedPartition, ConsumerState, Ownership, Shared};
use crate::driver::Assignment;
use crate::group::membership::{Failure, Intent};
use crate::health::Report;
use crate::position::OffsetStore;
use crate::support::Alarm;

/// How often offsets that have not moved are committed again. Under the consumer protocol, and on
/// brokers before 2.1, they expire counting from their last commit, after as little as a minute.
const RENEWAL: Duration = Duration::from_secs(20);

impl Assignment for Group {
    fn group(&self) -> Option<(&str, OffsetStore)> {
        Some((&self.name, self.terms.store))
    }

    fn handle_view(&mut self, view: &Arc<View>, _: &Shared, now: Instant) {
        self.subscription.handle_view(view, now);
        self.arrival.handle_view(view, &self.subscription);
        self.view = view.clone();
    }

    fn tick(&mut self, shared: &Shared, report: &mut Report<'_>) {
        shared.with(|state| {
            self.maintain(state, report);
            self.inspect(report, state);
        });
    }

    fn step(&mut self, shared: &Shared, alarm: &mut Alarm) -> Option<Result<()>> {
        shared.with(|state| self.take_turns(state, alarm))
    }

    fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) -> Poll<()> {
        self.poll_replies(cx, shared)
    }
}

impl Group {
    /// Looks at the caller's progress, renews offsets, and forgets lost partitions that hold no work.
    fn maintain(&mut self, state: &mut ConsumerState, report: &Report<'_>) {
        let now = report.now;
        self.progress.observe(&state.buffer, report);
        (state.batch_sizer).fit_into(self.membership.standing.rebalance_timeout);
        self.arrival.update_metadata(state);
        if now >= self.renewed_at + RENEWAL {
            self.renewed_at = now;
            state.buffer.renew_offsets(now);
            self.committer.hurry(now);
        }
        let holds_work = |assigned: &AssignedPartition| {
            assigned.acks().outstanding() > 0 || assigned.has_uncommitted()
        };
        let is_spent = |assigned: &AssignedPartition| {
            assigned.ownership() == Ownership::Lost
                && (self.terms.store == OffsetStore::External || !holds_work(assigned))
        };
        for id in state.buffer.partitions().active_ids(is_spent) {
            state.buffer.remove(id);
        }
        if self.membership.standing.wants_metadata
            || !self.subscription.missing.is_empty()
            || self.committer.wants_metadata()
        {
            self.cluster.refresh();
        }
    }

    /// Starts whatever is due. Returns how the consumer ended, once it has.
    fn take_turns(&mut self, state: &mut ConsumerState, alarm: &mut Alarm) -> Option<Result<()>> {
        if self.membership.handle_timeout(alarm) {
            self.fail(Failure::Coordinator(silence()), state, alarm.now);
        }
        self.follow_intent(state, alarm);
        self.hand_over(state, alarm);
        self.coordinator.step(alarm);
        if let Some(connection) = self.coordinator.connection.clone() {
            let asked = self.ask_about_membership(&connection, alarm);
            if let Err(failure) =
                asked.and_then(|()| self.ask_about_offsets(&connection, state, alarm))
            {
                self.fail(failure, state, alarm.now);
            }
        }
        if self.membership.standing.new_target.is_some() {
            state.buffer.wakers.wake_driver();
        }
        state
            .group
            .set_member(&self.name, self.membership.standing.identity.as_ref());
        if self.terms.store == OffsetStore::Transactional {
            let (standing, handover) = (&self.membership.standing, &self.handover);
            let is_settled = self.intent == Intent::Stay
                && standing.unsettled_since.is_none()
                && standing.new_target.is_none()
                && handover.is_settled()
                && handover.arriving.is_empty();
            state.group.transactional.is_assignment_final = is_settled && state.group.is_member();
            state.buffer.wakers.wake_watchers();
        }
        self.outcome(alarm)
    }

    fn hand_over(&mut self, state: &mut ConsumerState, alarm: &mut Alarm) {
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
            let lost = self.handover.lose(state, alarm.now);
            self.arrival.remember(&lost, true, state);
            self.committer.handle_loss(state);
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
            self.handover.pursue(target, by, state);
        }
        let commits =
            self.terms.store != OffsetStore::External && !state.group.transactional.have_ended;
        let released = (self.handover).step(commits, &mut self.committer, state, alarm);
        (self.arrival).remember(&released, self.intent != Intent::Stay, state);
        if self.handover.arriving.is_empty() {
            self.arrival.trouble = None;
        } else if self.terms.store == OffsetStore::External {
            self.arrival
                .admit_unplaced(&mut self.handover.arriving, state);
        }
    }
}
