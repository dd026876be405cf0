//! The member's place in its group, kept by heartbeats.
//!
//! Partitions are shared, so an assignment needs no handover: it only says where to fetch.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Backoff, Broker};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use tokio::time::Instant;

use super::Part;
use crate::support::OngoingError;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

/// A heartbeat to send.
#[derive(Debug)]
pub(super) struct Heartbeat {
    /// `None` if it must be looked up.
    pub coordinator: Option<Broker>,
    pub request: ShareGroupHeartbeatRequest,
}

#[derive(Debug)]
pub(super) struct Membership {
    pub assignment: BTreeSet<Part>,
    /// Since when the member has been in the group with no partitions.
    pub idle_since: Option<Instant>,
    pub trouble: Option<OngoingError>,
    pub has_joined: bool,
    /// Sent whole each time, so that each reply has the assignment and a lost one does no harm.
    request: ShareGroupHeartbeatRequest,
    coordinator: Option<Broker>,
    /// `None` while one is in flight.
    due: Option<Instant>,
    backoff: Backoff,
}

impl Membership {
    pub fn new(request: ShareGroupHeartbeatRequest, seed: u64, now: Instant) -> Self {
        Self {
            assignment: BTreeSet::new(),
            idle_since: None,
            trouble: None,
            has_joined: false,
            request,
            coordinator: None,
            due: Some(now),
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(2), seed),
        }
    }

    pub fn poll(&mut self, now: Instant) -> Option<Heartbeat> {
        self.due.take_if(|due| *due <= now)?;
        Some(Heartbeat {
            coordinator: self.coordinator.take(),
            request: self.request.clone(),
        })
    }

    /// Makes the next heartbeat the last, and returns whether that is done. It is tried once: the
    /// group loses nothing by waiting for the session to time out.
    pub fn leave(&mut self, now: Instant) -> bool {
        if self.due.is_none() {
            return false;
        }
        self.due = Some(now);
        let left = std::mem::replace(&mut self.request.member_epoch, LEAVING) == LEAVING;
        left || self.coordinator.is_none()
    }

    /// An error is fatal.
    pub fn handle(
        &mut self,
        reply: Result<(Broker, ShareGroupHeartbeatResponse)>,
        now: Instant,
    ) -> Result<()> {
        self.due = Some(now + self.backoff.next_delay());
        match reply {
            _ if self.request.member_epoch == LEAVING => {}
            Ok((coordinator, reply)) => {
                (self.coordinator, self.trouble) = (Some(coordinator), None);
                self.accepted(reply, now);
            }
            Err(error) => {
                let error = self.refused(error)?;
                OngoingError::note(&mut self.trouble, error, now);
            }
        }
        Ok(())
    }

    fn accepted(&mut self, reply: ShareGroupHeartbeatResponse, now: Instant) {
        (self.request.member_epoch, self.has_joined) = (reply.member_epoch, true);
        if let Some(assignment) = reply.assignment {
            self.assignment = (assignment.topic_partitions.iter())
                .flat_map(|topic| {
                    topic
                        .partitions
                        .iter()
                        .map(|&index| (topic.topic_id, index))
                })
                .collect();
        }
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.max(100) as u64);
        if self.assignment.is_empty() {
            // A new group has partitions only once their state is set up, which takes a moment.
            // So the back-off stands in for the interval.
            self.idle_since.get_or_insert(now);
            self.due = self.due.min(Some(now + interval));
        } else {
            self.backoff.reset();
            (self.idle_since, self.due) = (None, Some(now + interval));
        }
    }

    /// Returns the error as `Ok` if trying again may help.
    fn refused(&mut self, error: Error) -> Result<Error> {
        let joining = self.request.member_epoch == JOINING;
        let error = match error.code().map(ErrorCode) {
            Some(ErrorCode::GROUP_ID_NOT_FOUND) if joining => error
                .with_kind(ErrorKind::Config)
                .advice("A group of another kind has this name. Choose a new one"),
            Some(
                ErrorCode::UNKNOWN_MEMBER_ID
                | ErrorCode::FENCED_MEMBER_EPOCH
                | ErrorCode::GROUP_ID_NOT_FOUND,
            ) => {
                self.request.member_epoch = JOINING;
                self.assignment.clear();
                return Ok(error);
            }
            _ if error.kind() == ErrorKind::Unsupported => error.advice(NEEDS),
            // A right that is withdrawn, or a full group, is a problem that can pass.
            _ if error.is_retriable() || (self.has_joined && !error.is_fatal()) => {
                return Ok(error);
            }
            _ => error,
        };
        let group = &self.request.group_id;
        Err(error
            .context(format_args!("cannot join share group {group:?}"))
            .fatal())
    }
}

pub(super) const NEEDS: &str = "Share groups need Kafka 4.2, or 4.1 with the feature \
    share.version turned on. A consumer group works with any broker";
