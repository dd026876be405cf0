//! Bringing the partitions that are held in line with those that are assigned.
//!
//! A partition is released only after its delivered records are settled and committed, or a
//! deadline has passed, and none is taken up before everything that must go has gone.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::TopicPartition;
use crate::buffer::{AssignedPartition, ConsumerState, Ownership, PartitionId};
use crate::group::commit::Committer;
use crate::support::Alarm;

/// How long after rejoining a member waits for its partitions before it takes them to be another's.
const RETURN_TIME: Duration = Duration::from_secs(10);
/// How long a handover waits for a commit that only keeps offsets from expiring.
const RENEWAL_TIME: Duration = Duration::from_secs(2);
/// A partition whose topic is denied is waited for through this many commits.
const DENIALS: u32 = 5;

#[derive(Clone, Copy, Debug)]
pub(super) struct Deadlines {
    /// Until when handlers are waited for.
    work: Instant,
    /// Until when the commit is.
    commit: Instant,
}

impl Deadlines {
    /// Leaves time for the commit, and after that for one more request, before `end`.
    pub(super) fn ending_at(end: Instant, now: Instant) -> Self {
        let step = (end.saturating_duration_since(now) / 10).min(Duration::from_secs(2));
        Self {
            work: end - step * 3,
            commit: end - step,
        }
    }

    pub(super) fn without_work(self, now: Instant) -> Self {
        Self { work: now, ..self }
    }

    fn min(self, other: Self) -> Self {
        Self {
            work: self.work.min(other.work),
            commit: self.commit.min(other.commit),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Handover {
    /// What the group takes this member to hold.
    pub(super) owned: BTreeSet<TopicPartition>,
    /// The part of it whose start is not known yet, and which the caller has not heard of.
    pub(super) arriving: BTreeSet<TopicPartition>,
    /// Changes whenever `arriving` gains a partition, so that older answers can be told apart.
    pub(super) round: u64,
    target: Option<BTreeSet<TopicPartition>>,
    revoking: Option<Deadlines>,
    /// Once the leaving partitions' offsets are final: until when their renewal is waited for.
    renews_by: Option<Instant>,
    /// While it has no place in the group, and for a while after: until when the partitions that
    /// it lost may be expected back.
    expects_return_by: Option<Instant>,
    /// How many partitions the last revocation released with finished work uncommitted.
    pub(super) uncommitted: usize,
}

impl Handover {
    pub(super) fn is_settled(&self) -> bool {
        self.target.is_none()
    }

    /// Begins to give up what is not in `target`.
    pub(super) fn pursue(
        &mut self,
        target: BTreeSet<TopicPartition>,
        by: Deadlines,
        state: &mut ConsumerState,
    ) {
        for never_started in self.arriving.extract_if(.., |p| !target.contains(p)) {
            self.owned.remove(&never_started);
        }
        let leaving = state.buffer.partitions().ids(|assigned| {
            assigned.ownership() == Ownership::Owned && !target.contains(&assigned.name())
        });
        if !leaving.is_empty() {
            state.revoke(&leaving);
            self.revoking.get_or_insert(by);
            self.renews_by = None;
        }
        self.revoking = self.revoking.map(|known| known.min(by));
        self.target = Some(target);
    }

    /// Drops everything at once, and returns what that was.
    pub(super) fn lose(&mut self, state: &mut ConsumerState, now: Instant) -> Vec<PartitionId> {
        for id in state.buffer.partitions().active_ids(|_| true) {
            state
                .buffer
                .update(id, |assigned| assigned.committed.check_unanswered(now));
        }
        let held = state
            .buffer
            .partitions()
            .ids(|assigned| assigned.ownership() != Ownership::Lost);
        let is_unsure = |assigned: &&AssignedPartition| {
            assigned.ownership() != Ownership::Lost && assigned.owes_commit()
        };
        let uncommitted = state.buffer.partitions().active().filter(is_unsure).count();
        state.release(&held, true);
        *self = Self {
            round: self.round,
            uncommitted,
            ..Self::default()
        };
        held
    }

    /// How many partitions hold work that was finished after they were lost, and may soon be back.
    pub(super) fn count_orphans(
        &mut self,
        is_member: bool,
        state: &ConsumerState,
        alarm: &mut Alarm,
    ) -> usize {
        if !is_member {
            self.expects_return_by = Some(alarm.now + RETURN_TIME);
        } else if self.owned.len() > self.arriving.len() || alarm.reached(self.expects_return_by) {
            self.expects_return_by = None;
        }
        let is_orphan = |assigned: &&AssignedPartition| {
            assigned.ownership() == Ownership::Lost && assigned.has_uncommitted()
        };
        self.expects_return_by.map_or(0, |_| {
            state.buffer.partitions().active().filter(is_orphan).count()
        })
    }

    /// Goes as far as it can, and hurries `committer` if only a commit stands in the way.
    /// Returns the partitions that it has released.
    pub(super) fn step(
        &mut self,
        commits: bool,
        committer: &mut Committer,
        state: &mut ConsumerState,
        alarm: &mut Alarm,
    ) -> Vec<PartitionId> {
        let mut released = Vec::new();
        if let Some(deadlines) = self.revoking {
            if !state.is_drained() && !alarm.reached(deadlines.work) {
                return released;
            }
            if !commits {
                self.uncommitted = 0;
            } else if self.awaits_commit(state, alarm) && !alarm.reached(deadlines.commit) {
                committer.hurry(alarm.now);
                return released;
            }
            released = self.release(state);
        }
        if let Some(target) = self.target.take() {
            self.arriving
                .extend(target.difference(&self.owned).cloned());
            self.round += u64::from(target.len() > self.owned.len());
            self.owned = target;
        }
        released
    }

    /// Has the leaving partitions' offsets renewed, and returns whether to wait for their commit.
    fn awaits_commit(&mut self, state: &mut ConsumerState, alarm: &mut Alarm) -> bool {
        let renews_by = *self.renews_by.get_or_insert_with(|| {
            for id in state.buffer.partitions().active_ids(is_leaving) {
                state
                    .buffer
                    .update(id, |assigned| assigned.committed.renew(alarm.now));
            }
            alarm.now + RENEWAL_TIME
        });
        let may_renew = !alarm.reached(renews_by);
        let mut leaving = state
            .buffer
            .partitions()
            .active()
            .filter(|assigned| is_leaving(assigned));
        let is_unsure =
            |assigned: &&AssignedPartition| is_leaving(assigned) && assigned.owes_commit();
        self.uncommitted = state.buffer.partitions().active().filter(is_unsure).count();
        leaving.any(|assigned| {
            let is_wanted = assigned.owes_commit() || (may_renew && assigned.is_due_for_commit());
            (is_wanted && assigned.committed.denials() < DENIALS) || assigned.is_seeking()
        })
    }

    fn release(&mut self, state: &mut ConsumerState) -> Vec<PartitionId> {
        let mut unsettled = 0;
        for assigned in state
            .buffer
            .partitions()
            .active()
            .filter(|assigned| is_leaving(assigned))
        {
            unsettled += assigned.acks().outstanding();
            self.owned.remove(assigned.name());
        }
        if unsettled + self.uncommitted > 0 {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "handover_cut_short",
                unsettled,
                uncommitted = self.uncommitted,
                "the handover ran out of time, with {unsettled} deliveries unsettled and {} \
                 partitions uncommitted. Their records may be handled again",
                self.uncommitted,
            );
        }
        let released = state.buffer.partitions().active_ids(is_leaving);
        state.release(&released, false);
        self.revoking = None;
        released
    }
}

fn is_leaving(assigned: &AssignedPartition) -> bool {
    assigned.ownership() == Ownership::Revoking
}
