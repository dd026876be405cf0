//! One member of a classic group, and the requests of its that wait for an answer.

use std::time::Duration;

use bytes::Bytes;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::join_group::Protocol;
use steady_kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupResponse};
use tokio::sync::oneshot::Sender;
use tokio::time::Instant;

pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) assignment: Bytes,
    /// Whether it can be told that it leads but must keep the old assignment (KIP-814).
    pub(crate) can_skip_assignment: bool,
    pub(super) protocols: Vec<Protocol>,
    pub(super) session_timeout: Duration,
    pub(super) rebalance_timeout: Duration,
    pub(super) heard_at: Instant,
    pub(super) joining: Option<Sender<JoinGroupResponse>>,
    pub(super) syncing: Option<Sender<SyncGroupResponse>>,
}

impl Member {
    pub(crate) fn new(
        now: Instant,
        id: String,
        client_id: &str,
        request: JoinGroupRequest,
    ) -> Self {
        let session_timeout =
            Duration::from_millis(request.session_timeout_ms.try_into().unwrap_or(0));
        // Version 0 has no rebalance timeout, and the session timeout serves.
        let rebalance_timeout = request
            .rebalance_timeout_ms
            .try_into()
            .map_or(session_timeout, Duration::from_millis);
        Self {
            id,
            instance_id: request.group_instance_id,
            client_id: client_id.to_owned(),
            assignment: Bytes::new(),
            can_skip_assignment: false,
            protocols: request.protocols,
            session_timeout,
            rebalance_timeout,
            heard_at: now,
            joining: None,
            syncing: None,
        }
    }

    /// What it sent for an assignor, if it offers that one.
    pub(crate) fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols
            .iter()
            .find(|offer| offer.name == protocol)
            .map(|offer| &offer.metadata)
    }

    /// A member that waits for the coordinator owes it no heartbeat.
    pub(super) fn expiry(&self) -> Option<Instant> {
        (self.joining.is_none() && self.syncing.is_none())
            .then(|| self.heard_at + self.session_timeout)
    }

    /// Answers whatever it is waiting for with an error.
    pub(super) fn refuse(&mut self, now: Instant, error_code: ErrorCode) {
        self.answer_join(
            now,
            JoinGroupResponse {
                error_code,
                ..Default::default()
            },
        );
        self.answer_sync(
            now,
            SyncGroupResponse {
                error_code,
                ..Default::default()
            },
        );
    }

    pub(super) fn answer_join(&mut self, now: Instant, response: JoinGroupResponse) {
        if let Some(waiting) = self.joining.take() {
            self.heard_at = now;
            let _ = waiting.send(JoinGroupResponse {
                member_id: self.id.clone(),
                ..response
            });
        }
    }

    pub(super) fn answer_sync(&mut self, now: Instant, response: SyncGroupResponse) {
        if let Some(waiting) = self.syncing.take() {
            self.heard_at = now;
            let _ = waiting.send(response);
        }
    }
}
