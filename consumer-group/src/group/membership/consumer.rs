//! The consumer group protocol (KIP-848), in which heartbeats carry everything.
//!
//! The member reports a partition as owned from when it is assigned until it has been revoked. The
//! coordinator gives a partition that a heartbeat leaves out to another member at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::Error;
use steady_kafka_client::internal::{Annotate, SharedName, View};
use steady_kafka_protocol::messages::consumer_group_heartbeat::TopicPartitions;
use steady_kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use steady_kafka_protocol::{ErrorCode, TopicId};
use tokio::time::Instant;

use super::config::DEFAULT_SESSION_TIMEOUT;
use super::state::{fenced, millis};
use super::{
    GroupContext, Intent, MemberConfig, MemberReply, MemberRequest, MemberState, MissingMetadata,
};
use crate::TopicPartition;
use crate::group::error::GroupError;
use crate::group::subscription::Topics;
use crate::support::Alarm;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
const STATIC_LEAVE_EPOCH: i32 = -2;
/// After a change, heartbeats begin this far apart and double up to the broker's interval, since
/// an assignment often comes in several steps.
const FIRST_INTERVAL: Duration = Duration::from_millis(20);

/// A heartbeat that went unanswered may arrive at any later time, and its lost reply may be the only
/// one with a new assignment. From then on, a full heartbeat follows this many partial ones, because
/// the coordinator answers a full heartbeat with the assignment.
const MAX_PARTIAL_HEARTBEATS: u32 = 5;

/// Equal assignments share their allocation, so that comparing them costs nothing.
type Assignment = Arc<BTreeMap<TopicId, Vec<i32>>>;

pub(super) struct ConsumerProtocol {
    config: MemberConfig,
    member_id: String,
    epoch: i32,
    is_member: bool,
    /// The partitions that the coordinator wants this member to own.
    assigned: Assignment,
    /// The part of `assigned` whose topics have names, which the reconciler works towards.
    target: Assignment,
    /// Whether `target` has been derived from the present `assigned` and view.
    is_resolved: bool,
    /// Whether the reconciler must be given `target` even if that has not changed.
    repeats_target: bool,
    /// The last target that the reconciler has reached.
    owned: Assignment,
    /// The subscription and the owned partitions that the coordinator has been told of.
    reported: Option<(Topics, Assignment)>,
    /// The heartbeats since the last full one. They are counted only after one has gone unanswered.
    partial_heartbeats: Option<u32>,
    next_heartbeat: Option<Instant>,
    interval: Duration,
}

impl ConsumerProtocol {
    pub(super) fn new(config: MemberConfig) -> Self {
        let mut rng = fastrand::Rng::with_seed(config.seed);
        Self {
            member_id: std::iter::repeat_with(|| rng.alphanumeric())
                .take(22)
                .collect(),
            config,
            epoch: JOIN_EPOCH,
            is_member: false,
            assigned: Assignment::default(),
            target: Assignment::default(),
            is_resolved: true,
            repeats_target: false,
            owned: Assignment::default(),
            reported: None,
            partial_heartbeats: None,
            next_heartbeat: None,
            interval: FIRST_INTERVAL,
        }
    }

    pub(super) fn has_left(&self) -> bool {
        !self.is_member
    }

    pub(super) fn handle_view(&mut self) {
        self.is_resolved = false;
    }

    pub(super) fn handle_subscription(&mut self) {
        (self.is_resolved, self.repeats_target) = (false, self.is_member);
    }

    pub(super) fn rejoin(&mut self) {
        self.epoch = JOIN_EPOCH;
        (self.assigned, self.target, self.owned) = Default::default();
        self.handle_interruption();
    }

    /// It is not known what the coordinator heard, so the next heartbeat is a full one.
    pub(super) fn handle_interruption(&mut self) {
        (self.reported, self.partial_heartbeats, self.next_heartbeat) = (None, Some(0), None);
    }

    pub(super) fn poll_heartbeat(
        &mut self,
        member: &mut MemberState,
        context: &GroupContext<'_>,
        alarm: &mut Alarm,
    ) -> Option<MemberRequest> {
        if context.intent == Intent::Stay {
            if context.defers_join && !self.is_member {
                return None;
            }
            self.reconcile(member, context, alarm.now);
        } else if context.is_reconciled {
            let keeps_place =
                self.config.settings.instance_id.is_some() && context.intent == Intent::Close;
            let epoch = if keeps_place {
                STATIC_LEAVE_EPOCH
            } else {
                LEAVE_EPOCH
            };
            self.rejoin();
            member.leave();
            return std::mem::take(&mut self.is_member)
                .then(|| MemberRequest::ConsumerHeartbeat(self.partial_heartbeat(epoch)));
        }
        let is_reported = self
            .reported
            .as_ref()
            .is_some_and(|(t, owned)| t == context.topics && *owned == self.owned);
        if !alarm.reached(member.retry_at()) || (is_reported && !alarm.reached(self.next_heartbeat))
        {
            return None;
        }
        let mut request = self.partial_heartbeat(self.epoch);
        let is_full = !is_reported || self.partial_heartbeats >= Some(MAX_PARTIAL_HEARTBEATS);
        self.partial_heartbeats = self
            .partial_heartbeats
            .map(|count| if is_full { 0 } else { count + 1 });
        if is_full {
            request.rack_id = self.config.rack.clone();
            request.server_assignor = self.config.settings.remote_assignor.clone();
            request.rebalance_timeout_ms = millis(self.config.settings.max_poll_interval);
            request.subscribed_topic_names =
                Some(context.topics.iter().map(|t| t.to_string()).collect());
            request.topic_partitions = Some(self.claimed());
            self.reported = Some((context.topics.clone(), self.owned.clone()));
        }
        if !is_reported {
            self.interval = FIRST_INTERVAL;
        }
        self.is_member = true;
        Some(MemberRequest::ConsumerHeartbeat(request))
    }

    fn partial_heartbeat(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest {
            group_id: self.config.group.to_string(),
            member_id: self.member_id.clone(),
            member_epoch,
            instance_id: self.config.settings.instance_id.clone(),
            ..Default::default()
        }
    }

    /// The partitions that the member owns, and those that it may start before the next reply.
    fn claimed(&self) -> Vec<TopicPartitions> {
        let mut claimed = BTreeMap::<TopicId, BTreeSet<i32>>::new();
        for (&id, partitions) in [&*self.owned, &*self.target, &*self.assigned]
            .into_iter()
            .flatten()
        {
            claimed.entry(id).or_default().extend(partitions);
        }
        let topic = |(topic_id, partitions)| TopicPartitions {
            topic_id,
            partitions: Vec::from_iter(partitions),
        };
        claimed.into_iter().map(topic).collect()
    }

    fn reconcile(&mut self, member: &mut MemberState, context: &GroupContext<'_>, now: Instant) {
        if context.is_reconciled && member.new_target.is_none() {
            self.owned = self.target.clone();
        }
        let repeats = std::mem::take(&mut self.repeats_target);
        let was_resolved = std::mem::replace(&mut self.is_resolved, true);
        if !was_resolved && (repeats || self.target != self.assigned) {
            let (target, partitions) = self.resolve(context.view);
            if repeats || target != self.target {
                (self.target, member.new_target) = (target, Some(partitions));
            }
        }
        let lacks_names = self.target != self.assigned;
        member.missing_metadata = match lacks_names {
            true => MissingMetadata::TopicId,
            false => MissingMetadata::None,
        };
        if lacks_names || self.epoch == JOIN_EPOCH {
            member.begin_rebalance(now);
        } else if member.error().is_none() {
            // Ending a rebalance resets the back-off, so it waits until a heartbeat is accepted.
            member.end_rebalance();
        }
    }

    /// The part of the assignment whose topics the view can name, by id and by name.
    fn resolve(&self, view: &View) -> (Assignment, BTreeSet<TopicPartition>) {
        let (mut by_id, mut by_name) = (BTreeMap::new(), Vec::new());
        for topic in view.topics.values() {
            if let Some(partitions) = self.assigned.get(&topic.id) {
                by_id.insert(topic.id, partitions.clone());
                let named = |&index| TopicPartition::shared(topic.name.clone(), index);
                by_name.extend(partitions.iter().map(named));
            }
        }
        // A set that is built at once has full nodes, and takes half the memory.
        let by_name = BTreeSet::from_iter(by_name);
        match by_id.len() == self.assigned.len() {
            true => (self.assigned.clone(), by_name),
            false => (Arc::new(by_id), by_name),
        }
    }

    pub(super) fn handle_reply(
        &mut self,
        member: &mut MemberState,
        reply: MemberReply,
        now: Instant,
    ) -> Result<(), GroupError> {
        let MemberReply::ConsumerHeartbeat(reply) = reply else {
            return Ok(());
        };
        if !self.is_member {
            return Ok(());
        }
        if reply.error_code.is_ok() {
            self.accept(member, reply, now);
            return Ok(());
        }
        self.handle_interruption();
        GroupError::check_coordinator(reply.error_code)?;
        let error = Error::from_broker(reply.error_code, reply.error_message.as_deref());
        match reply.error_code {
            ErrorCode::FENCED_MEMBER_EPOCH | ErrorCode::UNKNOWN_MEMBER_ID => {
                self.rejoin();
                member.lose(now);
                member.back_off(now);
            }
            ErrorCode::FENCED_INSTANCE_ID => return Err(fenced(error)),
            ErrorCode::INVALID_REQUEST | ErrorCode::INVALID_GROUP_ID => {
                return Err(GroupError::Fatal(error));
            }
            ErrorCode::UNSUPPORTED_ASSIGNOR => {
                let name = self.config.settings.remote_assignor.as_deref();
                return Err(GroupError::Fatal(error.advice(format_args!(
                    "Set group.remote.assignor to one of the brokers' group.consumer.assignors, \
                     by default uniform or range, and not to {:?}",
                    name.unwrap_or_default()
                ))));
            }
            code if is_protocol_unavailable(code) => {
                let advice = "Leave group.protocol and group.remote.assignor unset";
                return Err(GroupError::Fatal(error.advice(advice)));
            }
            _ => member.fail(error, now),
        }
        Ok(())
    }

    fn accept(
        &mut self,
        member: &mut MemberState,
        reply: ConsumerGroupHeartbeatResponse,
        now: Instant,
    ) {
        if let Some(member_id) = reply.member_id.filter(|id| !id.is_empty()) {
            self.member_id = member_id;
        }
        self.epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let mut assigned = BTreeMap::new();
            for mut topic in assignment.topic_partitions {
                topic.partitions.sort_unstable();
                assigned.insert(topic.topic_id, topic.partitions);
            }
            assigned.retain(|_, partitions| !partitions.is_empty());
            if assigned != *self.assigned {
                // The coordinator waits to hear of a revocation even if the partition was never started.
                (self.reported, self.is_resolved) = (None, false);
                self.assigned = if assigned == *self.target {
                    self.target.clone()
                } else {
                    Arc::new(assigned)
                };
            }
        }
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.max(100) as u64);
        self.next_heartbeat = Some(now + self.interval.min(interval));
        self.interval = (self.interval * 2).min(interval);
        // No reply has the session timeout. By default it is nine intervals.
        member.timeouts.session = (interval * 9)
            .min(DEFAULT_SESSION_TIMEOUT)
            .max(interval * 2)
            .max(Duration::from_secs(6));
        member.accept(now);
        member.identity = Some(self.config.identity(&self.member_id, self.epoch));
    }
}

/// Whether the protocol is switched off, or the group is a classic one that cannot be converted.
pub(super) fn is_protocol_unavailable(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::UNSUPPORTED_VERSION | ErrorCode::GROUP_ID_NOT_FOUND
    )
}
