//! What a classic member makes of its coordinator's replies.

use super::{Classic, State, unwritable};
use crate::assignor::{self, Members};
use crate::membership::standing::fenced;
use crate::membership::{Failure, Identity, Reply, Standing};
use steady_kafka_client::internal::{Annotate, View, broker_error};
use steady_kafka_client::{Error, ErrorKind};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use tokio::time::Instant;

impl Classic {
    pub(in crate::membership) fn handle(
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
        let count = |name: &str| view.topic(name).map_or(0, |topic| topic.partitions.len());
        self.counts = members
            .topics()
            .into_iter()
            .map(|name| (name.clone(), count(&name)))
            .collect();
        let assignments = match self.needs_another_round {
            true => members.put_off(&self.member_id),
            false => members.assign(view),
        };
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
        if has_shrunk || self.needs_another_round || assignor::owes_a_round(&reply.assignment) {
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
