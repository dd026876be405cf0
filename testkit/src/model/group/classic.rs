//! The coordinator's side of the classic group protocol: what each request does to a group.

use std::collections::BTreeMap;

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use tokio::sync::oneshot::{self, Receiver};
use tokio::time::Instant;

use super::Member;
use crate::Release;

#[derive(Default)]
pub(crate) struct Classic {
    pub(crate) generation: i32,
    pub(crate) protocol_type: String,
    /// The assignor of this generation.
    pub(crate) protocol: String,
    /// In the order of joining. The first is the leader.
    pub(crate) members: Vec<Member>,
    pub(super) phase: Phase,
    /// When it last lost all its members.
    pub(super) emptied_at: Option<Instant>,
    /// Ids that were handed out and have not joined yet (KIP-394), with their expiry.
    pub(super) invited: BTreeMap<String, Instant>,
    /// Without a coordinator, no timeout runs.
    pub(super) orphaned: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Empty,
    /// Waiting for every member's JoinGroup.
    Joining {
        until: Instant,
    },
    /// Waiting for the leader's SyncGroup.
    Syncing {
        until: Instant,
    },
    Stable,
}

/// Who a request claims to come from.
#[derive(Clone, Copy)]
pub(crate) struct Identity<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) instance_id: Option<&'a str>,
    pub(crate) generation: i32,
}

impl Classic {
    pub(crate) fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    pub(crate) fn state_name(&self, release: Release) -> &'static str {
        match self.phase {
            Phase::Empty if release == Release::V0_9 => "Dead",
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } if release <= Release::V0_11 => "AwaitingSync",
            Phase::Syncing { .. } => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// Whether the candidate has an assignor in common with all other members.
    pub(crate) fn check_protocols(
        &self,
        protocol_type: &str,
        candidate: &Member,
    ) -> Result<(), ErrorCode> {
        let others = || {
            self.members
                .iter()
                .filter(|member| member.id != candidate.id)
        };
        let same_type = others().next().is_none() || protocol_type == self.protocol_type;
        let common = |name| others().all(|member| member.subscription(name).is_some());
        if !protocol_type.is_empty()
            && same_type
            && candidate.protocols.iter().any(|offer| common(&offer.name))
        {
            Ok(())
        } else {
            Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
        }
    }

    /// Lets the candidate join under its id, if it does so within its session timeout.
    pub(crate) fn invite(&mut self, candidate: &Member) {
        self.invited.insert(
            candidate.id.clone(),
            candidate.heard_at + candidate.session_timeout,
        );
    }

    /// `is_new` says that the member's id was made up for this request.
    pub(crate) fn join(
        &mut self,
        now: Instant,
        protocol_type: &str,
        mut member: Member,
        is_new: bool,
    ) -> Result<Receiver<JoinGroupResponse>, ErrorCode> {
        let instance_id = member.instance_id.as_deref();
        let seat = if is_new || self.invited.remove(&member.id).is_some() {
            self.seat_of_instance(instance_id)
        } else {
            Some(self.seat(&member.id, instance_id)?)
        };
        protocol_type.clone_into(&mut self.protocol_type);
        let (answer, answered) = oneshot::channel();
        member.joining = Some(answer);
        let Some(seat) = seat else {
            self.members.push(member);
            self.rebalance(now);
            return Ok(answered);
        };

        let mut old = std::mem::replace(&mut self.members[seat], member);
        old.refuse(
            now,
            if is_new {
                ErrorCode::FENCED_INSTANCE_ID
            } else {
                ErrorCode::REBALANCE_IN_PROGRESS
            },
        );
        let member = &mut self.members[seat];
        member.assignment = old.assignment;
        let unchanged = member.protocols == old.protocols;
        let goes_on = match self.phase {
            // A static member that restarts takes its place without a rebalance (KIP-345).
            Phase::Stable if is_new => member.subscription(&self.protocol).is_some(),
            // A leader rejoins to have the group assigned anew.
            Phase::Stable => unchanged && seat != 0,
            Phase::Syncing { .. } => unchanged && !is_new,
            Phase::Empty | Phase::Joining { .. } => false,
        };
        if goes_on {
            let mut response = self.join_response(seat);
            if is_new && seat == 0 && self.members[seat].can_skip_assignment {
                response.skip_assignment = true;
            } else if is_new && seat == 0 {
                // It must not take itself for the leader: its assignment would be ignored.
                (response.leader, response.members) = (old.id, Vec::new());
            }
            self.members[seat].answer_join(now, response);
        } else {
            self.rebalance(now);
        }
        Ok(answered)
    }

    pub(crate) fn sync(
        &mut self,
        now: Instant,
        request: &SyncGroupRequest,
    ) -> Result<Receiver<SyncGroupResponse>, ErrorCode> {
        let seat = self.hear(
            now,
            Identity {
                member_id: &request.member_id,
                instance_id: request.group_instance_id.as_deref(),
                generation: request.generation_id,
            },
        )?;
        let differs = |claimed: &Option<String>, actual| {
            claimed.as_ref().is_some_and(|claimed| claimed != actual)
        };
        if differs(&request.protocol_type, &self.protocol_type)
            || differs(&request.protocol_name, &self.protocol)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if let Phase::Joining { .. } = self.phase {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        let (answer, answered) = oneshot::channel();
        self.members[seat].syncing = Some(answer);
        if seat == 0 && !self.is_stable() {
            self.phase = Phase::Stable;
            for member in &mut self.members {
                let given = request
                    .assignments
                    .iter()
                    .find(|given| given.member_id == member.id);
                member.assignment = given
                    .map(|given| given.assignment.clone())
                    .unwrap_or_default();
            }
        }
        if self.is_stable() {
            for member in &mut self.members {
                member.answer_sync(
                    now,
                    SyncGroupResponse {
                        protocol_type: Some(self.protocol_type.clone()),
                        protocol_name: Some(self.protocol.clone()),
                        assignment: member.assignment.clone(),
                        ..Default::default()
                    },
                );
            }
        }
        Ok(answered)
    }

    pub(crate) fn heartbeat(
        &mut self,
        now: Instant,
        from: Identity<'_>,
        release: Release,
    ) -> Result<(), ErrorCode> {
        self.hear(now, from)?;
        match self.phase {
            Phase::Joining { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            Phase::Syncing { .. } if release < Release::V2_8 => {
                Err(ErrorCode::REBALANCE_IN_PROGRESS)
            }
            _ => Ok(()),
        }
    }

    /// A commit counts as a heartbeat. Somebody who is no member may commit while there are none.
    pub(crate) fn check_commit(
        &mut self,
        now: Instant,
        from: Identity<'_>,
    ) -> Result<(), ErrorCode> {
        if from.generation < 0 && self.phase == Phase::Empty {
            return Ok(());
        }
        self.hear(now, from)?;
        match self.phase {
            Phase::Syncing { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// A static member can be named by its instance id alone.
    pub(crate) fn leave(
        &mut self,
        now: Instant,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), ErrorCode> {
        if self.invited.remove(member_id).is_some() {
            self.try_finish_joining(now);
            return Ok(());
        }
        let seat = match self.seat_of_instance(instance_id) {
            Some(seat) if member_id.is_empty() => seat,
            _ => self.seat(member_id, instance_id)?,
        };
        self.members
            .remove(seat)
            .refuse(now, ErrorCode::UNKNOWN_MEMBER_ID);
        self.rebalance(now);
        Ok(())
    }

    /// Renews the session of a member of the current generation.
    fn hear(&mut self, now: Instant, from: Identity<'_>) -> Result<usize, ErrorCode> {
        let seat = self.seat(from.member_id, from.instance_id)?;
        if from.generation != self.generation {
            return Err(ErrorCode::ILLEGAL_GENERATION);
        }
        self.members[seat].heard_at = now;
        Ok(seat)
    }

    fn seat(&self, member_id: &str, instance_id: Option<&str>) -> Result<usize, ErrorCode> {
        let seat = self
            .members
            .iter()
            .position(|member| member.id == member_id);
        match self.seat_of_instance(instance_id) {
            Some(holder) if Some(holder) != seat => Err(ErrorCode::FENCED_INSTANCE_ID),
            _ => seat.ok_or(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    fn seat_of_instance(&self, instance_id: Option<&str>) -> Option<usize> {
        instance_id?;
        self.members
            .iter()
            .position(|member| member.instance_id.as_deref() == instance_id)
    }
}
