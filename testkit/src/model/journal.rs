//! The record of what clients have sent. It is bounded, for clusters that serve for days.

use std::collections::VecDeque;
use std::fmt::Display;

use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

use super::Model;
use super::group::Committed;
use crate::{LoggedCommit, LoggedRequest};

const MAX_REQUESTS: usize = 100_000;
const MAX_COMMITS: usize = 100_000;
const MAX_MISUNDERSTOOD: usize = 1000;

pub(crate) struct Journal {
    pub(crate) started: Instant,
    pub(crate) requests: VecDeque<LoggedRequest>,
    pub(crate) commits: VecDeque<LoggedCommit>,
    pub(crate) misunderstood: Vec<String>,
    requests_ever: u64,
    connections_ever: u64,
}

impl Journal {
    pub(super) fn new(started: Instant) -> Self {
        Self {
            started,
            requests: VecDeque::new(),
            commits: VecDeque::new(),
            misunderstood: Vec::new(),
            requests_ever: 0,
            connections_ever: 0,
        }
    }

    pub(crate) fn next_connection(&mut self) -> u64 {
        self.connections_ever += 1;
        self.connections_ever - 1
    }

    /// Returns a number that no other request has.
    pub(crate) fn record(&mut self, request: LoggedRequest) -> u64 {
        if self.requests.len() == MAX_REQUESTS {
            self.requests.pop_front();
        }
        self.requests.push_back(request);
        self.requests_ever += 1;
        self.requests_ever
    }

    pub(crate) fn complain(&mut self, broker: BrokerId, what: impl Display) {
        if self.misunderstood.len() < MAX_MISUNDERSTOOD {
            self.misunderstood
                .push(format!("broker {broker} was sent {what}"));
        }
    }
}

impl Model {
    /// Makes a client's commit take effect, and records that.
    pub(crate) fn commit(&mut self, group: &str, topic: &str, partition: i32, to: Committed) {
        if self.journal.commits.len() == MAX_COMMITS {
            self.journal.commits.pop_front();
        }
        self.journal.commits.push_back(LoggedCommit {
            at: self.now - self.journal.started,
            group: group.to_owned(),
            topic: topic.to_owned(),
            partition,
            offset: to.offset,
        });
        let group = self.groups.entry(group.to_owned()).or_default();
        group.commit(self.now, topic, partition, to);
    }
}
