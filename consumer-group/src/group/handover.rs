//! Bringing the partitions that are held in line with those that are assigned.
//!
//! A partition is released only after its delivered records are settled and committed, or a
//! deadline has passed, and none is taken up before everything that must go has gone.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::TopicPartition;
use crate::buffer::{Inbox, Slot, SlotId, Tenure};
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
        inbox: &mut Inbox,
    ) {
        for never_started in self.arriving.extract_if(.., |p| !target.contains(p)) {
            self.owned.remove(&never_started);
        }
        let leaving = inbox
            .slots
            .ids(|slot| slot.tenure == Tenure::Owned && !target.contains(&slot.partition));
        if !leaving.is_empty() {
            inbox.revoke(&leaving);
            self.revoking.get_or_insert(by);
            self.renews_by = None;
        }
        self.revoking = self.revoking.map(|known| known.min(by));
        self.target = Some(target);
    }

    /// Drops everything at once, and returns what that was.
    pub(super) fn lose(&mut self, inbox: &mut Inbox, now: Instant) -> Vec<SlotId> {
        (inbox.slots.iter_mut()).for_each(|slot| slot.stored.check_unanswered(now));
        let held = inbox.slots.ids(|slot| slot.tenure != Tenure::Lost);
        let is_unsure = |slot: &&Slot| slot.tenure != Tenure::Lost && slot.owes_commit();
        let uncommitted = inbox.slots.iter().filter(is_unsure).count();
        inbox.release(&held, true);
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
        inbox: &Inbox,
        alarm: &mut Alarm,
    ) -> usize {
        if !is_member {
            self.expects_return_by = Some(alarm.now + RETURN_TIME);
        } else if self.owned.len() > self.arriving.len() || alarm.reached(self.expects_return_by) {
            self.expects_return_by = None;
        }
        let is_orphan = |slot: &&Slot| slot.tenure == Tenure::Lost && slot.has_uncommitted();
        self.expects_return_by
            .map_or(0, |_| inbox.slots.iter().filter(is_orphan).count())
    }

    /// Goes as far as it can, and hurries `committer` if only a commit stands in the way.
    /// Returns the slots that it has released.
    pub(super) fn step(
        &mut self,
        commits: bool,
        committer: &mut Committer,
        inbox: &mut Inbox,
        alarm: &mut Alarm,
    ) -> Vec<SlotId> {
        let mut released = Vec::new();
        if let Some(deadlines) = self.revoking {
            if !inbox.is_drained() && !alarm.reached(deadlines.work) {
                return released;
            }
            if !commits {
                self.uncommitted = 0;
            } else if self.awaits_commit(inbox, alarm) && !alarm.reached(deadlines.commit) {
                committer.hurry(alarm.now);
                return released;
            }
            released = self.release(inbox);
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
    fn awaits_commit(&mut self, inbox: &mut Inbox, alarm: &mut Alarm) -> bool {
        let renews_by = *self.renews_by.get_or_insert_with(|| {
            let leaving = inbox.slots.iter_mut().filter(|slot| is_leaving(slot));
            leaving.for_each(|slot| slot.stored.renew(alarm.now));
            alarm.now + RENEWAL_TIME
        });
        let may_renew = !alarm.reached(renews_by);
        let mut leaving = inbox.slots.iter().filter(|slot| is_leaving(slot));
        let is_unsure = |slot: &&Slot| is_leaving(slot) && slot.owes_commit();
        self.uncommitted = inbox.slots.iter().filter(is_unsure).count();
        leaving.any(|slot| {
            let is_wanted = slot.owes_commit() || (may_renew && slot.is_due_for_commit());
            (is_wanted && slot.stored.denials < DENIALS) || slot.is_seeking()
        })
    }

    fn release(&mut self, inbox: &mut Inbox) -> Vec<SlotId> {
        let mut unsettled = 0;
        for slot in inbox.slots.iter().filter(|slot| is_leaving(slot)) {
            unsettled += slot.ledger.out();
            self.owned.remove(&slot.partition);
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
        let released = inbox.slots.ids(is_leaving);
        inbox.release(&released, false);
        self.revoking = None;
        released
    }
}

fn is_leaving(slot: &Slot) -> bool {
    slot.tenure == Tenure::Revoking
}
