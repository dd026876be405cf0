//! What a member wants to be, and what the group has made it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use crate::buffer::Identity;
use crate::settings::{ConsumerSettings, GroupProtocol};
use steady_kafka_client::internal::{Annotate, Backoff, broker_error};
use steady_kafka_client::{Error, ErrorKind};
use steady_kafka_protocol::ErrorCode;
use tokio::time::Instant;

use crate::TopicPartition;
use crate::support::OngoingError;

pub(super) const DEFAULT_SESSION: Duration = Duration::from_secs(45);

/// A member's fixed choices.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    pub(crate) group: Arc<str>,
    pub(crate) settings: ConsumerSettings,
    pub(crate) rack: Option<String>,
    pub(crate) seed: u64,
}

impl Profile {
    /// A setting that only the classic protocol has chooses that protocol.
    pub(super) fn required_protocol(&self) -> Option<GroupProtocol> {
        let ConsumerSettings {
            session_timeout,
            heartbeat_interval,
            assignors,
            ..
        } = &self.settings;
        let is_classic = session_timeout.or(*heartbeat_interval).is_some() || !assignors.is_empty();
        self.settings
            .group_protocol
            .or(is_classic.then_some(GroupProtocol::Classic))
    }
}

/// A reply that the membership cannot deal with by itself.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The coordinator must be looked up again.
    Coordinator(Error),
    Fatal(Error),
}

impl Failure {
    pub(crate) fn check_coordinator(code: ErrorCode) -> Result<(), Self> {
        match code {
            ErrorCode::NOT_COORDINATOR
            | ErrorCode::COORDINATOR_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => Err(Self::Coordinator(broker_error(code))),
            _ => Ok(()),
        }
    }
}

/// A request that got no reply.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Unsupported => Self::Fatal(error),
            _ => Self::Coordinator(error),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Standing {
    /// The partitions to hold from now on, until the handover takes note.
    pub(crate) new_target: Option<BTreeSet<TopicPartition>>,
    /// Set when what is held may already be another member's, until the handover takes note.
    pub(crate) is_lost: bool,
    pub(crate) identity: Option<Identity>,
    /// How long giving up partitions may take before the group goes on without this member.
    pub(crate) handover_time: Duration,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) session_timeout: Duration,
    /// Since when it has had no assignment that lasted a heartbeat.
    pub(crate) unsettled_since: Option<Instant>,
    /// Why it is not let in.
    pub(crate) trouble: Option<OngoingError>,
    /// Set when an assignment names a topic that the view lacks.
    pub(crate) wants_metadata: bool,
    /// When the coordinator last showed that the session lives.
    pub(super) confirmed_at: Option<Instant>,
    pub(super) not_before: Option<Instant>,
    backoff: Backoff,
}

impl Standing {
    pub(super) fn new(profile: &Profile, now: Instant) -> Self {
        Self {
            new_target: None,
            is_lost: false,
            identity: None,
            handover_time: profile.settings.max_poll_interval,
            rebalance_timeout: profile.settings.max_poll_interval,
            session_timeout: DEFAULT_SESSION,
            unsettled_since: Some(now),
            trouble: None,
            wants_metadata: false,
            confirmed_at: None,
            not_before: None,
            backoff: Backoff::new(
                Duration::from_millis(20),
                Duration::from_secs(2),
                profile.seed,
            ),
        }
    }

    pub(super) fn lose(&mut self, now: Instant) {
        (self.is_lost, self.new_target) = (true, None);
        (self.identity, self.confirmed_at) = (None, None);
        self.unsettled_since.get_or_insert(now);
    }

    /// It is out of the group by its own choice, which is nobody's trouble.
    pub(super) fn leave(&mut self) {
        (self.identity, self.confirmed_at, self.new_target) = (None, None, None);
        (self.unsettled_since, self.trouble) = (None, None);
    }

    pub(super) fn accept(&mut self, now: Instant) {
        (self.confirmed_at, self.trouble) = (Some(now), None);
    }

    pub(super) fn settle(&mut self) {
        self.unsettled_since = None;
        self.backoff.reset();
    }

    pub(super) fn back_off(&mut self, now: Instant) {
        self.not_before = Some(now + self.backoff.next_delay());
    }

    /// A refusal that may end when somebody mends its cause.
    pub(super) fn refuse(&mut self, error: Error, now: Instant) {
        OngoingError::note(&mut self.trouble, error, now);
        self.back_off(now);
    }
}

pub(super) fn fenced(error: Error) -> Failure {
    Failure::Fatal(error.advice("Another process runs with the same group.instance.id"))
}

pub(super) fn millis(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}
