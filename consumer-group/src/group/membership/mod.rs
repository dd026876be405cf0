//! Membership of a group, under the classic protocol or that of KIP-848.
//!
//! Each protocol is a state machine that makes [`MemberRequest`]s, takes [`MemberReply`]s, and keeps
//! a [`MemberState`] for the rest of the consumer to act on. Neither knows of records or does I/O.
//! While nothing changes, neither looks at a single topic or partition.

mod classic;
mod config;
mod consumer;
mod state;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_client::internal::{Versions, View};
use steady_kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest, SyncGroupResponse, sync_group,
};
use steady_kafka_protocol::{ErrorCode, Request};
use tokio::time::Instant;

use self::classic::ClassicProtocol;
pub(super) use self::config::MemberConfig;
use self::consumer::ConsumerProtocol;
pub(super) use self::state::{MemberState, MissingMetadata};
use super::assignor::Members;
use super::error::GroupError;
use super::subscription::Topics;
use crate::TopicPartition;
use crate::settings::GroupProtocol;
use crate::support::Alarm;

/// A request to the coordinator, or other work that a rebalance waits for.
#[derive(Debug)]
pub(super) enum MemberRequest {
    Describe(DescribeGroupsRequest),
    /// A JoinGroup that is certain to fail. Its error code tells what the other members offer.
    Probe(JoinGroupRequest),
    Join(JoinGroupRequest),
    /// Tracks these topics, and answers with metadata that was asked for after this request.
    Watch(BTreeSet<Arc<str>>),
    /// Runs a custom assignor, which may take long.
    Assign(Arc<Members>, Arc<View>),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    ConsumerHeartbeat(ConsumerGroupHeartbeatRequest),
    Leave(LeaveGroupRequest),
}

#[derive(Debug)]
pub(super) enum MemberReply {
    Described(DescribeGroupsResponse),
    Probed(JoinGroupResponse),
    Joined(JoinGroupResponse),
    Watching(Arc<View>),
    Assigned(Result<Vec<sync_group::MemberAssignment>>),
    Synced(SyncGroupResponse),
    Heartbeat(HeartbeatResponse),
    ConsumerHeartbeat(ConsumerGroupHeartbeatResponse),
    Left,
}

/// What the rest of the consumer tells the protocol.
pub(super) struct GroupContext<'a> {
    pub(super) topics: &'a Topics,
    pub(super) owned: &'a BTreeSet<TopicPartition>,
    /// Whether every partition that had to be revoked has been.
    pub(super) is_reconciled: bool,
    pub(super) intent: Intent,
    /// Whether the first join should wait, because the subscription is about to change.
    pub(super) defers_join: bool,
    pub(super) view: &'a View,
    pub(super) versions: &'a Versions,
}

/// Whether the member wants to be in its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Intent {
    #[default]
    Stay,
    /// Leave until the application makes progress again, so that another member can try.
    StepAside,
    /// Leave, except that a static member keeps its place for its next start.
    Close,
}

enum Protocol {
    Undecided,
    Classic(Box<ClassicProtocol>),
    Consumer(Box<ConsumerProtocol>),
}

/// Chooses the protocol, and passes everything on to it.
pub(super) struct Membership {
    state: MemberState,
    config: MemberConfig,
    protocol: Protocol,
}

impl Membership {
    pub(super) fn new(config: MemberConfig, now: Instant) -> Self {
        let state = MemberState::new(&config, now);
        let mut membership = Self {
            state,
            config,
            protocol: Protocol::Undecided,
        };
        if let Some(protocol) = membership.config.settings.required_protocol() {
            membership.adopt(protocol);
        }
        membership
    }

    pub(super) fn state(&self) -> &MemberState {
        &self.state
    }

    /// How long joining took, once the assignment has come.
    pub(super) fn poll_rebalance_time(&mut self, now: Instant) -> Option<Duration> {
        self.state.poll_rebalance_time(now)
    }

    /// Whether the member has lost its partitions since the last call.
    pub(super) fn take_loss(&mut self) -> bool {
        std::mem::take(&mut self.state.is_lost)
    }

    /// The assignment that the member has been given since the last call.
    pub(super) fn take_target(&mut self) -> Option<BTreeSet<TopicPartition>> {
        self.state.new_target.take()
    }

    /// The view has changed, and the subscription may have.
    pub(super) fn handle_view(&mut self) {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.handle_view(),
            Protocol::Consumer(consumer) => consumer.handle_view(),
            Protocol::Undecided => {}
        }
    }

    /// The application has changed the topics. The member will be told its whole assignment again,
    /// since it may have revoked a part of it that it now wants back.
    pub(super) fn handle_subscription(&mut self) {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.handle_subscription(),
            Protocol::Consumer(consumer) => consumer.handle_subscription(),
            Protocol::Undecided => {}
        }
    }

    /// Whether the member's first JoinGroup is in flight, and another could take its place.
    pub(super) fn can_replace_join(&self) -> bool {
        matches!(&self.protocol, Protocol::Classic(classic) if classic.can_replace_join())
    }

    fn adopt(&mut self, protocol: GroupProtocol) {
        let config = self.config.clone();
        self.protocol = match protocol {
            GroupProtocol::Consumer => Protocol::Consumer(Box::new(ConsumerProtocol::new(config))),
            _ => Protocol::Classic(Box::new(ClassicProtocol::new(config))),
        };
    }

    /// The next request that the coordinator answers at once. Only one may be in flight.
    pub(super) fn poll_heartbeat(
        &mut self,
        context: &GroupContext<'_>,
        alarm: &mut Alarm,
    ) -> Option<MemberRequest> {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.poll_heartbeat(&mut self.state, context, alarm),
            Protocol::Consumer(consumer) => {
                consumer.poll_heartbeat(&mut self.state, context, alarm)
            }
            Protocol::Undecided if context.intent != Intent::Stay => None,
            Protocol::Undecided if has_consumer_protocol(context.versions) => {
                Some(self.config.describe_group())
            }
            Protocol::Undecided => {
                self.adopt(GroupProtocol::Classic);
                None
            }
        }
    }

    /// The next request that may wait for other members. Only one may be in flight.
    pub(super) fn poll_rebalance(
        &mut self,
        context: &GroupContext<'_>,
        alarm: &mut Alarm,
    ) -> Result<Option<MemberRequest>, GroupError> {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.poll_rebalance(&mut self.state, context, alarm),
            _ => Ok(None),
        }
    }

    pub(super) fn handle_reply(
        &mut self,
        reply: MemberReply,
        now: Instant,
    ) -> Result<(), GroupError> {
        let may_fall_back = self.config.settings.required_protocol().is_none();
        match (&mut self.protocol, reply) {
            (Protocol::Undecided, MemberReply::Described(reply)) => {
                let group = reply.groups.first();
                GroupError::check_coordinator(group.map_or(ErrorCode::NONE, |g| g.error_code))?;
                // DescribeGroups covers classic groups only. A group that has offsets but has never
                // had a member has no protocol type.
                self.adopt(
                    match group.is_some_and(|group| !group.protocol_type.is_empty()) {
                        true => GroupProtocol::Classic,
                        false => GroupProtocol::Consumer,
                    },
                );
            }
            (Protocol::Consumer(_), MemberReply::ConsumerHeartbeat(reply))
                if may_fall_back && consumer::is_protocol_unavailable(reply.error_code) =>
            {
                self.state.lose(now);
                self.adopt(GroupProtocol::Classic);
            }
            (Protocol::Consumer(consumer), reply) => {
                consumer.handle_reply(&mut self.state, reply, now)?
            }
            (Protocol::Classic(classic), reply) => {
                classic.handle_reply(&mut self.state, reply, now)?
            }
            (Protocol::Undecided, _) => {}
        }
        Ok(())
    }

    /// The requests in flight will not be answered.
    pub(super) fn handle_interruption(&mut self) {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.handle_interruption(),
            Protocol::Consumer(consumer) => consumer.handle_interruption(),
            Protocol::Undecided => {}
        }
    }

    /// Gives up the partitions if the session has expired, and returns whether it just has.
    pub(super) fn handle_timeout(&mut self, alarm: &mut Alarm) -> bool {
        let expiry = self.state.session_expiry();
        if !expiry.is_some_and(|at| alarm.reached(at)) {
            return false;
        }
        self.state.lose(alarm.now);
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.rejoin(),
            Protocol::Consumer(consumer) => consumer.rejoin(),
            Protocol::Undecided => {}
        }
        true
    }

    /// Whether the coordinator has been told of the intent to leave, or need not be.
    pub(super) fn has_left(&self) -> bool {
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

#[cfg(test)]
mod tests;
