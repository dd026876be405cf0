//! One member of a group that the coordinator assigns for, and its way to its target.
//!
//! It keeps its epoch until it has given up all that is not in its target, and gets a partition only
//! once nobody else holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use steady_kafka_protocol::{ErrorCode, TopicId};
use tokio::time::Instant;

/// Kafka's default for `group.consumer.session.timeout.ms`.
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);

pub(crate) const JOINING: i32 = 0;
pub(crate) const LEAVING: i32 = -1;
/// A static member has gone, and its place is kept for the rest of its session.
pub(crate) const AWAY: i32 = -2;

pub(crate) type Partitions = BTreeSet<(TopicId, i32)>;
/// Partitions, each with the epoch in which the member got it.
type Held = BTreeMap<(TopicId, i32), i32>;

pub(crate) struct ConsumerMember {
    pub(crate) id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) rack_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) epoch: i32,
    pub(crate) topics: BTreeSet<String>,
    pub(crate) target: Partitions,
    pub(super) assignor: Option<String>,
    pub(super) rebalance_timeout: Duration,
    pub(super) heard_at: Instant,
    previous_epoch: i32,
    assigned: Held,
    revoking: Held,
    /// When it was told to give up `revoking`.
    told_at: Instant,
}

impl ConsumerMember {
    pub(super) fn new(now: Instant, id: String) -> Self {
        Self {
            id,
            instance_id: None,
            rack_id: None,
            client_id: String::new(),
            epoch: JOINING,
            topics: BTreeSet::new(),
            target: Partitions::new(),
            assignor: None,
            rebalance_timeout: Duration::ZERO,
            heard_at: now,
            previous_epoch: -1,
            assigned: Held::new(),
            revoking: Held::new(),
            told_at: now,
        }
    }

    /// What it has been told to own.
    pub(super) fn assignment(&self) -> Partitions {
        self.assigned.keys().copied().collect()
    }

    /// That, and what it has yet to give up. No other member may be given these.
    pub(crate) fn held(&self) -> impl Iterator<Item = (TopicId, i32)> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub(super) fn is_reconciled(&self, epoch: i32) -> bool {
        self.epoch == epoch && self.revoking.is_empty() && self.assigned.len() == self.target.len()
    }

    /// When it is expelled, for silence or for holding on to what it must give up.
    pub(super) fn expiry(&self) -> Instant {
        let silent = self.heard_at + SESSION_TIMEOUT;
        match self.revoking.is_empty() {
            true => silent,
            false => silent.min(self.told_at + self.rebalance_timeout),
        }
    }

    /// A new coordinator starts both timeouts afresh.
    pub(super) fn restart_timeouts(&mut self, now: Instant) {
        (self.heard_at, self.told_at) = (now, now);
    }

    /// The epoch before is good too, since a reply can be lost, if it claims nothing that is not its own.
    pub(super) fn check_epoch(
        &self,
        epoch: i32,
        owned: Option<&Partitions>,
    ) -> Result<(), ErrorCode> {
        let modest = owned.is_some_and(|owned| owned.iter().all(|p| self.assigned.contains_key(p)));
        let missed_a_reply = epoch < self.epoch && epoch == self.previous_epoch && modest;
        match epoch == JOINING || epoch == self.epoch || missed_a_reply {
            true => Ok(()),
            false => Err(ErrorCode::FENCED_MEMBER_EPOCH),
        }
    }

    /// An older epoch will do for partitions that it has held ever since (KIP-1251).
    pub(super) fn may_commit(
        &self,
        epoch: i32,
        mut partitions: impl Iterator<Item = (TopicId, i32)>,
    ) -> bool {
        let held_since = |partition| {
            let since = self.assigned.get(&partition);
            since
                .or(self.revoking.get(&partition))
                .is_some_and(|&since| since <= epoch)
        };
        epoch == self.epoch || (epoch < self.epoch && partitions.all(held_since))
    }

    /// Takes one step towards its target. `owned` is what it says it has, if it says so, and `taken`
    /// what the others hold.
    pub(super) fn reconcile(
        &mut self,
        now: Instant,
        group_epoch: i32,
        owned: Option<&Partitions>,
        taken: &Partitions,
    ) {
        let still_owns = |some: &Held| {
            !some.is_empty() && owned.is_none_or(|owned| some.keys().any(|p| owned.contains(p)))
        };
        if still_owns(&self.revoking) {
            return;
        }
        let (kept, surplus) = std::mem::take(&mut self.assigned)
            .into_iter()
            .partition(|(partition, _)| self.target.contains(partition));
        (self.assigned, self.revoking) = (kept, surplus);
        self.previous_epoch = self.epoch;
        if still_owns(&self.revoking) {
            self.told_at = now;
            return;
        }
        self.revoking.clear();
        self.epoch = group_epoch;
        for &partition in self.target.difference(taken) {
            self.assigned.entry(partition).or_insert(group_epoch);
        }
    }

    pub(super) fn go_away(&mut self) {
        self.epoch = AWAY;
        self.revoking.clear();
        self.assigned.values_mut().for_each(|since| *since = 0);
    }

    /// A static member returns under a new id, to the partitions that were kept for it.
    pub(super) fn come_back(&mut self, id: String) {
        (self.id, self.epoch, self.previous_epoch) = (id, JOINING, JOINING);
    }
}
