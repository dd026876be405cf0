//! This member's identity, assignment and session, in the same terms for both protocols.
//!
//! Only the protocols write it. A member that has lost its place has neither an identity nor a
//! target assignment, and its session can expire only after the coordinator has confirmed it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::Error;
use steady_kafka_client::internal::{Annotate, OngoingError, RetryState};
use tokio::time::Instant;

use super::config::{DEFAULT_SESSION_TIMEOUT, MemberConfig};
use crate::TopicPartition;
use crate::buffer::MemberIdentity;
use crate::group::error::GroupError;

/// The metadata that a member lacks.
#[derive(Debug, Default)]
pub(in crate::group) enum MissingMetadata {
    #[default]
    None,
    /// The leader has assigned without these topics.
    Topics(Vec<Arc<str>>),
    /// An assignment has a topic id that the view cannot name.
    TopicId,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::group) struct GroupTimeouts {
    pub(in crate::group) session: Duration,
    pub(in crate::group) rebalance: Duration,
    /// How long a revocation may take before the group goes on without this member.
    pub(in crate::group) revocation: Duration,
}

#[derive(Debug)]
pub(in crate::group) struct MemberState {
    /// The partitions to own from now on, until the reconciler takes them.
    pub(super) new_target: Option<BTreeSet<TopicPartition>>,
    /// Set when the owned partitions may be another member's, until the reconciler takes note.
    pub(super) is_lost: bool,
    pub(super) identity: Option<MemberIdentity>,
    pub(super) timeouts: GroupTimeouts,
    pub(super) missing_metadata: MissingMetadata,
    rebalancing_since: Option<Instant>,
    /// Since when the member has been joining, until it is given an assignment.
    joining_since: Option<Instant>,
    error: Option<OngoingError>,
    /// When the coordinator last showed that the session is alive.
    confirmed_at: Option<Instant>,
    /// Only delays requests. An accepted request ends `error`, but the delay keeps growing until the
    /// member is stable.
    retry: RetryState,
}

impl MemberState {
    pub(super) fn new(config: &MemberConfig, now: Instant) -> Self {
        let rebalance = config.settings.max_poll_interval;
        Self {
            new_target: None,
            is_lost: false,
            identity: None,
            timeouts: GroupTimeouts {
                session: DEFAULT_SESSION_TIMEOUT,
                rebalance,
                revocation: rebalance,
            },
            missing_metadata: MissingMetadata::None,
            rebalancing_since: Some(now),
            joining_since: Some(now),
            error: None,
            confirmed_at: None,
            retry: RetryState::new(config.seed),
        }
    }

    pub(in crate::group) fn identity(&self) -> Option<&MemberIdentity> {
        self.identity.as_ref()
    }

    pub(in crate::group) fn timeouts(&self) -> GroupTimeouts {
        self.timeouts
    }

    pub(in crate::group) fn missing_metadata(&self) -> &MissingMetadata {
        &self.missing_metadata
    }

    pub(in crate::group) fn has_new_target(&self) -> bool {
        self.new_target.is_some()
    }

    /// Since when the member has had no assignment that lasted for a heartbeat.
    pub(in crate::group) fn rebalancing_since(&self) -> Option<Instant> {
        self.rebalancing_since
    }

    /// Why the group does not admit the member.
    pub(in crate::group) fn error(&self) -> Option<&OngoingError> {
        self.error.as_ref()
    }

    /// When the coordinator must be assumed to have removed the member.
    pub(in crate::group) fn session_expiry(&self) -> Option<Instant> {
        Some(self.confirmed_at? + self.timeouts.session)
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry.retry_at()
    }

    pub(super) fn begin_rebalance(&mut self, now: Instant) {
        self.rebalancing_since.get_or_insert(now);
        self.joining_since.get_or_insert(now);
    }

    pub(super) fn poll_rebalance_time(&mut self, now: Instant) -> Option<Duration> {
        let is_assigned = self.has_new_target();
        Some(now - self.joining_since.take_if(|_| is_assigned)?)
    }

    pub(super) fn end_rebalance(&mut self) {
        self.rebalancing_since = None;
        self.joining_since = self.joining_since.filter(|_| self.has_new_target());
        self.retry.succeed();
    }

    /// The member is out of the group against its will.
    pub(super) fn lose(&mut self, now: Instant) {
        (self.is_lost, self.new_target) = (true, None);
        (self.identity, self.confirmed_at) = (None, None);
        self.begin_rebalance(now);
    }

    /// The member is out of the group by its own choice, which is not a problem.
    pub(super) fn leave(&mut self) {
        (self.identity, self.confirmed_at, self.new_target) = (None, None, None);
        self.joining_since = None;
        (self.rebalancing_since, self.error) = (None, None);
    }

    /// The coordinator has shown that the session is alive.
    pub(super) fn confirm(&mut self, now: Instant) {
        self.confirmed_at = Some(now);
    }

    /// The coordinator has admitted the member.
    pub(super) fn accept(&mut self, now: Instant) {
        (self.confirmed_at, self.error) = (Some(now), None);
    }

    pub(super) fn back_off(&mut self, now: Instant) {
        self.retry.back_off(now);
    }

    /// Records an error that may end when somebody fixes its cause, and delays the next attempt.
    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        OngoingError::note(&mut self.error, error, now);
        self.back_off(now);
    }
}

pub(super) fn fenced(error: Error) -> GroupError {
    GroupError::Fatal(error.advice("Another process runs with the same group.instance.id"))
}

pub(super) fn millis(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}
