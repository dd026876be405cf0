//! Bringing the partitions that are held in line with those that are assigned.
//!
//! A partition is released only after its delivered records are settled and committed, or a
//! deadline has passed, and none is taken up before everything that must go has gone.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::TopicPartition;
use crate::alarm::Alarm;
use crate::commit::{Committer, has_uncommitted};
use crate::inbox::{Inbox, Slot, Tenure};

/// How long after rejoining a member waits for its partitions before it takes them to be another's.
const RETURN_TIME: Duration = Duration::from_secs(10);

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
    /// Whether the committer has yet to be told that the leaving partitions' offsets are final.
    must_confirm: bool,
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
            self.must_confirm = true;
        }
        self.revoking = self.revoking.map(|known| known.min(by));
        self.target = Some(target);
    }

    /// Drops everything at once.
    pub(super) fn lose(&mut self, inbox: &mut Inbox) {
        let held = inbox.slots.ids(|slot| slot.tenure != Tenure::Lost);
        let uncommitted = count_uncommitted(inbox, |slot| slot.tenure != Tenure::Lost);
        inbox.release(&held, true);
        *self = Self {
            round: self.round,
            uncommitted,
            ..Self::default()
        };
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
        let is_lost = |slot: &Slot| slot.tenure == Tenure::Lost;
        self.expects_return_by
            .map_or(0, |_| count_uncommitted(inbox, is_lost))
    }

    /// Goes as far as it can, and hurries `committer` if only a commit stands in the way.
    pub(super) fn step(
        &mut self,
        commits: bool,
        committer: &mut Committer,
        inbox: &mut Inbox,
        alarm: &mut Alarm,
    ) {
        if let Some(deadlines) = self.revoking {
            if !inbox.is_drained() && !alarm.reached(deadlines.work) {
                return;
            }
            let is_leaving = |slot: &Slot| slot.tenure == Tenure::Revoking;
            if std::mem::take(&mut self.must_confirm) {
                committer.confirm(inbox.slots.iter().filter(|s| is_leaving(s)), alarm.now);
            }
            let is_unsure = |slot: &&Slot| {
                commits && is_leaving(slot) && (has_uncommitted(slot) || committer.owes(slot))
            };
            self.uncommitted = inbox.slots.iter().filter(is_unsure).count();
            let is_worth_waiting = |slot: &Slot| {
                commits && is_leaving(slot) && (committer.owes(slot) || slot.is_seeking())
            };
            if inbox.slots.iter().any(is_worth_waiting) && !alarm.reached(deadlines.commit) {
                return committer.hurry(alarm.now);
            }
            let unsettled: usize = inbox
                .slots
                .iter()
                .filter(|s| is_leaving(s))
                .map(|s| s.ledger.out())
                .sum();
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
            for slot in inbox.slots.iter().filter(|slot| is_leaving(slot)) {
                self.owned.remove(&slot.partition);
            }
            inbox.release(&inbox.slots.ids(is_leaving), false);
            self.revoking = None;
        }
        if let Some(target) = self.target.take() {
            self.arriving
                .extend(target.difference(&self.owned).cloned());
            self.round += u64::from(target.len() > self.owned.len());
            self.owned = target;
        }
    }
}

fn count_uncommitted(inbox: &Inbox, among: impl Fn(&Slot) -> bool) -> usize {
    inbox
        .slots
        .iter()
        .filter(|slot| among(slot) && has_uncommitted(slot))
        .count()
}
