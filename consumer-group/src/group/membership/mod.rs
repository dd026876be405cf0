//! Being a member of a group, under either protocol.
//!
//! Each protocol is a state machine that makes [`Call`]s, takes [`Reply`]s, and keeps a
//! [`Standing`] for the rest of the consumer to act on. Neither knows of records.

mod classic;
mod consumer;
mod standing;

use std::collections::BTreeSet;
use std::sync::Arc;

use classic::Classic;
use consumer::Consumer;
pub(crate) use standing::{Failure, Identity, Profile, Standing};
use steady_kafka_client::Error;
use steady_kafka_client::internal::{Versions, View};
use steady_kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest, SyncGroupResponse,
};
use steady_kafka_protocol::{ErrorCode, Request};
use tokio::time::Instant;

use crate::TopicPartition;
use crate::settings::GroupProtocol;
use crate::support::Alarm;

/// A request to the coordinator, or for fresh metadata.
#[derive(Debug)]
pub(crate) enum Call {
    Describe(DescribeGroupsRequest),
    /// A join that is meant to be refused, for the sake of the reason.
    Probe(JoinGroupRequest),
    Join(JoinGroupRequest),
    /// Track these topics, and answer with a view that is newer than now.
    Watch(BTreeSet<Arc<str>>),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Reconcile(ConsumerGroupHeartbeatRequest),
    Leave(LeaveGroupRequest),
}

#[derive(Debug)]
pub(crate) enum Reply {
    Described(DescribeGroupsResponse),
    Probed(JoinGroupResponse),
    Joined(JoinGroupResponse),
    Watching(Arc<View>),
    Synced(SyncGroupResponse),
    Heartbeat(HeartbeatResponse),
    Reconciled(ConsumerGroupHeartbeatResponse),
    Left,
}

/// What the rest of the consumer tells the protocol.
pub(crate) struct Situation<'a> {
    pub(crate) topics: &'a BTreeSet<Arc<str>>,
    pub(crate) owned: &'a BTreeSet<TopicPartition>,
    /// Whether everything that had to be given up has been.
    pub(crate) is_settled: bool,
    pub(crate) intent: Intent,
    pub(crate) view: &'a View,
    pub(crate) versions: &'a Versions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Stay,
    /// Leave, so that another member can try.
    StepAside,
    /// Leave, except that a static member keeps its place for its next start.
    Close,
}

enum Protocol {
    Undecided,
    Classic(Box<Classic>),
    Consumer(Box<Consumer>),
}

pub(crate) struct Membership {
    pub(crate) standing: Standing,
    profile: Profile,
    protocol: Protocol,
}

impl Membership {
    pub(crate) fn new(profile: Profile, now: Instant) -> Self {
        let standing = Standing::new(&profile, now);
        let mut membership = Self {
            standing,
            profile,
            protocol: Protocol::Undecided,
        };
        if let Some(protocol) = membership.profile.required_protocol() {
            membership.adopt(protocol);
        }
        membership
    }

    fn adopt(&mut self, protocol: GroupProtocol) {
        let profile = self.profile.clone();
        self.protocol = match protocol {
            GroupProtocol::Consumer => Protocol::Consumer(Box::new(Consumer::new(profile))),
            _ => Protocol::Classic(Box::new(Classic::new(profile))),
        };
    }

    /// The next request that the coordinator answers at once. One may be under way at a time.
    pub(crate) fn poll_quick(
        &mut self,
        situation: &Situation<'_>,
        alarm: &mut Alarm,
    ) -> Option<Call> {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.poll_quick(&mut self.standing, situation, alarm),
            Protocol::Consumer(consumer) => consumer.poll(&mut self.standing, situation, alarm),
            Protocol::Undecided if situation.intent != Intent::Stay => None,
            Protocol::Undecided if has_consumer_protocol(situation.versions) => {
                let groups = vec![self.profile.group.to_string()];
                Some(Call::Describe(DescribeGroupsRequest {
                    groups,
                    ..Default::default()
                }))
            }
            Protocol::Undecided => {
                self.adopt(GroupProtocol::Classic);
                None
            }
        }
    }

    /// The next request that may wait for other members. One may be under way at a time.
    pub(crate) fn poll_slow(
        &mut self,
        situation: &Situation<'_>,
        alarm: &mut Alarm,
    ) -> Result<Option<Call>, Failure> {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.poll_slow(&mut self.standing, situation, alarm),
            _ => Ok(None),
        }
    }

    pub(crate) fn handle(&mut self, reply: Reply, now: Instant) -> Result<(), Failure> {
        let may_fall_back = self.profile.required_protocol().is_none();
        match (&mut self.protocol, reply) {
            (Protocol::Undecided, Reply::Described(reply)) => {
                let group = reply.groups.first();
                Failure::check_coordinator(group.map_or(ErrorCode::NONE, |g| g.error_code))?;
                // This request describes classic groups only. One that has offsets, and has never
                // had a member, has no protocol type.
                self.adopt(
                    match group.is_some_and(|group| !group.protocol_type.is_empty()) {
                        true => GroupProtocol::Classic,
                        false => GroupProtocol::Consumer,
                    },
                );
            }
            (Protocol::Consumer(_), Reply::Reconciled(reply))
                if may_fall_back && consumer::is_refused_outright(reply.error_code) =>
            {
                self.standing.lose(now);
                self.adopt(GroupProtocol::Classic);
            }
            (Protocol::Consumer(consumer), reply) => {
                consumer.handle(&mut self.standing, reply, now)?
            }
            (Protocol::Classic(classic), reply) => {
                classic.handle(&mut self.standing, reply, now)?
            }
            (Protocol::Undecided, _) => {}
        }
        Ok(())
    }

    /// The requests under way will not be answered.
    pub(crate) fn handle_interruption(&mut self) {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.handle_interruption(),
            Protocol::Consumer(consumer) => consumer.handle_interruption(),
            Protocol::Undecided => {}
        }
    }

    /// Gives up the partitions once the coordinator must be taken to have done so.
    /// Returns whether that has just happened.
    pub(crate) fn handle_timeout(&mut self, alarm: &mut Alarm) -> bool {
        let expiry = self
            .standing
            .confirmed_at
            .map(|at| at + self.standing.session_timeout);
        if !expiry.is_some_and(|at| alarm.reached(at)) {
            return false;
        }
        self.standing.lose(alarm.now);
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.rejoin(),
            Protocol::Consumer(consumer) => consumer.rejoin(),
            Protocol::Undecided => {}
        }
        true
    }

    /// Whether the coordinator has been told of the intent to leave, or need not be.
    pub(crate) fn has_left(&self) -> bool {
        match &self.protocol {
            Protocol::Classic(classic) => classic.has_left(),
            Protocol::Consumer(consumer) => consumer.has_left(),
            Protocol::Undecided => true,
        }
    }
}

/// Version 0 was the preview in Kafka 3.7 to 3.9.
fn has_consumer_protocol(versions: &Versions) -> bool {
    versions
        .range(ConsumerGroupHeartbeatRequest::KEY)
        .is_some_and(|range| range.max >= 1)
        && versions.feature("group.version") >= 1
}

/// The error for a refusal, with the broker's own words if it gave any.
fn refusal(code: ErrorCode, words: Option<&str>) -> Error {
    use steady_kafka_client::internal::{Annotate, broker_error};
    match words.filter(|words| !words.is_empty()) {
        Some(words) => broker_error(code).advice(words.escape_debug()),
        None => broker_error(code),
    }
}

#[cfg(test)]
mod tests;
