//! How a classic group gets from one generation to the next, and what time does to it.

use bytes::Bytes;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{JoinGroupResponse, join_group};
use tokio::time::Instant;

use super::Member;
use super::classic::{Classic, Phase};

impl Classic {
    /// When something next happens without a request.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let sessions = self.members.iter().filter_map(Member::expiry);
        let all = sessions
            .chain(self.invited.values().copied())
            .chain(self.phase_deadline());
        all.min().filter(|_| !self.orphaned)
    }

    pub(crate) fn advance(&mut self, now: Instant) {
        while let Some(at) = self.next_deadline().filter(|&at| at <= now) {
            let before = self.members.len();
            self.invited.retain(|_, &mut expiry| expiry > at);
            self.members
                .retain(|member| member.expiry().is_none_or(|expiry| expiry > at));
            let overdue = self.phase_deadline().is_some_and(|until| until <= at);
            match self.phase {
                Phase::Joining { .. } if overdue => self.finish_joining(at),
                Phase::Syncing { .. } if overdue => {
                    self.members.retain(|member| member.syncing.is_some());
                    self.rebalance(at);
                }
                _ if self.members.len() < before => self.rebalance(at),
                _ => self.try_finish_joining(at),
            }
        }
    }

    /// The coordinator has changed. The next one knows the members and gives each a fresh session.
    pub(super) fn hand_over(&mut self, now: Instant, has_coordinator: bool) {
        self.orphaned = !has_coordinator;
        self.invited.clear();
        for member in &mut self.members {
            member.refuse(now, ErrorCode::NOT_COORDINATOR);
            member.heard_at = now;
        }
        if self.phase_deadline().is_some() {
            self.phase = Phase::Joining {
                until: self.patience(now),
            };
        }
    }

    /// Asks all members to join again, unless they have been asked already.
    pub(super) fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            self.phase = Phase::Joining {
                until: self.patience(now),
            };
            let syncing = self
                .members
                .iter_mut()
                .filter(|member| member.syncing.is_some());
            syncing.for_each(|member| member.refuse(now, ErrorCode::REBALANCE_IN_PROGRESS));
        }
        self.try_finish_joining(now);
    }

    pub(super) fn try_finish_joining(&mut self, now: Instant) {
        let all_here =
            self.invited.is_empty() && self.members.iter().all(|member| member.joining.is_some());
        if all_here && matches!(self.phase, Phase::Joining { .. }) {
            self.finish_joining(now);
        }
    }

    /// Starts a generation. Members that have not joined are out, apart from static ones.
    fn finish_joining(&mut self, now: Instant) {
        self.members
            .retain(|member| member.joining.is_some() || member.instance_id.is_some());
        match self
            .members
            .iter()
            .position(|member| member.joining.is_some())
        {
            Some(leader) => self.members[..=leader].rotate_right(1),
            None => self.members.clear(),
        }
        self.generation += 1;
        self.protocol = self.elect_protocol().unwrap_or_default();
        self.emptied_at = self.members.is_empty().then_some(now);
        self.phase = match self.members.is_empty() {
            true => Phase::Empty,
            false => Phase::Syncing {
                until: self.patience(now),
            },
        };
        for seat in 0..self.members.len() {
            let response = self.join_response(seat);
            self.members[seat].assignment = Bytes::new();
            self.members[seat].answer_join(now, response);
        }
    }

    /// Each member votes for its favourite among the assignors that all have.
    fn elect_protocol(&self) -> Option<String> {
        let common = |name: &&String| {
            self.members
                .iter()
                .all(|member| member.subscription(name).is_some())
        };
        let votes = self
            .members
            .iter()
            .filter_map(|member| member.protocols.iter().map(|p| &p.name).find(common));
        let votes: Vec<_> = votes.collect();
        let tally = |name: &&String| votes.iter().filter(|&vote| vote == name).count();
        votes.iter().copied().rev().max_by_key(tally).cloned()
    }

    pub(super) fn join_response(&self, seat: usize) -> JoinGroupResponse {
        let describe = |member: &Member| join_group::Member {
            member_id: member.id.clone(),
            group_instance_id: member.instance_id.clone(),
            metadata: member
                .subscription(&self.protocol)
                .cloned()
                .unwrap_or_default(),
        };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: Some(self.protocol.clone()),
            leader: self.members[0].id.clone(),
            members: self
                .members
                .iter()
                .filter(|_| seat == 0)
                .map(describe)
                .collect(),
            ..Default::default()
        }
    }

    fn phase_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Joining { until } | Phase::Syncing { until } => Some(until),
            Phase::Empty | Phase::Stable => None,
        }
    }

    /// A rebalance waits as long as its most patient member asks.
    fn patience(&self, now: Instant) -> Instant {
        now + self
            .members
            .iter()
            .map(|member| member.rebalance_timeout)
            .max()
            .unwrap_or_default()
    }
}
