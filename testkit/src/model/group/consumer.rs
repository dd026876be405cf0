//! The coordinator's side of the consumer group protocol (KIP-848).
//!
//! Any change of members, subscriptions or topics starts a group epoch. The next heartbeat works out
//! a target for all, and each member moves towards its own as it is heard from.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use steady_kafka_protocol::{ErrorCode, TopicId};
use tokio::time::Instant;

use super::Identity;
use super::assignor::{self, ASSIGNORS, Topics};
use super::consumer_member::{AWAY, ConsumerMember, JOINING, LEAVING, Partitions};
use crate::model::Topic;

/// A group is born in this epoch, with an empty assignment.
const FIRST_EPOCH: i32 = 1;

pub(crate) struct ConsumerGroup {
    pub(crate) epoch: i32,
    /// The epoch for which the members' targets were worked out.
    pub(crate) assignment_epoch: i32,
    /// In the order of joining.
    pub(crate) members: Vec<ConsumerMember>,
    topics: Topics,
    /// Without a coordinator, no timeout runs.
    orphaned: bool,
}

/// What a member is told.
pub(crate) struct Orders {
    pub(crate) epoch: i32,
    /// Left out if the member must know it already.
    pub(crate) assignment: Option<Partitions>,
}

impl Default for ConsumerGroup {
    fn default() -> Self {
        Self {
            epoch: FIRST_EPOCH,
            assignment_epoch: FIRST_EPOCH,
            members: Vec::new(),
            topics: Topics::new(),
            orphaned: false,
        }
    }
}

impl ConsumerGroup {
    pub(crate) fn is_stable(&self) -> bool {
        let reconciled = |member: &ConsumerMember| member.is_reconciled(self.epoch);
        !self.members.is_empty() && self.members.iter().all(reconciled)
    }

    pub(crate) fn state_name(&self) -> &'static str {
        match () {
            () if self.members.is_empty() => "Empty",
            () if self.epoch > self.assignment_epoch => "Assigning",
            () if self.is_stable() => "Stable",
            () => "Reconciling",
        }
    }

    /// The assignor that most members ask for.
    pub(crate) fn assignor(&self) -> &'static str {
        let votes = |name: &&str| {
            let asks = |member: &&ConsumerMember| member.assignor.as_deref() == Some(name);
            self.members.iter().filter(asks).count()
        };
        let favourite = ASSIGNORS.into_iter().rev().max_by_key(votes);
        favourite.unwrap_or(ASSIGNORS[0])
    }

    pub(crate) fn heartbeat(
        &mut self,
        now: Instant,
        topics: &BTreeMap<String, Topic>,
        client_id: &str,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<Orders, ErrorCode> {
        let epoch = request.member_epoch;
        let seat = match epoch {
            JOINING => self.admit(now, &request)?,
            _ => self.seat(&request.member_id, request.instance_id.as_deref())?,
        };
        match epoch {
            LEAVING => self.remove(seat),
            AWAY => self.members[seat].go_away(),
            _ => return self.hear(now, seat, topics, client_id, request),
        }
        Ok(Orders {
            epoch,
            assignment: None,
        })
    }

    fn hear(
        &mut self,
        now: Instant,
        seat: usize,
        topics: &BTreeMap<String, Topic>,
        client_id: &str,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<Orders, ErrorCode> {
        let owned: Option<Partitions> = request.topic_partitions.as_ref().map(|topics| {
            let each = topics.iter().flat_map(|topic| {
                let indexes = topic.partitions.iter();
                indexes.map(|&index| (topic.topic_id, index))
            });
            each.collect()
        });
        let member = &mut self.members[seat];
        member.check_epoch(request.member_epoch, owned.as_ref())?;
        let says_everything = request.member_epoch == JOINING
            || (request.rebalance_timeout_ms != -1
                && request.subscribed_topic_names.is_some()
                && owned.is_some());

        member.heard_at = now;
        client_id.clone_into(&mut member.client_id);
        member.instance_id = request.instance_id.or(member.instance_id.take());
        member.rack_id = request.rack_id.or(member.rack_id.take());
        member.assignor = request.server_assignor.or(member.assignor.take());
        if let Ok(millis) = request.rebalance_timeout_ms.try_into() {
            member.rebalance_timeout = Duration::from_millis(millis);
        }
        let names = request.subscribed_topic_names.map(FromIterator::from_iter);
        let resubscribed = names
            .filter(|names| *names != member.topics)
            .map(|names| member.topics = names)
            .is_some();
        let before = member.assignment();

        self.retarget(topics, resubscribed);
        if !self.members[seat].is_reconciled(self.epoch) {
            let others = self.members.iter().enumerate().filter(|(n, _)| *n != seat);
            let taken = others.flat_map(|(_, other)| other.held()).collect();
            self.members[seat].reconcile(now, self.epoch, owned.as_ref(), &taken);
        }
        let member = &self.members[seat];
        Ok(Orders {
            epoch: member.epoch,
            assignment: Some(member.assignment()).filter(|now| says_everything || *now != before),
        })
    }

    /// Brings the epoch and the targets up to date with the subscriptions and the cluster's topics.
    fn retarget(&mut self, all: &BTreeMap<String, Topic>, resubscribed: bool) {
        let names = self.members.iter().flat_map(|member| &member.topics);
        let topics: Topics = names
            .filter_map(|name| all.get_key_value(name))
            .map(|(name, topic)| (name.clone(), (topic.id, topic.partitions.len() as i32)))
            .collect();
        if resubscribed || topics != self.topics {
            self.topics = topics;
            self.epoch += 1;
        }
        if self.assignment_epoch < self.epoch {
            self.assignment_epoch = self.epoch;
            assignor::assign(self.assignor(), &self.topics, &mut self.members);
        }
    }

    fn admit(
        &mut self,
        now: Instant,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<usize, ErrorCode> {
        let id = &request.member_id;
        if let Some(seat) = self.seat_of_instance(request.instance_id.as_deref()) {
            let holder = &mut self.members[seat];
            // Even its own holder cannot join again before it has left or expired.
            if holder.epoch != AWAY {
                return Err(ErrorCode::UNRELEASED_INSTANCE_ID);
            }
            holder.come_back(id.clone());
            return Ok(seat);
        }
        Ok(self.seat(id, None).unwrap_or_else(|_| {
            self.members.push(ConsumerMember::new(now, id.clone()));
            self.members.len() - 1
        }))
    }

    /// Somebody who is no member may commit while there are none.
    pub(super) fn check_commit(
        &self,
        from: Identity<'_>,
        partitions: &[(TopicId, i32)],
    ) -> Result<(), ErrorCode> {
        if from.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = &self.members[self.seat(from.member_id, None)?];
        match member.may_commit(from.generation, partitions.iter().copied()) {
            true => Ok(()),
            false => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }

    /// A member that names itself in asking for offsets must know its epoch.
    pub(crate) fn check_reader(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        match self.members[self.seat(member_id, None)?].epoch == epoch {
            true => Ok(()),
            false => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }

    /// Removes a member at an operator's wish. A static one can be named by its instance id alone.
    pub(super) fn expel(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), ErrorCode> {
        let seat = match self.seat_of_instance(instance_id) {
            Some(seat) if member_id.is_empty() => seat,
            _ => self.seat(member_id, instance_id)?,
        };
        self.remove(seat);
        Ok(())
    }

    pub(super) fn advance(&mut self, now: Instant) {
        let expired = |member: &ConsumerMember| member.expiry() <= now;
        while let Some(seat) = self.members.iter().position(expired)
            && !self.orphaned
        {
            self.remove(seat);
        }
    }

    pub(super) fn hand_over(&mut self, now: Instant, has_coordinator: bool) {
        self.orphaned = !has_coordinator;
        for member in &mut self.members {
            member.restart_timeouts(now);
        }
    }

    fn remove(&mut self, seat: usize) {
        self.members.remove(seat);
        let members = &self.members;
        self.topics
            .retain(|name, _| members.iter().any(|member| member.topics.contains(name)));
        self.epoch += 1;
        if self.members.is_empty() {
            self.assignment_epoch = self.epoch;
        }
    }

    fn seat(&self, member_id: &str, instance_id: Option<&str>) -> Result<usize, ErrorCode> {
        let seat = match instance_id {
            Some(_) => self.seat_of_instance(instance_id),
            None => self
                .members
                .iter()
                .position(|member| member.id == member_id),
        };
        match seat {
            Some(seat) if self.members[seat].id == member_id => Ok(seat),
            Some(_) => Err(ErrorCode::FENCED_INSTANCE_ID),
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    fn seat_of_instance(&self, instance_id: Option<&str>) -> Option<usize> {
        instance_id?;
        self.members
            .iter()
            .position(|member| member.instance_id.as_deref() == instance_id)
    }
}
