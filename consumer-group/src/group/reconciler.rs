//! Brings the partitions that a member owns in line with its target assignment.
//!
//! No partition is added before every one that must go has been released. An owned partition is
//! either uninitialized, or in the buffer and announced to the application.
//!
//! A loss or a new target withdraws `is_assignment_final` under the same hold of the lock. A pipe
//! would otherwise abort a transaction whose partitions may yet come back.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::revocation::{Revocation, RevocationDeadlines, RevocationStep};
use crate::TopicPartition;
use crate::buffer::{AssignedPartition, ConsumerState, Ownership, PartitionId};
use crate::position::OffsetStore;
use crate::support::Alarm;

/// How long after rejoining a member waits for its lost partitions to be assigned to it again.
const RETURN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Reconciler {
    owned: BTreeSet<TopicPartition>,
    uninitialized: BTreeSet<TopicPartition>,
    round: u64,
    /// `None` once it has been reached.
    target: Option<BTreeSet<TopicPartition>>,
    revocation: Option<Revocation>,
    /// Set while the member is out of the group and for a while after: until when its lost
    /// partitions may come back.
    expects_return_by: Option<Instant>,
    uncommitted: usize,
}

impl Reconciler {
    /// The partitions that the group takes this member to own.
    pub(super) fn owned(&self) -> &BTreeSet<TopicPartition> {
        &self.owned
    }

    /// The owned partitions that have no position yet.
    pub(super) fn uninitialized(&self) -> &BTreeSet<TopicPartition> {
        &self.uninitialized
    }

    /// Changes whenever partitions or topics are added, so that offsets which were read earlier are ignored.
    pub(super) fn round(&self) -> u64 {
        self.round
    }

    /// How many partitions were last given up with finished work uncommitted.
    pub(super) fn uncommitted(&self) -> usize {
        self.uncommitted
    }

    pub(super) fn is_reconciled(&self) -> bool {
        self.target.is_none()
    }

    /// Begins to revoke the partitions that are not in `target`.
    pub(super) fn set_target(
        &mut self,
        target: BTreeSet<TopicPartition>,
        deadlines: RevocationDeadlines,
        state: &mut ConsumerState,
    ) {
        for never_started in self.uninitialized.extract_if(.., |it| !target.contains(it)) {
            self.owned.remove(&never_started);
        }
        let leaving = (state.buffer.partitions())
            .ids(|it| it.ownership() == Ownership::Owned && !target.contains(it.name()));
        if !leaving.is_empty() {
            (self.revocation.get_or_insert(Revocation::new(deadlines))).add(&leaving, state);
        }
        if let Some(revocation) = &mut self.revocation {
            revocation.shorten(deadlines);
        }
        self.target = Some(target);
        state.group.transactional.is_assignment_final = false;
    }

    /// Follows a change of the subscription: begins to revoke what is no longer `wanted`.
    pub(super) fn handle_subscription(
        &mut self,
        wanted: impl Fn(&TopicPartition) -> bool,
        deadlines: RevocationDeadlines,
        state: &mut ConsumerState,
    ) {
        self.round += 1;
        let target = self.target.as_ref().unwrap_or(&self.owned);
        if !target.iter().all(&wanted) {
            let target = target.iter().filter(|it| wanted(it)).cloned().collect();
            self.set_target(target, deadlines, state);
        }
    }

    /// Advances the revocation, and takes up the target when that is over.
    pub(super) fn step(
        &mut self,
        commits: bool,
        state: &mut ConsumerState,
        alarm: &mut Alarm,
    ) -> RevocationStep {
        let step = match &mut self.revocation {
            Some(revocation) => revocation.step(commits, &mut self.uncommitted, state, alarm),
            None => RevocationStep::Released(Vec::new()),
        };
        let RevocationStep::Released(ids) = &step else {
            return step;
        };
        self.revocation = None;
        for released in ids
            .iter()
            .filter_map(|&id| state.buffer.partitions().get(id))
        {
            self.owned.remove(released.name());
        }
        if let Some(target) = self.target.take() {
            self.uninitialized
                .extend(target.difference(&self.owned).cloned());
            self.round += u64::from(target.len() > self.owned.len());
            self.owned = target;
        }
        step
    }

    /// Announces the partitions that have got their positions.
    pub(super) fn handle_initialized(
        &mut self,
        partitions: Vec<TopicPartition>,
        state: &mut ConsumerState,
    ) {
        self.uncommitted = 0;
        for partition in &partitions {
            self.uninitialized.remove(partition);
        }
        if !partitions.is_empty() {
            state.announce_assigned(partitions);
        }
    }

    /// Releases every partition at once, without a revocation, and returns them.
    pub(super) fn lose_all(&mut self, state: &mut ConsumerState, now: Instant) -> Vec<PartitionId> {
        for id in state.buffer.partitions().active_ids(|_| true) {
            state
                .buffer
                .update(id, |it| it.committed.check_unanswered(now));
        }
        let is_held = |it: &AssignedPartition| it.ownership() != Ownership::Lost;
        let partitions = state.buffer.partitions();
        *self = Self {
            round: self.round,
            uncommitted: partitions
                .active()
                .filter(|it| is_held(it) && it.owes_commit())
                .count(),
            ..Self::default()
        };
        let lost = partitions.ids(is_held);
        state.release(&lost, true);
        state.group.transactional.is_assignment_final = false;
        lost
    }

    /// Counts the orphans: lost partitions that hold finished work, and may soon be back.
    pub(super) fn count_orphans(
        &mut self,
        is_member: bool,
        state: &ConsumerState,
        alarm: &mut Alarm,
    ) -> usize {
        if !is_member {
            self.expects_return_by = Some(alarm.now + RETURN_TIMEOUT);
        } else if self.owned.len() > self.uninitialized.len()
            || alarm.reached(self.expects_return_by)
        {
            self.expects_return_by = None;
        }
        let is_orphan =
            |it: &&AssignedPartition| it.ownership() == Ownership::Lost && it.has_uncommitted();
        let active = state.buffer.partitions().active();
        self.expects_return_by
            .map_or(0, |_| active.filter(is_orphan).count())
    }

    /// The member closes without waiting any longer for `count` orphans.
    pub(super) fn abandon_orphans(&mut self, count: usize) {
        self.uncommitted = self.uncommitted.max(count);
    }

    /// Removes each lost partition from the buffer, once it has no work that could be committed.
    pub(super) fn forget_lost(store: OffsetStore, state: &mut ConsumerState) {
        let is_spent = |it: &AssignedPartition| {
            let holds_work = || it.acks().outstanding() > 0 || it.has_uncommitted();
            it.ownership() == Ownership::Lost && (store == OffsetStore::External || !holds_work())
        };
        for id in state.buffer.partitions().active_ids(is_spent) {
            state.buffer.remove(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::tests::{SECOND, add_idle, at, finish, with_state};

    fn assign(
        reconciler: &mut Reconciler,
        index: i32,
        state: &mut ConsumerState,
        alarm: &mut Alarm,
    ) -> RevocationStep {
        let deadlines = RevocationDeadlines::ending_at(alarm.now + 60 * SECOND, alarm.now);
        reconciler.set_target([at(index)].into(), deadlines, state);
        reconciler.step(true, state, alarm)
    }

    /// A member that owns partition 0, which is finished up to offset 9 and committed at 5.
    fn with_work(test: impl FnOnce(Reconciler, PartitionId, &mut ConsumerState, &mut Alarm)) {
        with_state(|state| {
            let (mut reconciler, mut alarm) = (Reconciler::default(), Alarm::new(Instant::now()));
            assign(&mut reconciler, 0, state, &mut alarm);
            let id = add_idle(state, 0, 5);
            reconciler.handle_initialized(vec![at(0)], state);
            finish(state, id, 9);
            test(reconciler, id, state, &mut alarm);
        });
    }

    #[test]
    fn a_partition_is_added_only_after_the_revoked_one_is_committed() {
        with_work(|mut reconciler, id, state, alarm| {
            let round = reconciler.round();
            assert_eq!(
                assign(&mut reconciler, 1, state, alarm),
                RevocationStep::AwaitCommit
            );
            assert!(reconciler.owned().iter().eq([&at(0)]) && !reconciler.is_reconciled());

            state.buffer.update(id, |it| it.committed.confirm(9));
            assert_eq!(
                reconciler.step(true, state, alarm),
                RevocationStep::Released(vec![id])
            );
            assert!(reconciler.owned().iter().eq([&at(1)]) && reconciler.is_reconciled());
            assert_eq!(reconciler.uninitialized(), reconciler.owned());
            assert_eq!(
                (reconciler.round(), reconciler.uncommitted()),
                (round + 1, 0)
            );
        });
    }

    #[test]
    fn a_pipe_never_sees_a_loss_or_a_revocation_beside_a_final_assignment() {
        with_work(|mut reconciler, _, state, alarm| {
            state.group.transactional.is_assignment_final = true;
            assign(&mut reconciler, 1, state, alarm);
            assert!(!state.group.transactional.is_assignment_final);

            state.group.transactional.is_assignment_final = true;
            reconciler.lose_all(state, alarm.now);
            assert!(!state.group.transactional.is_assignment_final);
        });
    }

    #[test]
    fn a_lost_partition_with_work_is_kept_and_expected_back_for_a_while() {
        with_work(|mut reconciler, id, state, alarm| {
            assert_eq!(reconciler.lose_all(state, alarm.now), [id]);
            assert!(reconciler.owned().is_empty() && reconciler.uncommitted() == 1);
            Reconciler::forget_lost(OffsetStore::Group, state);
            let orphans =
                [(0, false), (100, false), (109, true), (110, true)].map(|(seconds, is_member)| {
                    let mut alarm = Alarm::new(alarm.now + seconds * SECOND);
                    reconciler.count_orphans(is_member, state, &mut alarm)
                });
            assert_eq!(orphans, [1, 1, 1, 0]);
        });
    }
}
