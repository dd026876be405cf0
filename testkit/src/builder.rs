//! What a cluster shall look like, checked before anything is allocated.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Broker, Model, invalid};
use crate::net::{Loopback, Shared};
use crate::{Api, Quirk, Release, TestCluster};

const MAX_BROKERS: i32 = 100;

/// The plan of a [`TestCluster`]: one broker of the newest release, in memory, with no topics.
#[derive(Clone, Debug)]
#[must_use]
pub struct TestClusterBuilder {
    brokers: i32,
    replicas: Option<i32>,
    release: Release,
    exceptions: Vec<(i32, Release)>,
    topics: Vec<(String, i32)>,
    auto_create_topics: bool,
    offsets_retention_minutes: Option<u32>,
    quirks: BTreeSet<Quirk>,
    missing_apis: BTreeSet<Api>,
    connections_max_idle: Option<Duration>,
    port: Option<u16>,
    seed: u64,
}

/// Brokers offer these only if they have a plug-in for them.
const METRICS_APIS: [Api; 2] = [Api::GET_TELEMETRY_SUBSCRIPTIONS, Api::PUSH_TELEMETRY];

impl Default for TestClusterBuilder {
    fn default() -> Self {
        Self {
            brokers: 1,
            replicas: None,
            release: Release::default(),
            exceptions: Vec::new(),
            topics: Vec::new(),
            auto_create_topics: true,
            offsets_retention_minutes: None,
            quirks: BTreeSet::new(),
            missing_apis: METRICS_APIS.into(),
            connections_max_idle: None,
            port: None,
            seed: 0,
        }
    }
}

impl TestClusterBuilder {
    /// The number of brokers, from 1 to 100. Their ids count from 0.
    pub fn brokers(mut self, count: i32) -> Self {
        self.brokers = count;
        self
    }

    /// The replication factor of topics, `__consumer_offsets` included. The default is 3, or
    /// the number of brokers if that is less.
    pub fn replicas(mut self, count: i32) -> Self {
        self.replicas = Some(count);
        self
    }

    /// The release that the brokers imitate.
    pub fn release(mut self, release: Release) -> Self {
        self.release = release;
        self
    }

    /// Makes one broker of another release than the rest, as in a rolling upgrade.
    pub fn broker_release(mut self, broker: i32, release: Release) -> Self {
        self.exceptions.push((broker, release));
        self
    }

    /// Adds a topic of 1 to 100,000 partitions. Partition `p` starts out led by broker `p % brokers`.
    pub fn topic(mut self, name: impl Into<String>, partitions: i32) -> Self {
        self.topics.push((name.into(), partitions));
        self
    }

    /// Whether a Metadata request may create the topics it names. As in Kafka, the default is yes.
    pub fn auto_create_topics(mut self, allowed: bool) -> Self {
        self.auto_create_topics = allowed;
        self
    }

    /// The brokers' `offsets.retention.minutes`, at least 1. As in Kafka, the default is a week, or a
    /// day before 2.0.
    ///
    /// | The group | An offset expires this long after |
    /// |---|---|
    /// | has a member that subscribes to the topic | never, but before Kafka 2.1 its last commit |
    /// | is a classic group that has lost all its members | the last member left |
    /// | is any other, such as an empty one under the consumer protocol | its last commit |
    pub fn offsets_retention_minutes(mut self, minutes: u32) -> Self {
        self.offsets_retention_minutes = Some(minutes);
        self
    }

    /// Makes the brokers differ from Apache Kafka as another implementation does. Call it once for
    /// each quirk.
    pub fn quirk(mut self, quirk: Quirk) -> Self {
        self.quirks.insert(quirk);
        self
    }

    /// Takes an API away from the brokers, whatever their release, as a service does that lacks a feature.
    pub fn without_api(mut self, api: Api) -> Self {
        self.missing_apis.insert(api);
        self
    }

    /// Gives the brokers of release 4.4 a plug-in that takes clients' metrics (KIP-714). None are
    /// wanted until [`TestCluster::subscribe_to_metrics`] is called.
    pub fn metrics_plugin(mut self) -> Self {
        self.missing_apis.retain(|api| !METRICS_APIS.contains(api));
        self
    }

    /// Makes brokers close a connection that has carried no request for this long, as Azure Event Hubs
    /// does after 240 s. By default they never do.
    pub fn connections_max_idle(mut self, time: Duration) -> Self {
        self.connections_max_idle = Some(time);
        self
    }

    /// Serves on 127.0.0.1 instead of in memory, so that any client can connect. Broker `n` listens
    /// on `port + n`, or on a free port if `port` is 0. The cluster then has a thread of its own and
    /// runs on real time.
    pub fn listen(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Seeds the random choices of the cluster's in-memory clients, such as their back-off.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Starts the cluster.
    ///
    /// # Panics
    /// Where [`try_build`](Self::try_build) fails.
    #[track_caller]
    pub fn build(self) -> TestCluster {
        crate::cluster::or_fail(self.try_build())
    }

    /// Starts the cluster.
    ///
    /// # Errors
    /// If a number or a topic's name is out of bounds, or a port cannot be listened on.
    pub fn try_build(self) -> io::Result<TestCluster> {
        let count = self.brokers;
        if !(1..=MAX_BROKERS).contains(&count) {
            return Err(invalid(format!(
                "a cluster has 1 to {MAX_BROKERS} brokers, not {count}"
            )));
        }
        let replicas = self.replicas.unwrap_or(count.min(3));
        if !(1..=count).contains(&replicas) {
            return Err(invalid(format!(
                "{count} brokers can hold 1 to {count} replicas, not {replicas}"
            )));
        }
        if self.offsets_retention_minutes == Some(0) {
            return Err(invalid(
                "offsets are kept for at least 1 minute, not 0".to_owned(),
            ));
        }
        let brokers = (0..count).map(|id| Broker::new(id, self.release)).collect();
        let clock = crate::net::Clock::start(self.port.is_some());
        let mut model = Model::new(clock.now(), brokers, replicas);
        model.started_unix_millis = clock.unix_millis();
        model.auto_create_topics = self.auto_create_topics;
        (model.quirks, model.missing_apis) = (self.quirks, self.missing_apis);
        model.connections_max_idle = self.connections_max_idle;
        model.offsets_retention = self
            .offsets_retention_minutes
            .map(|minutes| Duration::from_secs(60) * minutes);
        for (id, release) in self.exceptions {
            model.find_broker(id)?.release = release;
        }
        for (name, partitions) in &self.topics {
            model.create_topic(name, *partitions)?;
        }
        let shared = Arc::new(Shared::new(model, clock));
        let loopback = self
            .port
            .map(|port| Loopback::start(&shared, port))
            .transpose()?;
        Ok(TestCluster::new(shared, loopback, self.seed))
    }
}
