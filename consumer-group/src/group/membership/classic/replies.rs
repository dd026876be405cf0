//! What a classic member makes of its coordinator's replies.

use std::collections::BTreeSet;

use super::{Classic, State, partition_counts, probe, unwritable};
use crate::TopicPartition;
use crate::group::assignor::{self, Members};
use crate::group::membership::standing::fenced;
use crate::group::membership::{Failure, Identity, Reply, Standing};
use steady_kafka_client::internal::{Annotate, View, broker_error};
use steady_kafka_client::{Error, ErrorKind};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{
    DescribeGroupsResponse, JoinGroupResponse, SyncGroupResponse,
};
use tokio::time::Instant;

impl Classic {
    pub(in crate::group::membership) fn handle(
        &mut self,
        standing: &mut Standing,
        reply: Reply,
        now: Instant,
    ) -> Result<(), Failure> {
        match (reply, &self.state) {
            (_, State::Out) => Ok(()),
            (Reply::Described(reply), State::Asking) => self.handle_description(reply),
            (Reply::Left, State::Asking) => {
                self.state = State::Cleared;
                Ok(())
            }
            (Reply::Probed(reply), State::Asking) => self.handle_probe(standing, reply.error_code),
            (Reply::Joined(reply), State::Joining) => self.handle_join(standing, reply, now),
            (Reply::Watching(view), State::Assigning(_)) => self.assign(standing, &view, now),
            (Reply::Synced(reply), State::Syncing(_)) => self.handle_sync(standing, &reply, now),
            (Reply::Heartbeat(reply), _) => self.handle_heartbeat(standing, reply.error_code, now),
            _ => Ok(()),
        }
    }

    fn handle_description(&mut self, mut reply: DescribeGroupsResponse) -> Result<(), Failure> {
        let group = reply.groups.pop().unwrap_or_default();
        Failure::check_coordinator(group.error_code)?;
        self.state = State::Returning(group);
        Ok(())
    }

    fn handle_probe(&mut self, standing: &mut Standing, refusal: ErrorCode) -> Result<(), Failure> {
        Failure::check_coordinator(refusal)?;
        if !probe::all_vote_cooperative(refusal) {
            standing.new_target = Some(BTreeSet::new());
        }
        self.state = State::Cleared;
        Ok(())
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
        // Under an eager assignor, or in a generation that this member missed, the leader may have
        // given its partitions away. A group that has moved to the consumer protocol has no leader.
        let has_missed = reply.generation_id > self.generation + 1 && !reply.leader.is_empty();
        let holds = !self.claimed.is_empty();
        if holds && (has_missed || !assignor::is_cooperative(chosen)) {
            standing.lose(now);
        } else if holds {
            // A leader disregards claims from an older generation than other members' claims.
            self.assigned.1 = reply.generation_id;
        }
        (self.member_id, self.generation) = (reply.member_id, reply.generation_id);
        (self.assignor, self.protocol_name) = (Some(chosen), reply.protocol_name);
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
        for (topic, count) in partition_counts(&members.topics(), view) {
            self.counts.entry(topic).or_insert(count);
        }
        self.state = State::Syncing(members.assign(view).map_err(unwritable)?);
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
        let mut assigned = match assignor::parse_assignment(&reply.assignment) {
            Ok(assigned) => assigned,
            Err(error) => {
                let message = format!("its leader sent an assignment that cannot be read: {error}");
                standing.refuse(Error::new(ErrorKind::Protocol, message), now);
                self.begin_rebalance(standing, now);
                return Ok(());
            }
        };
        let is_foreign = |partition: &TopicPartition| !self.subscribed.contains(partition.topic());
        if let Some(partition) = assigned.extract_if(.., is_foreign).last() {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "assignment_ignored",
                group = &*self.profile.group,
                topic = partition.topic(),
                "the leader of group {:?} has assigned {partition} to this member, which does not \
                 subscribe to that topic, so nobody reads it. Give all members the same topics",
                self.profile.group,
            );
        }
        // What is taken from a cooperative member reaches its new owner in the next round.
        let has_shrunk = self.is_cooperative() && !self.claimed.is_subset(&assigned);
        self.state = State::Stable;
        self.next_heartbeat = Some(now + self.heartbeat_interval(standing));
        standing.accept(now);
        standing.new_target = Some(assigned.clone());
        self.assigned = (assigned, self.generation);
        if has_shrunk {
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
