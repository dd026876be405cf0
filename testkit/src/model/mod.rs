//! Everything that the cluster knows, as one synchronous state machine.
//!
//! It has no timers. [`Model::advance`] replays whatever has fallen due, each thing at its own time,
//! so the outcome does not depend on how often anybody looks.

mod batch;
mod broker;
mod client_metrics;
mod compaction;
pub(crate) mod fetch_session;
pub(crate) mod group;
mod journal;
mod leadership;
mod link;
mod log;
mod producers;
pub(crate) mod quota;
pub(crate) mod share;
mod topic;
pub(crate) mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::batch::{Batch, Role};
pub(crate) use self::broker::Broker;
use self::client_metrics::ClientMetrics;
use self::group::{Group, OFFSETS_PARTITIONS, OFFSETS_TOPIC};
use self::journal::Journal;
pub(crate) use self::link::Link;
pub(crate) use self::log::Log;
use self::quota::ClientQuotas;
use self::share::{GroupConfigs, ShareGroup};
pub(crate) use self::topic::{Partition, Topic, check_config};
use self::transactions::Transaction;
use crate::fault::Script;
use crate::{Api, Quirk};

pub(crate) struct Model {
    pub(crate) now: Instant,
    pub(crate) started_unix_millis: i64,
    pub(crate) cluster_id: String,
    /// Indexed by id.
    pub(crate) brokers: Vec<Broker>,
    pub(crate) topics: BTreeMap<String, Topic>,
    pub(crate) groups: BTreeMap<String, Group>,
    /// No id is both here and in `groups`.
    pub(crate) share_groups: BTreeMap<String, ShareGroup>,
    /// By group id. They can be set before the group exists, and outlast it.
    pub(crate) group_configs: BTreeMap<String, GroupConfigs>,
    transactions: BTreeMap<String, Transaction>,
    /// By client id.
    pub(crate) quotas: BTreeMap<String, ClientQuotas>,
    pub(crate) client_metrics: ClientMetrics,
    pub(crate) auto_create_topics: bool,
    /// `None` leaves it to each broker's release.
    pub(crate) offsets_retention: Option<Duration>,
    pub(crate) quirks: BTreeSet<Quirk>,
    pub(crate) missing_apis: BTreeSet<Api>,
    pub(crate) connections_max_idle: Option<Duration>,
    pub(crate) script: Script,
    pub(crate) journal: Journal,
    /// The replication factor of a topic that asks for none.
    pub(crate) replicas: i32,
    last_id: i32,
}

impl Model {
    pub(crate) fn new(now: Instant, brokers: Vec<Broker>, replicas: i32) -> Self {
        let mut model = Self {
            now,
            started_unix_millis: 0,
            cluster_id: "steady-kafka-testkit-A".to_owned(),
            brokers,
            topics: BTreeMap::new(),
            groups: BTreeMap::new(),
            share_groups: BTreeMap::new(),
            group_configs: BTreeMap::new(),
            transactions: BTreeMap::new(),
            quotas: BTreeMap::new(),
            client_metrics: ClientMetrics::default(),
            auto_create_topics: true,
            offsets_retention: None,
            quirks: BTreeSet::new(),
            missing_apis: BTreeSet::new(),
            connections_max_idle: None,
            script: Script::default(),
            journal: Journal::new(now),
            replicas,
            last_id: 0,
        };
        model.add_partitions(OFFSETS_TOPIC, OFFSETS_PARTITIONS, replicas);
        model
    }

    pub(crate) fn advance(&mut self, now: Instant) {
        if now > self.now {
            self.now = now;
            self.expire_transactions();
            self.advance_groups();
            self.advance_share_groups();
        }
    }

    pub(crate) fn unix_millis(&self) -> i64 {
        self.started_unix_millis + (self.now - self.journal.started).as_millis() as i64
    }

    /// A positive number that no topic, producer, member or session has had.
    pub(crate) fn fresh_id(&mut self) -> i32 {
        self.last_id = self.last_id % i32::MAX + 1;
        self.last_id
    }
}

/// A test asked for something that cannot be.
pub(crate) fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}
