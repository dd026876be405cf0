//! What a broker has to itself: an address, an age, a link and its sessions.

use std::io;
use std::time::Duration;

use steady_kafka_protocol::{BrokerId, ErrorCode};

use super::fetch_session::Sessions;
use super::share::ShareSessions;
use super::{Link, Model, invalid};
use crate::Release;

pub(crate) struct Broker {
    pub(crate) id: BrokerId,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) release: Release,
    pub(crate) running: bool,
    pub(crate) link: Link,
    pub(crate) sessions: Sessions,
    pub(crate) share_sessions: ShareSessions,
    /// How long after storing a Produce request it answers.
    pub(crate) ack_delay: Duration,
    /// It closes the connection on a larger request.
    pub(crate) request_max: Option<usize>,
    /// It has yet to get metadata from the controller.
    pub(crate) is_cache_empty: bool,
}

impl Broker {
    pub(crate) fn new(id: i32, release: Release) -> Self {
        Self {
            id: BrokerId(id),
            // No resolver answers for this top-level domain (RFC 6761).
            host: format!("broker-{id}.invalid"),
            port: 9092,
            release,
            running: true,
            link: Link::default(),
            sessions: Sessions::default(),
            share_sessions: ShareSessions::default(),
            ack_delay: Duration::ZERO,
            request_max: None,
            is_cache_empty: false,
        }
    }

    pub(crate) fn stop(&mut self) {
        self.running = false;
        self.link.cut();
        self.sessions.clear();
        self.share_sessions = ShareSessions::default();
    }
}

impl Model {
    /// For an id that came from the model itself.
    pub(crate) fn broker(&self, id: BrokerId) -> &Broker {
        &self.brokers[id.0 as usize]
    }

    pub(crate) fn broker_mut(&mut self, id: BrokerId) -> &mut Broker {
        &mut self.brokers[id.0 as usize]
    }

    /// A broker checks its metadata cache before it asks whether it leads or coordinates.
    pub(crate) fn check_cache(&self, id: BrokerId) -> Result<(), ErrorCode> {
        match self.broker(id).is_cache_empty {
            true => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            false => Ok(()),
        }
    }

    /// For an id that came from a test.
    pub(crate) fn find_broker(&mut self, id: i32) -> io::Result<&mut Broker> {
        let last = self.brokers.len() - 1;
        let found = self.brokers.iter_mut().find(|broker| broker.id.0 == id);
        found.ok_or_else(|| invalid(format!("there is no broker {id}: ids run from 0 to {last}")))
    }
}
