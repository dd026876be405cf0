//! The classic group protocol: join, assign if leader, sync, and heartbeat.
//!
//! A member joins only once it has given up what the group's assignor requires: everything under
//! an eager one, and under a cooperative one what the last assignment took away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, View, broker_error};
use steady_kafka_client::{Assignor, Error, ErrorKind};
use steady_kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
    SyncGroupResponse, join_group, leave_group, sync_group,
};
use steady_kafka_protocol::{EncodeError, ErrorCode};
use tokio::time::Instant;

use super::standing::{DEFAULT_SESSION, fenced, millis};
use super::{Call, Failure, Identity, Intent, Profile, Reply, Situation, Standing};
use crate::TopicPartition;
use crate::alarm::Alarm;
use crate::assignor::{self, Members, Offer};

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
    /// The last assignment, and its generation.
    assigned: (BTreeSet<TopicPartition>, i32),
    subscribed: BTreeSet<Arc<str>>,
    /// For the leader, the partition counts that the assignment was made from.
    counts: BTreeMap<Arc<str>, usize>,
    /// Whether to join again as soon as this round has ended.
    needs_another_round: bool,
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
            assigned: (BTreeSet::new(), -1),
            subscribed: BTreeSet::new(),
            counts: BTreeMap::new(),
            needs_another_round: false,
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
        if matches!(
            self.state,
            State::Joining | State::Assigning(_) | State::Syncing(_)
        ) {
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
        self.is_heartbeat_binding =
            matches!(self.state, State::Stable | State::Rejoining) && standing.identity.is_some();
        Some(Call::Heartbeat(HeartbeatRequest {
            group_id: self.profile.group.to_string(),
            generation_id: self.generation,
            member_id: self.member_id.clone(),
            group_instance_id: self.profile.settings.instance_id.clone(),
        }))
    }

    fn leave(&mut self, standing: &mut Standing, situation: &Situation<'_>) -> Option<Call> {
        let group_instance_id = self.profile.settings.instance_id.clone();
        let member_id = std::mem::take(&mut self.member_id);
        self.state = State::Out;
        standing.leave();
        if member_id.is_empty()
            || (group_instance_id.is_some() && situation.intent == Intent::Close)
        {
            return None;
        }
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
        Some(Call::Leave(request))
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
            State::Out | State::Rejoining => {
                let may_join = situation.intent == Intent::Stay && situation.is_settled;
                match may_join && alarm.reached(standing.not_before) {
                    true => Some(Call::Join(self.join(standing, situation, alarm.now)?)),
                    false => None,
                }
            }
            State::Joining => None,
            State::Assigning(members) => Some(Call::Watch(members.topics())),
            State::Syncing(assignments) => Some(Call::Sync(SyncGroupRequest {
                group_id: self.profile.group.to_string(),
                generation_id: self.generation,
                member_id: self.member_id.clone(),
                group_instance_id: self.profile.settings.instance_id.clone(),
                protocol_type: Some(PROTOCOL_TYPE.into()),
                protocol_name: self.assignor.map(|chosen| assignor::name(chosen).into()),
                assignments: std::mem::take(assignments),
            })),
        })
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

    fn join(
        &mut self,
        standing: &mut Standing,
        situation: &Situation<'_>,
        now: Instant,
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
        standing.unsettled_since.get_or_insert(now);
        let offer = Offer {
            topics: situation.topics,
            owned: situation.owned,
            previous: &self.assigned.0,
            generation: self.assigned.1,
            rack: self.profile.rack.as_deref(),
        };
        let offered = if settings.assignors.is_empty() {
            &assignor::DEFAULTS[..]
        } else {
            &settings.assignors
        };
        let protocols = offered.iter().map(|&offered| {
            let metadata = assignor::subscription(offered, &offer).map_err(unwritable)?;
            Ok(join_group::Protocol {
                name: assignor::name(offered).into(),
                metadata,
            })
        });
        let request = JoinGroupRequest {
            group_id: self.profile.group.to_string(),
            session_timeout_ms: millis(standing.session_timeout),
            rebalance_timeout_ms: millis(settings.max_poll_interval),
            member_id: self.member_id.clone(),
            group_instance_id: settings.instance_id.clone(),
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: protocols.collect::<Result<_, Failure>>()?,
            reason: None,
        };
        (self.state, self.subscribed) = (State::Joining, situation.topics.clone());
        (self.is_heartbeat_binding, self.needs_another_round) = (false, false);
        self.next_heartbeat
            .get_or_insert(now + self.heartbeat_interval(standing));
        self.counts.clear();
        Ok(request)
    }

    pub(super) fn handle(
        &mut self,
        standing: &mut Standing,
        reply: Reply,
        now: Instant,
    ) -> Result<(), Failure> {
        match (reply, &self.state) {
            (_, State::Out) => Ok(()),
            (Reply::Joined(reply), State::Joining) => self.handle_join(standing, reply, now),
            (Reply::Watching(view), State::Assigning(_)) => self.assign(standing, &view, now),
            (Reply::Synced(reply), State::Syncing(_)) => self.handle_sync(standing, &reply, now),
            (Reply::Heartbeat(reply), _) => self.handle_heartbeat(standing, reply.error_code, now),
            _ => Ok(()),
        }
    }

    fn handle_join(
        &mut self,
        standing: &mut Standing,
        reply: JoinGroupResponse,
        now: Instant,
    ) -> Result<(), Failure> {
        self.rejoin();
        match reply.error_code {
            ErrorCode::NONE => {}
            ErrorCode::MEMBER_ID_REQUIRED if reply.member_id != self.member_id => {
                self.member_id = reply.member_id;
                return Ok(());
            }
            ErrorCode::INVALID_SESSION_TIMEOUT => {
                self.refused_sessions += 1;
                return Ok(());
            }
            code => return self.handle_refusal(standing, code, now),
        }
        let chosen = reply
            .protocol_name
            .as_deref()
            .and_then(assignor::by_name)
            .ok_or_else(|| {
                Failure::Fatal(Error::new(
                    ErrorKind::Protocol,
                    "the coordinator chose an assignor that was not offered",
                ))
            })?;
        // Members that expected a cooperative round have joined with partitions in hand. They give
        // them up now, and the leader assigns nothing until the round after, when all of them have.
        self.needs_another_round = self.is_cooperative() && !assignor::is_cooperative(chosen);
        (self.member_id, self.generation) = (reply.member_id, reply.generation_id);
        self.assignor = Some(chosen);
        standing.accept(now);
        standing.identity = Some(Identity {
            member_id: self.member_id.clone(),
            instance_id: self.profile.settings.instance_id.clone(),
            generation: self.generation,
        });
        self.state = match reply.leader == self.member_id {
            true => State::Assigning(Members::parse(chosen, &reply.members)),
            false => State::Syncing(Vec::new()),
        };
        Ok(())
    }

    /// A static leader that returns to a stable group (KIP-814) assigns too. The coordinator
    /// ignores that, and the leader learns the partition counts to watch.
    fn assign(
        &mut self,
        standing: &mut Standing,
        view: &View,
        now: Instant,
    ) -> Result<(), Failure> {
        let State::Assigning(members) = std::mem::replace(&mut self.state, State::Rejoining) else {
            return Ok(());
        };
        if let Some(failure) = &view.failure {
            standing.refuse(
                failure
                    .clone()
                    .context("its leader has no metadata to assign from"),
                now,
            );
            return Ok(());
        }
        let count = |name: &str| view.topic(name).map_or(0, |topic| topic.partitions.len());
        self.counts = members
            .topics()
            .into_iter()
            .map(|name| (name.clone(), count(&name)))
            .collect();
        let nothing = View::default();
        let assignments = members.assign(if self.needs_another_round {
            &nothing
        } else {
            view
        });
        self.state = State::Syncing(assignments.map_err(unwritable)?);
        Ok(())
    }

    fn handle_sync(
        &mut self,
        standing: &mut Standing,
        reply: &SyncGroupResponse,
        now: Instant,
    ) -> Result<(), Failure> {
        if !reply.error_code.is_ok() {
            self.begin_rebalance(standing, now);
            return self.handle_refusal(standing, reply.error_code, now);
        }
        let assigned = match assignor::parse_assignment(&reply.assignment) {
            Ok(assigned) => assigned,
            Err(error) => {
                let message = format!("its leader sent an assignment that cannot be read: {error}");
                standing.refuse(Error::new(ErrorKind::Protocol, message), now);
                self.begin_rebalance(standing, now);
                return Ok(());
            }
        };
        // What is taken from a cooperative member reaches its new owner in the next round.
        let has_shrunk = self.is_cooperative() && !self.assigned.0.is_subset(&assigned);
        self.state = State::Stable;
        self.next_heartbeat = Some(now + self.heartbeat_interval(standing));
        standing.accept(now);
        standing.new_target = Some(assigned.clone());
        self.assigned = (assigned, self.generation);
        if has_shrunk || self.needs_another_round {
            self.begin_rebalance(standing, now);
        }
        Ok(())
    }

    fn handle_heartbeat(
        &mut self,
        standing: &mut Standing,
        code: ErrorCode,
        now: Instant,
    ) -> Result<(), Failure> {
        Failure::check_coordinator(code)?;
        let is_alive = matches!(code, ErrorCode::NONE | ErrorCode::REBALANCE_IN_PROGRESS);
        if is_alive && standing.identity.is_some() {
            standing.confirmed_at = Some(now);
        }
        match (code, &self.state) {
            _ if !self.is_heartbeat_binding => {}
            (ErrorCode::NONE, State::Stable) => standing.settle(),
            (ErrorCode::REBALANCE_IN_PROGRESS, State::Stable) => {
                self.begin_rebalance(standing, now)
            }
            _ if is_alive => {}
            _ => self.handle_refusal(standing, code, now)?,
        }
        Ok(())
    }

    fn handle_refusal(
        &mut self,
        standing: &mut Standing,
        code: ErrorCode,
        now: Instant,
    ) -> Result<(), Failure> {
        Failure::check_coordinator(code)?;
        let error = broker_error(code);
        match code {
            ErrorCode::FENCED_INSTANCE_ID => return Err(fenced(error)),
            ErrorCode::INVALID_GROUP_ID => return Err(Failure::Fatal(error)),
            ErrorCode::REBALANCE_IN_PROGRESS => standing.back_off(now),
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::ILLEGAL_GENERATION => {
                if code == ErrorCode::UNKNOWN_MEMBER_ID {
                    self.member_id.clear();
                }
                self.rejoin();
                standing.lose(now);
                standing.back_off(now);
            }
            ErrorCode::INCONSISTENT_GROUP_PROTOCOL => {
                let advice = "Its members share no assignor with this one, or are not consumers. \
                              Check partition.assignment.strategy and the group id";
                standing.refuse(error.advice(advice), now);
            }
            _ => standing.refuse(error, now),
        }
        Ok(())
    }
}

fn unwritable(error: EncodeError) -> Failure {
    Failure::Fatal(Error::new(ErrorKind::Config, error.to_string()))
}
