//! The classic group protocol: JoinGroup, the assignor if this member leads, SyncGroup, Heartbeat.
//!
//! A member joins only after it has revoked what the group's assignor requires. An eager assignor
//! requires everything, and a cooperative one what the last assignment took away. The member keeps
//! its other partitions only if the [`probe`] shows that the group will not turn eager.

mod probe;
mod snapshot;
mod static_member;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, View, broker_error};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
    SyncGroupResponse, describe_groups, leave_group, sync_group,
};
use tokio::time::Instant;

use self::snapshot::MetadataSnapshot;
use super::state::{fenced, millis};
use super::{
    GroupContext, Intent, MemberConfig, MemberReply, MemberRequest, MemberState, MissingMetadata,
};
use crate::TopicPartition;
use crate::group::assignor::{self, AnyAssignor, Members, Offer, OfferedAssignors};
use crate::group::error::GroupError;
use crate::support::Alarm;

const PROTOCOL_TYPE: &str = "consumer";
/// The first LeaveGroup that takes a list of members.
const FIRST_BATCHED_LEAVE: i16 = 3;

enum ClassicState {
    /// The coordinator does not know the member.
    Unjoined,
    /// The member must join again.
    Rejoining,
    /// A request that must come before the JoinGroup is in flight.
    Preparing,
    /// A restarted static member has the description of its group.
    Described(describe_groups::Group),
    /// Nothing more needs to come before the JoinGroup.
    Prepared,
    Joining,
    /// The member leads, and waits for the metadata of every member's topics.
    Assigning(Members),
    /// The member leads, and waits for its custom assignor.
    RunningAssignor(Arc<Members>, Arc<View>),
    Syncing(Vec<sync_group::MemberAssignment>),
    Stable,
}

pub(super) struct ClassicProtocol {
    config: MemberConfig,
    offered: OfferedAssignors,
    state: ClassicState,
    member_id: String,
    generation: i32,
    refused_sessions: usize,
    /// The name of the assignor that the group chose last.
    protocol_name: Option<String>,
    /// The last assignment, and the last generation in which the member had it.
    assigned: (BTreeSet<TopicPartition>, i32),
    /// The partitions that the member kept during its last JoinGroup.
    claimed: BTreeSet<TopicPartition>,
    snapshot: MetadataSnapshot,
    /// Whether `snapshot` has been compared with the present view.
    is_snapshot_checked: bool,
    next_heartbeat: Option<Instant>,
    /// Whether the error code of the heartbeat in flight counts. If the heartbeat overlaps a join,
    /// its code may be about an earlier generation.
    is_heartbeat_binding: bool,
}

impl ClassicProtocol {
    pub(super) fn new(config: MemberConfig) -> Self {
        Self {
            offered: OfferedAssignors::of(&config.settings),
            config,
            state: ClassicState::Unjoined,
            member_id: String::new(),
            generation: -1,
            refused_sessions: 0,
            protocol_name: None,
            assigned: (BTreeSet::new(), -1),
            claimed: BTreeSet::new(),
            snapshot: MetadataSnapshot::default(),
            is_snapshot_checked: false,
            next_heartbeat: None,
            is_heartbeat_binding: false,
        }
    }

    fn heartbeat_interval(&self, member: &MemberState) -> Duration {
        (self.config).heartbeat_interval(member.timeouts.session.min(member.timeouts.rebalance))
    }

    pub(super) fn handle_view(&mut self) {
        self.is_snapshot_checked = false;
    }

    pub(super) fn handle_subscription(&mut self) {
        self.snapshot.expire();
        self.handle_view();
    }

    /// Without a member id, the coordinator would take a second JoinGroup for another member's.
    pub(super) fn can_replace_join(&self) -> bool {
        matches!(self.state, ClassicState::Joining)
            && self.protocol_name.is_none()
            && !self.member_id.is_empty()
    }

    fn chosen(&self) -> Option<&AnyAssignor> {
        self.offered.named(self.protocol_name.as_deref()?)
    }

    fn is_cooperative(&self) -> bool {
        self.chosen().is_some_and(AnyAssignor::is_cooperative)
    }

    pub(super) fn has_left(&self) -> bool {
        matches!(self.state, ClassicState::Unjoined)
    }

    pub(super) fn rejoin(&mut self) {
        self.state = ClassicState::Rejoining;
    }

    pub(super) fn handle_interruption(&mut self) {
        self.next_heartbeat = None;
        if !matches!(self.state, ClassicState::Unjoined | ClassicState::Stable) {
            self.rejoin();
        }
    }

    fn begin_rebalance(&mut self, member: &mut MemberState, now: Instant) {
        self.rejoin();
        member.begin_rebalance(now);
        if !self.is_cooperative() {
            member.new_target = Some(BTreeSet::new());
        }
    }

    pub(super) fn poll_heartbeat(
        &mut self,
        member: &mut MemberState,
        context: &GroupContext<'_>,
        alarm: &mut Alarm,
    ) -> Option<MemberRequest> {
        if self.has_left() {
            return None;
        }
        if context.intent != Intent::Stay && context.is_reconciled {
            return self.leave(member, context);
        }
        if !alarm.reached(self.next_heartbeat) {
            return None;
        }
        self.next_heartbeat = Some(alarm.now + self.heartbeat_interval(member));
        self.is_heartbeat_binding = member.identity.is_some()
            && !matches!(
                self.state,
                ClassicState::Joining
                    | ClassicState::Assigning(_)
                    | ClassicState::RunningAssignor(..)
                    | ClassicState::Syncing(_)
            );
        Some(MemberRequest::Heartbeat(HeartbeatRequest {
            group_id: self.config.group.to_string(),
            generation_id: self.generation,
            member_id: self.member_id.clone(),
            group_instance_id: self.config.settings.instance_id.clone(),
        }))
    }

    fn leave(
        &mut self,
        member: &mut MemberState,
        context: &GroupContext<'_>,
    ) -> Option<MemberRequest> {
        let is_static = self.config.settings.instance_id.is_some();
        let member_id = std::mem::take(&mut self.member_id);
        self.state = ClassicState::Unjoined;
        member.leave();
        let keeps_place = is_static && context.intent == Intent::Close;
        (!member_id.is_empty() && !keeps_place).then(|| self.removal(member_id, context))
    }

    /// The LeaveGroup for this member's id, or for that of its predecessor if it is static.
    fn removal(&self, member_id: String, context: &GroupContext<'_>) -> MemberRequest {
        let group_instance_id = self.config.settings.instance_id.clone();
        let mut request = LeaveGroupRequest {
            group_id: self.config.group.to_string(),
            ..Default::default()
        };
        match context.versions.highest::<LeaveGroupRequest>() {
            Ok(FIRST_BATCHED_LEAVE..) => {
                request.members = vec![leave_group::RequestMember {
                    member_id,
                    group_instance_id,
                    reason: None,
                }];
            }
            _ => request.member_id = member_id,
        }
        MemberRequest::Leave(request)
    }

    pub(super) fn poll_rebalance(
        &mut self,
        member: &mut MemberState,
        context: &GroupContext<'_>,
        alarm: &mut Alarm,
    ) -> Result<Option<MemberRequest>, GroupError> {
        Ok(match &mut self.state {
            ClassicState::Stable => {
                if std::mem::replace(&mut self.is_snapshot_checked, true) {
                    return Ok(None);
                }
                member.missing_metadata = MissingMetadata::Topics(self.snapshot.missing());
                if self.snapshot.is_outdated(context.topics, context.view) {
                    self.begin_rebalance(member, alarm.now);
                    member.back_off(alarm.now);
                    alarm.reached(member.retry_at());
                }
                None
            }
            ClassicState::Unjoined
            | ClassicState::Rejoining
            | ClassicState::Described(_)
            | ClassicState::Prepared => {
                let may_join =
                    context.intent == Intent::Stay && context.is_reconciled && !context.defers_join;
                match may_join && alarm.reached(member.retry_at()) {
                    true => Some(self.prepare_or_join(member, context, alarm.now)?),
                    false => None,
                }
            }
            ClassicState::Preparing | ClassicState::Joining => None,
            ClassicState::Assigning(members) => Some(MemberRequest::Watch(members.topics())),
            ClassicState::RunningAssignor(members, view) => {
                Some(MemberRequest::Assign(members.clone(), view.clone()))
            }
            ClassicState::Syncing(assignments) => Some(MemberRequest::Sync(SyncGroupRequest {
                group_id: self.config.group.to_string(),
                generation_id: self.generation,
                member_id: self.member_id.clone(),
                group_instance_id: self.config.settings.instance_id.clone(),
                protocol_type: Some(PROTOCOL_TYPE.into()),
                protocol_name: self.protocol_name.clone(),
                assignments: std::mem::take(assignments),
            })),
        })
    }

    /// The JoinGroup, or a request that must come before it.
    fn prepare_or_join(
        &mut self,
        member: &mut MemberState,
        context: &GroupContext<'_>,
        now: Instant,
    ) -> Result<MemberRequest, GroupError> {
        let request = self.join_request(member, context)?;
        member.begin_rebalance(now);
        self.next_heartbeat
            .get_or_insert(now + self.heartbeat_interval(member));
        let instance_id = self.config.settings.instance_id.as_deref();
        let mut snapshot = MetadataSnapshot::new(context.topics.clone());
        match (
            std::mem::replace(&mut self.state, ClassicState::Preparing),
            instance_id,
        ) {
            (ClassicState::Prepared, _) => {}
            (ClassicState::Described(group), Some(instance_id)) => {
                if let Some(before) =
                    static_member::predecessor(&group, instance_id, context.versions)
                {
                    if !static_member::is_up_to_date(&group, before, context) {
                        return Ok(self.removal(before.member_id.clone(), context));
                    }
                    // Brokers before 3.2 do not tell a restarted static leader that it leads.
                    snapshot.watch(context.topics, context.view);
                }
            }
            (_, Some(_)) if self.member_id.is_empty() => {
                return Ok(self.config.describe_group());
            }
            _ if !context.owned.is_empty() && probe::may_turn_eager(self.offered.all()) => {
                return Ok(MemberRequest::Probe(probe::request(
                    request,
                    self.offered.all(),
                    context.versions,
                )));
            }
            _ => {}
        }
        self.claimed.clone_from(context.owned);
        (self.state, self.is_heartbeat_binding) = (ClassicState::Joining, false);
        (self.snapshot, self.is_snapshot_checked) = (snapshot, false);
        Ok(MemberRequest::Join(request))
    }

    fn join_request(
        &self,
        member: &mut MemberState,
        context: &GroupContext<'_>,
    ) -> Result<JoinGroupRequest, GroupError> {
        let settings = &self.config.settings;
        let Some(session) = self.config.session_timeout(self.refused_sessions) else {
            let advice = "Set session.timeout.ms between the broker's \
                          group.min.session.timeout.ms and group.max.session.timeout.ms";
            let error = broker_error(ErrorCode::INVALID_SESSION_TIMEOUT);
            return Err(GroupError::Fatal(error.advice(advice)));
        };
        member.timeouts.session = session;
        // Version 0 has no rebalance timeout, so the coordinator uses the session timeout.
        member.timeouts.rebalance = match context.versions.highest::<JoinGroupRequest>()? {
            0 => member.timeouts.session,
            _ => settings.max_poll_interval,
        };
        // A heartbeat may tell of a rebalance a whole interval after it began.
        member.timeouts.revocation = member.timeouts.rebalance - self.heartbeat_interval(member);
        let offer = Offer {
            topics: context.topics,
            owned: context.owned,
            previous: &self.assigned.0,
            generation: self.assigned.1,
            rack: self.config.rack.as_deref(),
        };
        let mut request = JoinGroupRequest {
            group_id: self.config.group.to_string(),
            session_timeout_ms: millis(member.timeouts.session),
            rebalance_timeout_ms: millis(settings.max_poll_interval),
            member_id: self.member_id.clone(),
            group_instance_id: settings.instance_id.clone(),
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: self
                .offered
                .protocols(&offer)
                .map_err(GroupError::Assignor)?,
            reason: None,
        };
        request
            .protocols
            .extend(probe::declaration(self.offered.all()));
        Ok(request)
    }

    pub(super) fn handle_reply(
        &mut self,
        member: &mut MemberState,
        reply: MemberReply,
        now: Instant,
    ) -> Result<(), GroupError> {
        match (reply, &self.state) {
            (_, ClassicState::Unjoined) => Ok(()),
            (MemberReply::Described(mut reply), ClassicState::Preparing) => {
                let group = reply.groups.pop().unwrap_or_default();
                GroupError::check_coordinator(group.error_code)?;
                self.state = ClassicState::Described(group);
                Ok(())
            }
            (MemberReply::Left, ClassicState::Preparing) => {
                self.state = ClassicState::Prepared;
                Ok(())
            }
            (MemberReply::Probed(reply), ClassicState::Preparing) => {
                GroupError::check_coordinator(reply.error_code)?;
                if !probe::all_vote_cooperative(reply.error_code) {
                    member.new_target = Some(BTreeSet::new());
                }
                self.state = ClassicState::Prepared;
                Ok(())
            }
            (MemberReply::Joined(reply), ClassicState::Joining) => {
                self.handle_join(member, reply, now)
            }
            (MemberReply::Watching(view), ClassicState::Assigning(_)) => {
                self.assign(member, view, now)
            }
            (MemberReply::Assigned(result), ClassicState::RunningAssignor(..)) => {
                self.handle_assigned(member, result, now)
            }
            (MemberReply::Synced(reply), ClassicState::Syncing(_)) => {
                self.handle_sync(member, &reply, now)
            }
            (MemberReply::Heartbeat(reply), _) => {
                self.handle_heartbeat(member, reply.error_code, now)
            }
            _ => Ok(()),
        }
    }

    fn handle_join(
        &mut self,
        member: &mut MemberState,
        reply: JoinGroupResponse,
        now: Instant,
    ) -> Result<(), GroupError> {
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
            code => return self.handle_error(member, code, now),
        }
        let name = reply.protocol_name.as_deref().unwrap_or_default();
        let Some(chosen) = self.offered.named(name).cloned() else {
            let message = "the coordinator chose an assignor that was not offered";
            return Err(GroupError::Fatal(Error::new(ErrorKind::Protocol, message)));
        };
        // Under an eager assignor, or in a generation that this member missed, the leader may have
        // given its partitions away. A group that has moved to the consumer protocol has no leader.
        let has_missed = reply.generation_id > self.generation + 1 && !reply.leader.is_empty();
        let has_claims = !self.claimed.is_empty();
        if has_claims && (has_missed || !chosen.is_cooperative()) {
            member.lose(now);
        } else if has_claims {
            // A leader disregards claims from an older generation than other members' claims.
            self.assigned.1 = reply.generation_id;
        }
        (self.member_id, self.generation) = (reply.member_id, reply.generation_id);
        self.protocol_name = reply.protocol_name;
        // An error ends only with the SyncGroup, since the leader's may recur at every attempt.
        member.confirm(now);
        member.identity = Some(self.config.identity(&self.member_id, self.generation));
        self.state = match reply.leader == self.member_id {
            true => ClassicState::Assigning(Members::parse(chosen, &reply.members)),
            false => ClassicState::Syncing(Vec::new()),
        };
        Ok(())
    }

    /// A static leader that returns to a stable group (KIP-814) assigns too. The coordinator
    /// ignores that, and the leader learns the partition counts to watch.
    fn assign(
        &mut self,
        member: &mut MemberState,
        view: Arc<View>,
        now: Instant,
    ) -> Result<(), GroupError> {
        let ClassicState::Assigning(members) =
            std::mem::replace(&mut self.state, ClassicState::Rejoining)
        else {
            return Ok(());
        };
        if let Some(failure) = &view.failure {
            let context = "its leader has no metadata to assign from";
            member.fail(failure.clone().context(context), now);
            return Ok(());
        }
        self.snapshot.watch(&members.topics(), &view);
        if members.strategy().custom().is_none() {
            return self.handle_assigned(member, members.assign(&view), now);
        }
        self.state = ClassicState::RunningAssignor(members.into(), view);
        Ok(())
    }

    fn handle_assigned(
        &mut self,
        member: &mut MemberState,
        result: Result<Vec<sync_group::MemberAssignment>>,
        now: Instant,
    ) -> Result<(), GroupError> {
        self.rejoin();
        match result {
            Ok(assignments) => self.state = ClassicState::Syncing(assignments),
            Err(error) if error.is_fatal() => return Err(GroupError::Assignor(error)),
            Err(error) => member.fail(error, now),
        }
        Ok(())
    }

    fn handle_sync(
        &mut self,
        member: &mut MemberState,
        reply: &SyncGroupResponse,
        now: Instant,
    ) -> Result<(), GroupError> {
        if !reply.error_code.is_ok() {
            self.begin_rebalance(member, now);
            return self.handle_error(member, reply.error_code, now);
        }
        let (mut assigned, user_data) = match assignor::parse_assignment_and_data(&reply.assignment)
        {
            Ok(assignment) => assignment,
            Err(error) => {
                let message = format!("its leader sent an assignment that cannot be read: {error}");
                member.fail(Error::new(ErrorKind::Protocol, message), now);
                self.begin_rebalance(member, now);
                return Ok(());
            }
        };
        let is_foreign =
            |partition: &TopicPartition| !self.snapshot.is_subscribed(partition.topic());
        if let Some(partition) = assigned.extract_if(.., is_foreign).last() {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "assignment_ignored",
                group = &*self.config.group,
                topic = partition.topic(),
                "the leader of group {:?} has assigned {partition} to this member, which does not \
                 subscribe to that topic, so nobody reads it. Give all members the same topics",
                self.config.group,
            );
        }
        // What is taken from a cooperative member reaches its new owner in the next round.
        let has_shrunk = self.is_cooperative() && !self.claimed.is_subset(&assigned);
        self.state = ClassicState::Stable;
        self.next_heartbeat = Some(now + self.heartbeat_interval(member));
        member.accept(now);
        if let Some(custom) = self.chosen().and_then(AnyAssignor::custom) {
            let told = custom.on_assignment(&assigned, user_data.as_deref(), self.generation);
            told.map_err(GroupError::Assignor)?;
        }
        member.new_target = Some(assigned.clone());
        self.assigned = (assigned, self.generation);
        if has_shrunk {
            self.begin_rebalance(member, now);
        }
        Ok(())
    }

    fn handle_heartbeat(
        &mut self,
        member: &mut MemberState,
        code: ErrorCode,
        now: Instant,
    ) -> Result<(), GroupError> {
        GroupError::check_coordinator(code)?;
        let is_alive = matches!(code, ErrorCode::NONE | ErrorCode::REBALANCE_IN_PROGRESS);
        if is_alive && member.identity.is_some() {
            member.confirm(now);
        }
        match (code, &self.state) {
            _ if !self.is_heartbeat_binding => {}
            (ErrorCode::NONE, ClassicState::Stable) => member.end_rebalance(),
            (ErrorCode::REBALANCE_IN_PROGRESS, ClassicState::Stable) => {
                self.begin_rebalance(member, now)
            }
            _ if is_alive => {}
            _ => self.handle_error(member, code, now)?,
        }
        Ok(())
    }

    fn handle_error(
        &mut self,
        member: &mut MemberState,
        code: ErrorCode,
        now: Instant,
    ) -> Result<(), GroupError> {
        GroupError::check_coordinator(code)?;
        let error = broker_error(code);
        match code {
            ErrorCode::FENCED_INSTANCE_ID => return Err(fenced(error)),
            ErrorCode::INVALID_GROUP_ID => return Err(GroupError::Fatal(error)),
            ErrorCode::REBALANCE_IN_PROGRESS => member.back_off(now),
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::ILLEGAL_GENERATION => {
                if code == ErrorCode::UNKNOWN_MEMBER_ID {
                    self.member_id.clear();
                }
                self.rejoin();
                member.lose(now);
                member.back_off(now);
            }
            ErrorCode::INCONSISTENT_GROUP_PROTOCOL => {
                let advice = "Its members share no assignor with this one, or are not consumers. \
                              Check partition.assignment.strategy and the group id";
                member.fail(error.advice(advice), now);
            }
            _ => member.fail(error, now),
        }
        Ok(())
    }
}
