//! The coordinator's side of a share group.
//!
//! Partitions are shared, so nothing waits for a revocation: each member takes up its target at its
//! next heartbeat.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::ShareGroupHeartbeatRequest;
use tokio::time::Instant;

use super::PartitionId;
use crate::model::Topic;
use crate::model::group::{JOINING, LEAVING, Orders, Partitions};

#[derive(Default)]
pub(crate) struct ShareMembership {
    pub(crate) epoch: i32,
    /// In the order of joining.
    pub(crate) members: Vec<ShareMember>,
    /// Without a coordinator, no timeout runs.
    orphaned: bool,
}

pub(crate) struct ShareMember {
    pub(crate) id: String,
    pub(crate) client_id: String,
    pub(crate) rack_id: Option<String>,
    pub(crate) epoch: i32,
    /// A member whose reply was lost still speaks in this epoch.
    previous_epoch: i32,
    pub(crate) topics: BTreeSet<String>,
    /// What it has been told.
    pub(crate) assignment: Partitions,
    target: Partitions,
    heard_at: Instant,
}

impl ShareMembership {
    pub(crate) fn state_name(&self) -> &'static str {
        match self.members.is_empty() {
            true => "Empty",
            false => "Stable",
        }
    }

    pub(crate) fn heartbeat(
        &mut self,
        now: Instant,
        topics: &BTreeMap<String, Topic>,
        client_id: &str,
        request: ShareGroupHeartbeatRequest,
    ) -> Result<Orders, ErrorCode> {
        let (id, epoch) = (request.member_id, request.member_epoch);
        if epoch == LEAVING {
            let assignment = None;
            return self.remove(&id).map(|()| Orders { epoch, assignment });
        } else if epoch == JOINING && self.seat(&id).is_err() {
            self.members.push(ShareMember::new(now, id.clone()));
        }
        let seat = self.seat(&id)?;
        let member = &mut self.members[seat];
        if ![JOINING, member.epoch, member.previous_epoch].contains(&epoch) {
            return Err(ErrorCode::FENCED_MEMBER_EPOCH);
        }
        member.heard_at = now;
        client_id.clone_into(&mut member.client_id);
        member.rack_id = request.rack_id.or(member.rack_id.take());
        let says_everything = request.subscribed_topic_names.is_some();
        if let Some(names) = request.subscribed_topic_names {
            member.topics = BTreeSet::from_iter(names);
        }

        let is_new = member.epoch == JOINING;
        if self.retarget(topics) || is_new {
            self.epoch += 1;
        }
        let member = &mut self.members[seat];
        if member.epoch != self.epoch {
            member.previous_epoch = std::mem::replace(&mut member.epoch, self.epoch);
        }
        let before = std::mem::replace(&mut member.assignment, member.target.clone());
        Ok(Orders {
            epoch: member.epoch,
            assignment: Some(member.target.clone()).filter(|now| says_everything || *now != before),
        })
    }

    /// Deals out the partitions among their subscribers, and says whether any target has changed.
    /// As with Kafka's `simple` assignor, a partition has no more members than it takes to give each
    /// member one.
    fn retarget(&mut self, topics: &BTreeMap<String, Topic>) -> bool {
        let mut by_subscribers = BTreeMap::<Vec<usize>, Vec<PartitionId>>::new();
        for (name, topic) in topics {
            let seats = (0..self.members.len()).filter(|&n| self.members[n].topics.contains(name));
            let seats = Vec::from_iter(seats);
            if !seats.is_empty() {
                let ids = (0..).take(topic.partitions.len()).map(|n| (topic.id, n));
                by_subscribers.entry(seats).or_default().extend(ids);
            }
        }
        let mut targets = vec![Partitions::new(); self.members.len()];
        for (seats, partitions) in by_subscribers {
            let sharing = seats.len().div_ceil(partitions.len());
            let shares = (partitions.iter()).flat_map(|&id| std::iter::repeat_n(id, sharing));
            for (&seat, id) in seats.iter().cycle().zip(shares) {
                targets[seat].insert(id);
            }
        }
        let mut has_changed = false;
        for (member, target) in self.members.iter_mut().zip(targets) {
            has_changed |= member.target != target;
            member.target = target;
        }
        has_changed
    }

    pub(crate) fn remove(&mut self, member_id: &str) -> Result<(), ErrorCode> {
        self.members.remove(self.seat(member_id)?);
        self.epoch += 1;
        Ok(())
    }

    pub(super) fn advance(&mut self, now: Instant, session_timeout: Duration) {
        let before = self.members.len();
        (self.members).retain(|member| self.orphaned || now < member.heard_at + session_timeout);
        self.epoch += (before - self.members.len()) as i32;
    }

    /// The coordinator has changed.
    pub(in crate::model) fn hand_over(&mut self, now: Instant, has_coordinator: bool) {
        self.orphaned = !has_coordinator;
        for member in &mut self.members {
            member.heard_at = now;
        }
    }

    fn seat(&self, member_id: &str) -> Result<usize, ErrorCode> {
        let seat = self.members.iter().position(|it| it.id == member_id);
        seat.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }
}

impl ShareMember {
    fn new(now: Instant, id: String) -> Self {
        Self {
            id,
            client_id: String::new(),
            rack_id: None,
            epoch: JOINING,
            previous_epoch: JOINING,
            topics: BTreeSet::new(),
            assignment: Partitions::new(),
            target: Partitions::new(),
            heard_at: now,
        }
    }
}
