//! One broker as the sender sees it: the state of the connection, and the partitions that are ready.
//!
//! Partitions take turns, so that they share a slow link. Idle ones are not listed and cost nothing.

use std::collections::VecDeque;

use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::net::Broker;
use crate::producer::PartitionKey;
use crate::producer::guarantees::ProduceFeatures;
use crate::producer::window::tuning::LATE;

/// It has a due time only while a partition is ready, and that is no later than any of theirs.
pub(super) struct BrokerQueue {
    broker: Broker,
    /// Set while a connection is open to where the broker now is.
    features: Option<ProduceFeatures>,
    connecting_since: Option<Instant>,
    is_asked_for_id: bool,
    /// Why the last dial or request failed, until a request is answered.
    failure: Option<Error>,
    ready: VecDeque<PartitionKey>,
    due: Option<Instant>,
    /// Whether a caller waits for a ready batch, which need not linger if nothing is in flight.
    is_awaited: bool,
    last_stored: Option<Instant>,
}

impl BrokerQueue {
    pub(super) fn new(broker: Broker) -> Self {
        Self {
            broker,
            features: None,
            connecting_since: None,
            is_asked_for_id: false,
            failure: None,
            ready: VecDeque::new(),
            due: None,
            is_awaited: false,
            last_stored: None,
        }
    }

    pub(super) fn broker(&self) -> &Broker {
        &self.broker
    }

    pub(super) fn features(&self) -> Option<ProduceFeatures> {
        self.features
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub(super) fn last_stored(&self) -> Option<Instant> {
        self.last_stored
    }

    pub(super) fn handle_metadata(&mut self, broker: &Broker) {
        self.features
            .take_if(|_| broker.address != self.broker.address);
        self.broker = broker.clone();
    }

    /// Whether to connect now, which the caller then does.
    pub(super) fn poll_connect(&mut self, now: Instant) -> bool {
        let is_due = self.features.is_none() && self.connecting_since.is_none();
        self.connecting_since = self.connecting_since.or(is_due.then_some(now));
        is_due
    }

    /// Whether it has not failed, and has had too little time to answer a new connection.
    pub(super) fn was_just_dialled(&self, now: Instant) -> bool {
        self.failure.is_none() && self.connecting_since.is_some_and(|at| now < at + LATE)
    }

    pub(super) fn handle_connected(&mut self, to: &Broker, result: Result<ProduceFeatures>) {
        self.connecting_since = None;
        match result {
            Ok(features) => self.features = (to.address == self.broker.address).then_some(features),
            Err(error) => self.failure = Some(error),
        }
    }

    pub(super) fn handle_disconnected(&mut self) {
        self.features = None;
    }

    pub(super) fn set_asked_for_id(&mut self, is_asked: bool) {
        self.is_asked_for_id = is_asked;
    }

    /// Whether a connection or a producer id has been asked for, and has not come.
    pub(super) fn is_setting_up(&self) -> bool {
        self.connecting_since.is_some() || self.is_asked_for_id
    }

    /// A request has ended with `failure` or with a response, which may have `stored` a batch.
    pub(super) fn handle_response(&mut self, failure: Option<Error>, stored: Option<Instant>) {
        (self.failure, self.last_stored) = (failure, stored.or(self.last_stored));
    }

    pub(super) fn ready(&self) -> &VecDeque<PartitionKey> {
        &self.ready
    }

    /// Notes a batch that may leave at `due`. With `key`, its partition joins the queue.
    pub(super) fn add(&mut self, key: Option<PartitionKey>, due: Instant, is_awaited: bool) {
        self.ready.extend(key);
        self.due = Some(self.due.map_or(due, |known| known.min(due)));
        self.is_awaited |= is_awaited;
    }

    pub(super) fn pop(&mut self) {
        self.ready.pop_front();
    }

    pub(super) fn retain(&mut self, keep: impl FnMut(&PartitionKey) -> bool) {
        self.ready.retain(keep);
    }

    /// Makes the partitions that are in the queue due, and forgets the times of those that have left.
    pub(super) fn restart(&mut self, now: Instant) {
        (self.due, self.is_awaited) = (Some(now).filter(|_| !self.ready.is_empty()), false);
    }

    /// When to gather the next request. `is_idle` says that none is in flight.
    pub(super) fn due(&self, is_idle: bool, now: Instant) -> Option<Instant> {
        let due = self.due.filter(|_| !self.ready.is_empty())?;
        Some(if self.is_awaited && is_idle { now } else { due })
    }
}
