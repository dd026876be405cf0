//! The classic group protocol: join, assign if leader, sync, and heartbeat.
//!
//! A member joins only once it has given up what the group's assignor requires: everything under
//! an eager one, and under a cooperative one what the last assignment took away. It keeps the rest
//! only if the `probe` shows that the group will not turn eager.

mod probe;
mod replies;
mod returning;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, View, broker_error};
use steady_kafka_client::{Error, ErrorKind};
use steady_kafka_protocol::messages::{
    DescribeGroupsRequest, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
    describe_groups, leave_group, sync_group,
};
use steady_kafka_protocol::{EncodeError, ErrorCode};
use tokio::time::Instant;

use super::standing::{DEFAULT_SESSION, millis};
use super::{Call, Failure, Intent, Profile, Situation, Standing};
use crate::TopicPartition;
use crate::group::assignor::{self, Members, Offer};
use crate::settings::Assignor;
use crate::support::Alarm;

const PROTOCOL_TYPE: &str = "consumer";
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(3);
/// A broker does not say which session timeouts it allows. 0.9 stops at 30 s.
const OTHER_SESSION_SECONDS: [u64; 8] = [30, 20, 15, 10, 6, 60, 120, 300];
/// The first LeaveGroup that takes a list of members.
const FIRST_BATCHED_LEAVE: i16 = 3;

enum State {
    /// Not known to the coordinator.
    Out,
    /// A member that must join again.
    Rejoining,
    /// It has asked the coordinator something that it must know before it joins.
    Asking,
    /// A static member that has been told of the group which it returns to.
    Returning(describe_groups::Group),
    /// It has its answer, and may join.
    Cleared,
    Joining,
    /// The leader, which needs the metadata of everybody's topics.
    Assigning(Members),
    Syncing(Vec<sync_group::MemberAssignment>),
    Stable,
}

pub(super) struct Classic {
    profile: Profile,
    state: State,
    member_id: String,
    generation: i32,
    refused_sessions: usize,
    /// The assignor that the group chose last.
    assignor: Option<Assignor>,
    /// The name that the group chose it by.
    protocol_name: Option<String>,
    /// The last assignment, and the last generation in which that held.
    assigned: (BTreeSet<TopicPartition>, i32),
    /// The partitions that it kept while it last joined.
    claimed: BTreeSet<TopicPartition>,
    subscribed: BTreeSet<Arc<str>>,
    /// The partition counts that the assignment was made from, if this member may be the leader.
    counts: BTreeMap<Arc<str>, usize>,
    next_heartbeat: Option<Instant>,
    /// A heartbeat that overlaps a join shows that the coordinator lives, and nothing more.
    is_heartbeat_binding: bool,
}

impl Classic {
    pub(super) fn new(profile: Profile) -> Self {
        Self {
            profile,
            state: State::Out,
            member_id: String::new(),
            generation: -1,
            refused_sessions: 0,
            assignor: None,
            protocol_name: None,
            assigned: (BTreeSet::new(), -1),
            claimed: BTreeSet::new(),
            subscribed: BTreeSet::new(),
            counts: BTreeMap::new(),
            next_heartbeat: None,
            is_heartbeat_binding: false,
        }
    }

    fn session_timeout(&self) -> Option<Duration> {
        match (self.profile.settings.session_timeout, self.refused_sessions) {
            (chosen, 0) => chosen.or(Some(DEFAULT_SESSION)),
            (Some(_), _) => None,
            (None, n) => OTHER_SESSION_SECONDS
                .get(n - 1)
                .map(|&s| Duration::from_secs(s)),
        }
    }

    fn heartbeat_interval(&self, standing: &Standing) -> Duration {
        let chosen = self
            .profile
            .settings
            .heartbeat_interval
            .unwrap_or(DEFAULT_HEARTBEAT);
        chosen
            .min(standing.session_timeout / 3)
            .min(standing.rebalance_timeout / 3)
    }

    fn is_cooperative(&self) -> bool {
        self.assignor.is_some_and(assignor::is_cooperative)
    }

    pub(super) fn has_left(&self) -> bool {
        matches!(self.state, State::Out)
    }

    pub(super) fn rejoin(&mut self) {
        self.state = State::Rejoining;
    }

    pub(super) fn handle_interruption(&mut self) {
        self.next_heartbeat = None;
        if !matches!(self.state, State::Out | State::Stable) {
            self.rejoin();
        }
    }

    fn begin_rebalance(&mut self, standing: &mut Standing, now: Instant) {
        self.rejoin();
        standing.unsettled_since.get_or_insert(now);
        if !self.is_cooperative() {
            standing.new_target = Some(BTreeSet::new());
        }
    }

    pub(super) fn poll_quick(
        &mut self,
        standing: &mut Standing,
        situation: &Situation<'_>,
        alarm: &mut Alarm,
    ) -> Option<Call> {
        if self.has_left() {
            return None;
        }
        if situation.intent != Intent::Stay && situation.is_settled {
            return self.leave(standing, situation);
        }
        if !alarm.reached(self.next_heartbeat) {
            return None;
        }
        self.next_heartbeat = Some(alarm.now + self.heartbeat_interval(standing));
        self.is_heartbeat_binding = standing.identity.is_some()
            && !matches!(
                self.state,
                State::Joining | State::Assigning(_) | State::Syncing(_)
            );
        Some(Call::Heartbeat(HeartbeatRequest {
            group_id: self.profile.group.to_string(),
            generation_id: self.generation,
            member_id: self.member_id.clone(),
            group_instance_id: self.profile.settings.instance_id.clone(),
        }))
    }

    fn leave(&mut self, standing: &mut Standing, situation: &Situation<'_>) -> Option<Call> {
        let is_static = self.profile.settings.instance_id.is_some();
        let member_id = std::mem::take(&mut self.member_id);
        self.state = State::Out;
        standing.leave();
        let keeps_place = is_static && situation.intent == Intent::Close;
        (!member_id.is_empty() && !keeps_place).then(|| self.removal(member_id, situation))
    }

    /// Has the coordinator forget a member id that stands for this member.
    fn removal(&self, member_id: String, situation: &Situation<'_>) -> Call {
        let group_instance_id = self.profile.settings.instance_id.clone();
        let mut request = LeaveGroupRequest {
            group_id: self.profile.group.to_string(),
            ..Default::default()
        };
        match situation.versions.highest::<LeaveGroupRequest>() {
            Ok(FIRST_BATCHED_LEAVE..) => {
                request.members = vec![leave_group::RequestMember {
                    member_id,
                    group_instance_id,
                    reason: None,
                }];
            }
            _ => request.member_id = member_id,
        }
        Call::Leave(request)
    }

    pub(super) fn poll_slow(
        &mut self,
        standing: &mut Standing,
        situation: &Situation<'_>,
        alarm: &mut Alarm,
    ) -> Result<Option<Call>, Failure> {
        Ok(match &mut self.state {
            State::Stable => {
                if self.is_outdated(standing, situation) {
                    self.begin_rebalance(standing, alarm.now);
                    standing.back_off(alarm.now);
                    alarm.reached(standing.not_before);
                }
                None
            }
            State::Out | State::Rejoining | State::Returning(_) | State::Cleared => {
                let may_join = situation.intent == Intent::Stay && situation.is_settled;
                match may_join && alarm.reached(standing.not_before) {
                    true => Some(self.approach(standing, situation, alarm.now)?),
                    false => None,
                }
            }
            State::Asking | State::Joining => None,
            State::Assigning(members) => Some(Call::Watch(members.topics())),
            State::Syncing(assignments) => Some(Call::Sync(SyncGroupRequest {
                group_id: self.profile.group.to_string(),
                generation_id: self.generation,
                member_id: self.member_id.clone(),
                group_instance_id: self.profile.settings.instance_id.clone(),
                protocol_type: Some(PROTOCOL_TYPE.into()),
                protocol_name: self.protocol_name.clone(),
                assignments: std::mem::take(assignments),
            })),
        })
    }

    /// The join, or what must come before it.
    fn approach(
        &mut self,
        standing: &mut Standing,
        situation: &Situation<'_>,
        now: Instant,
    ) -> Result<Call, Failure> {
        let request = self.join_request(standing, situation)?;
        standing.unsettled_since.get_or_insert(now);
        self.next_heartbeat
            .get_or_insert(now + self.heartbeat_interval(standing));
        let instance_id = self.profile.settings.instance_id.as_deref();
        let mut counts = BTreeMap::new();
        match (
            std::mem::replace(&mut self.state, State::Asking),
            instance_id,
        ) {
            (State::Cleared, _) => {}
            (State::Returning(group), Some(instance_id)) => {
                if let Some(before) =
                    returning::predecessor(&group, instance_id, situation.versions)
                {
                    if !returning::is_up_to_date(&group, before, situation) {
                        return Ok(self.removal(before.member_id.clone(), situation));
                    }
                    // Brokers before 3.2 do not tell a returning leader that it leads.
                    counts = partition_counts(situation.topics, situation.view);
                }
            }
            (_, Some(_)) if self.member_id.is_empty() => {
                return Ok(Call::Describe(DescribeGroupsRequest {
                    groups: vec![self.profile.group.to_string()],
                    ..Default::default()
                }));
            }
            _ if !situation.owned.is_empty() && probe::may_turn_eager(self.offered()) => {
                return Ok(Call::Probe(probe::request(request, situation.versions)));
            }
            _ => {}
        }
        self.claimed.clone_from(situation.owned);
        (self.state, self.subscribed) = (State::Joining, situation.topics.clone());
        (self.is_heartbeat_binding, self.counts) = (false, counts);
        Ok(Call::Join(request))
    }

    /// Whether the subscription, or a topic that the leader assigned from, has changed.
    fn is_outdated(&self, standing: &mut Standing, situation: &Situation<'_>) -> bool {
        standing.wants_metadata = self.counts.values().any(|&count| count == 0);
        let has_changed = |(name, &count): (&Arc<str>, &usize)| {
            situation
                .view
                .topic(name)
                .is_ok_and(|topic| topic.partitions.len() != count)
        };
        self.subscribed != *situation.topics || self.counts.iter().any(has_changed)
    }

    fn offered(&self) -> &[Assignor] {
        match &self.profile.settings.assignors[..] {
            [] => &assignor::DEFAULTS,
            chosen => chosen,
        }
    }

    fn join_request(
        &self,
        standing: &mut Standing,
        situation: &Situation<'_>,
    ) -> Result<JoinGroupRequest, Failure> {
        let settings = &self.profile.settings;
        standing.session_timeout = self.session_timeout().ok_or_else(|| {
            let advice = "Set session.timeout.ms between the broker's \
                          group.min.session.timeout.ms and group.max.session.timeout.ms";
            Failure::Fatal(broker_error(ErrorCode::INVALID_SESSION_TIMEOUT).advice(advice))
        })?;
        // Version 0 has no rebalance timeout, and the session timeout serves.
        standing.rebalance_timeout = match situation.versions.highest::<JoinGroupRequest>()? {
            0 => standing.session_timeout,
            _ => settings.max_poll_interval,
        };
        // A heartbeat may tell of a rebalance a whole interval after it began.
        standing.handover_time = standing.rebalance_timeout - self.heartbeat_interval(standing);
        let offer = Offer {
            topics: situation.topics,
            owned: situation.owned,
            previous: &self.assigned.0,
            generation: self.assigned.1,
            rack: self.profile.rack.as_deref(),
        };
        let offered = self.offered();
        let mut request = JoinGroupRequest {
            group_id: self.profile.group.to_string(),
            session_timeout_ms: millis(standing.session_timeout),
            rebalance_timeout_ms: millis(settings.max_poll_interval),
            member_id: self.member_id.clone(),
            group_instance_id: settings.instance_id.clone(),
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: assignor::protocols(offered, &offer).map_err(unwritable)?,
            reason: None,
        };
        request.protocols.extend(probe::declaration(offered));
        Ok(request)
    }
}

fn partition_counts(topics: &BTreeSet<Arc<str>>, view: &View) -> BTreeMap<Arc<str>, usize> {
    topics
        .iter()
        .map(|name| (name.clone(), view.partition_count(name)))
        .collect()
}

fn unwritable(error: EncodeError) -> Failure {
    Failure::Fatal(Error::new(ErrorKind::Config, error.to_string()))
}
