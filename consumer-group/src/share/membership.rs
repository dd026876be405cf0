//! The member's place in its share group, which ShareGroupHeartbeat requests keep.
//!
//! Partitions are shared, so nothing is revoked: an assignment only says where to fetch. At most
//! one heartbeat is in flight, and a member that the group has dropped joins again.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, OngoingError, RetryState};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use tokio::time::Instant;

use super::PartitionId;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
const MIN_INTERVAL: Duration = Duration::from_millis(100);

pub(super) const UNSUPPORTED_ADVICE: &str = "Share groups need Kafka 4.2, 4.1 with the feature \
    share.version turned on, or a service that offers them. A consumer group works with any broker";

#[derive(Debug)]
pub(super) struct ShareMembership {
    /// Sent whole each time, so that each reply has the assignment and a lost one does no harm.
    request: ShareGroupHeartbeatRequest,
    assignment: BTreeSet<PartitionId>,
    unassigned_since: Option<Instant>,
    has_joined: bool,
    /// When the next heartbeat is due, or `None` while one is in flight.
    due: Option<Instant>,
    retry: RetryState,
}

impl ShareMembership {
    pub fn new(request: ShareGroupHeartbeatRequest, seed: u64, now: Instant) -> Self {
        Self {
            request,
            assignment: BTreeSet::new(),
            unassigned_since: None,
            has_joined: false,
            due: Some(now),
            retry: RetryState::new(seed),
        }
    }

    pub fn assignment(&self) -> &BTreeSet<PartitionId> {
        &self.assignment
    }

    /// Since when the member has been in the group with no partitions.
    pub fn unassigned_since(&self) -> Option<Instant> {
        self.unassigned_since
    }

    /// Whether the coordinator has ever accepted a heartbeat.
    pub fn has_joined(&self) -> bool {
        self.has_joined
    }

    pub fn error(&self) -> Option<&OngoingError> {
        self.retry.ongoing()
    }

    pub fn poll_heartbeat(&mut self, now: Instant) -> Option<ShareGroupHeartbeatRequest> {
        self.due.take_if(|due| *due <= now)?;
        Some(self.request.clone())
    }

    /// Makes the next heartbeat leave the group, and returns whether leaving is over. It is tried
    /// once, and only if the last heartbeat worked: the group loses nothing if the session expires.
    pub fn leave(&mut self, now: Instant) -> bool {
        if self.due.is_none() {
            return false;
        }
        self.due = Some(now);
        let was_sent =
            std::mem::replace(&mut self.request.member_epoch, LEAVE_EPOCH) == LEAVE_EPOCH;
        was_sent || !self.has_joined || self.error().is_some()
    }

    /// An error that this returns is fatal.
    pub fn handle_reply(
        &mut self,
        reply: Result<ShareGroupHeartbeatResponse>,
        now: Instant,
    ) -> Result<()> {
        self.due = Some(now);
        match reply {
            _ if self.request.member_epoch == LEAVE_EPOCH => Ok(()),
            Ok(reply) => {
                self.handle_success(reply, now);
                Ok(())
            }
            Err(error) => {
                self.retry.fail(error.clone(), now);
                self.due = Some(now + self.retry.remaining(now));
                self.handle_error(error)
            }
        }
    }

    fn handle_success(&mut self, reply: ShareGroupHeartbeatResponse, now: Instant) {
        self.retry.succeed();
        (self.request.member_epoch, self.has_joined) = (reply.member_epoch, true);
        if let Some(assignment) = reply.assignment {
            self.assignment.clear();
            for topic in assignment.topic_partitions {
                let partitions = topic.partitions.iter();
                (self.assignment).extend(partitions.map(|&index| (topic.topic_id, index)));
            }
        }
        let mut interval = Duration::from_millis(reply.heartbeat_interval_ms.max(0) as u64);
        if self.assignment.is_empty() {
            // A new group has partitions only once their state is set up, which takes a moment.
            // So the heartbeats start close together, and slow down as the wait grows.
            let waited = now - *self.unassigned_since.get_or_insert(now);
            interval = interval.min(waited / 2);
        } else {
            self.unassigned_since = None;
        }
        self.due = Some(now + interval.max(MIN_INTERVAL));
    }

    /// Returns the error unless another heartbeat may succeed.
    fn handle_error(&mut self, error: Error) -> Result<()> {
        let is_joining = self.request.member_epoch == JOIN_EPOCH;
        let error = match error.code().map(ErrorCode) {
            Some(ErrorCode::GROUP_ID_NOT_FOUND) if is_joining => error
                .with_kind(ErrorKind::Config)
                .advice("A group of another kind has this name. Choose a new one"),
            Some(
                ErrorCode::UNKNOWN_MEMBER_ID
                | ErrorCode::FENCED_MEMBER_EPOCH
                | ErrorCode::GROUP_ID_NOT_FOUND,
            ) => {
                self.request.member_epoch = JOIN_EPOCH;
                self.assignment.clear();
                return Ok(());
            }
            _ if error.kind() == ErrorKind::Unsupported => error.advice(UNSUPPORTED_ADVICE),
            // A running member waits for a withdrawn right to return, or for room in a full group.
            _ if error.is_retriable() || (self.has_joined && !error.is_fatal()) => return Ok(()),
            _ => error,
        };
        let group = &self.request.group_id;
        Err(error
            .context(format_args!("cannot join share group {group:?}"))
            .fatal())
    }
}
