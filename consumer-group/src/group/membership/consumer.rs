//! The consumer group protocol (KIP-848), in which heartbeats carry everything.
//!
//! The member reports a partition as its own from when it is assigned until it has been given up.
//! The coordinator takes one that a heartbeat leaves out as free to move at once, with no handover.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, SharedName, View};
use steady_kafka_protocol::messages::consumer_group_heartbeat::TopicPartitions;
use steady_kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use steady_kafka_protocol::{ErrorCode, TopicId};
use tokio::time::Instant;

use super::standing::{DEFAULT_SESSION, fenced, millis};
use super::{Call, Failure, Identity, Intent, Profile, Reply, Situation, Standing, refusal};
use crate::TopicPartition;
use crate::support::Alarm;

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
const LEAVE_KEEPING_PLACE: i32 = -2;
/// After a change, heartbeats begin this far apart and double up to the broker's interval, since
/// an assignment often comes in several steps.
const FIRST_INTERVAL: Duration = Duration::from_millis(20);

/// A heartbeat that went unanswered may arrive at any later time, and its lost reply may be the only
/// one with a new assignment. From then on, one heartbeat after this many says everything, which has
/// the coordinator repeat the assignment.
const MOST_TERSE: u32 = 5;

type Assignment = BTreeMap<TopicId, Vec<i32>>;

pub(super) struct Consumer {
    profile: Profile,
    member_id: String,
    epoch: i32,
    is_in: bool,
    /// What the coordinator wants this member to hold.
    assigned: Assignment,
    /// The part of it whose topics have names, which the handover works towards.
    pursued: Assignment,
    /// What the last finished handover left it with.
    held: Assignment,
    /// What the coordinator has been told: the subscription, and the partitions held.
    told: Option<(BTreeSet<Arc<str>>, Assignment)>,
    /// Heartbeats since the last that said everything, once one has been interrupted.
    terse: Option<u32>,
    next_heartbeat: Option<Instant>,
    interval: Duration,
}

impl Consumer {
    pub(super) fn new(profile: Profile) -> Self {
        let mut rng = fastrand::Rng::with_seed(profile.seed);
        Self {
            member_id: std::iter::repeat_with(|| rng.alphanumeric())
                .take(22)
                .collect(),
            profile,
            epoch: JOIN,
            is_in: false,
            assigned: Assignment::new(),
            pursued: Assignment::new(),
            held: Assignment::new(),
            told: None,
            terse: None,
            next_heartbeat: None,
            interval: FIRST_INTERVAL,
        }
    }

    pub(super) fn has_left(&self) -> bool {
        !self.is_in
    }

    pub(super) fn rejoin(&mut self) {
        self.epoch = JOIN;
        (self.assigned, self.pursued, self.held) = Default::default();
        self.handle_interruption();
    }

    /// It is not known what the coordinator heard, so the next heartbeat says everything.
    pub(super) fn handle_interruption(&mut self) {
        (self.told, self.terse, self.next_heartbeat) = (None, Some(0), None);
    }

    pub(super) fn poll(
        &mut self,
        standing: &mut Standing,
        situation: &Situation<'_>,
        alarm: &mut Alarm,
    ) -> Option<Call> {
        let mut request = ConsumerGroupHeartbeatRequest {
            group_id: self.profile.group.to_string(),
            member_id: self.member_id.clone(),
            member_epoch: self.epoch,
            instance_id: self.profile.settings.instance_id.clone(),
            ..Default::default()
        };
        if situation.intent == Intent::Stay {
            self.reconcile(standing, situation, alarm.now);
        } else if situation.is_settled {
            let keeps_place = request.instance_id.is_some() && situation.intent == Intent::Close;
            request.member_epoch = if keeps_place {
                LEAVE_KEEPING_PLACE
            } else {
                LEAVE
            };
            self.rejoin();
            standing.leave();
            return std::mem::take(&mut self.is_in).then_some(Call::Reconcile(request));
        }
        let is_told = self
            .told
            .as_ref()
            .is_some_and(|(t, held)| t == situation.topics && *held == self.held);
        if !alarm.reached(standing.not_before) || (is_told && !alarm.reached(self.next_heartbeat)) {
            return None;
        }
        let is_full = !is_told || self.terse >= Some(MOST_TERSE);
        self.terse = self.terse.map(|count| if is_full { 0 } else { count + 1 });
        if is_full {
            request.rack_id = self.profile.rack.clone();
            request.rebalance_timeout_ms = millis(self.profile.settings.max_poll_interval);
            request.subscribed_topic_names =
                Some(situation.topics.iter().map(|t| t.to_string()).collect());
            request.topic_partitions = Some(self.claimed());
            self.told = Some((situation.topics.clone(), self.held.clone()));
        }
        if !is_told {
            self.interval = FIRST_INTERVAL;
        }
        self.is_in = true;
        Some(Call::Reconcile(request))
    }

    /// What it holds, and what it may take up before the next reply.
    fn claimed(&self) -> Vec<TopicPartitions> {
        let mut claimed = BTreeMap::<TopicId, BTreeSet<i32>>::new();
        for (&id, partitions) in [&self.held, &self.pursued, &self.assigned]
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

    fn reconcile(&mut self, standing: &mut Standing, situation: &Situation<'_>, now: Instant) {
        if situation.is_settled && standing.new_target.is_none() && self.held != self.pursued {
            self.held = self.pursued.clone();
        }
        if self.pursued != self.assigned {
            let (pursued, target) = self.resolve(situation.view);
            if pursued != self.pursued {
                (self.pursued, standing.new_target) = (pursued, Some(target));
            }
        }
        standing.wants_metadata = self.pursued != self.assigned;
        if standing.wants_metadata || self.epoch == JOIN {
            standing.unsettled_since.get_or_insert(now);
        } else if standing.trouble.is_none() {
            // Settling ends the back-off, which must go on growing while heartbeats are refused.
            standing.settle();
        }
    }

    /// The part of the assignment whose topics the view can name, by id and by name.
    fn resolve(&self, view: &View) -> (Assignment, BTreeSet<TopicPartition>) {
        let (mut by_id, mut by_name) = (Assignment::new(), BTreeSet::new());
        for topic in view.topics.values() {
            if let Some(partitions) = self.assigned.get(&topic.id) {
                by_id.insert(topic.id, partitions.clone());
                by_name.extend(
                    partitions
                        .iter()
                        .map(|&p| TopicPartition::shared(topic.name.clone(), p)),
                );
            }
        }
        (by_id, by_name)
    }

    pub(super) fn handle(
        &mut self,
        standing: &mut Standing,
        reply: Reply,
        now: Instant,
    ) -> Result<(), Failure> {
        let Reply::Reconciled(reply) = reply else {
            return Ok(());
        };
        if !self.is_in {
            return Ok(());
        }
        if reply.error_code.is_ok() {
            self.accept(standing, reply, now);
            return Ok(());
        }
        self.handle_interruption();
        Failure::check_coordinator(reply.error_code)?;
        let error = refusal(reply.error_code, reply.error_message.as_deref());
        match reply.error_code {
            ErrorCode::FENCED_MEMBER_EPOCH | ErrorCode::UNKNOWN_MEMBER_ID => {
                self.rejoin();
                standing.lose(now);
                standing.back_off(now);
            }
            ErrorCode::FENCED_INSTANCE_ID => return Err(fenced(error)),
            ErrorCode::INVALID_REQUEST | ErrorCode::INVALID_GROUP_ID => {
                return Err(Failure::Fatal(error));
            }
            code if is_refused_outright(code) => {
                return Err(Failure::Fatal(
                    error.advice("Leave group.protocol unset, or set it to classic"),
                ));
            }
            _ => standing.refuse(error, now),
        }
        Ok(())
    }

    fn accept(
        &mut self,
        standing: &mut Standing,
        reply: ConsumerGroupHeartbeatResponse,
        now: Instant,
    ) {
        if let Some(member_id) = reply.member_id.filter(|id| !id.is_empty()) {
            self.member_id = member_id;
        }
        self.epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let topics = assignment
                .topic_partitions
                .into_iter()
                .filter(|t| !t.partitions.is_empty());
            let mut assigned: Assignment = topics
                .map(|topic| (topic.topic_id, topic.partitions))
                .collect();
            assigned
                .values_mut()
                .for_each(|partitions| partitions.sort_unstable());
            // The coordinator waits to hear of a revocation even if it was never taken up.
            self.told.take_if(|_| assigned != self.assigned);
            self.assigned = assigned;
        }
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.max(100) as u64);
        self.next_heartbeat = Some(now + self.interval.min(interval));
        self.interval = (self.interval * 2).min(interval);
        // The broker keeps its session timeout to itself. By default it is nine intervals.
        standing.session_timeout = (interval * 9)
            .min(DEFAULT_SESSION)
            .max(interval * 2)
            .max(Duration::from_secs(6));
        standing.accept(now);
        standing.identity = Some(Identity {
            member_id: self.member_id.clone(),
            instance_id: self.profile.settings.instance_id.clone(),
            generation: self.epoch,
        });
    }
}

/// Whether the protocol is switched off, or the group is a classic one that cannot be converted.
pub(super) fn is_refused_outright(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::UNSUPPORTED_VERSION | ErrorCode::GROUP_ID_NOT_FOUND
    )
}
