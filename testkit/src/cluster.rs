//! The handle that a test holds.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use steady_kafka_client::simulation::{self, Environment};
use steady_kafka_client::{Client, ClientBuilder};
use steady_kafka_consumer_group::Assignor;
use tokio::time::{Instant, sleep};

use crate::net::{Loopback, MemoryNetwork, Shared};
use crate::{
    BrokerControl, Fault, ForeignMember, GroupControl, LoggedCommit, LoggedPush, LoggedRequest,
    PartitionControl, QuotaControl, ShareGroupControl, TestClusterBuilder, TopicControl,
};

/// Longer than any default timeout of the client or of a group.
const PATIENCE: Duration = Duration::from_secs(600);

/// A Kafka cluster inside this process. Dropping it stops every broker.
///
/// ```no_run
/// # use steady_kafka_client::{Producer, Record, Result};
/// # use steady_kafka_testkit::{Api, Fault, TestCluster};
/// # async fn example() -> Result<()> {
/// let cluster = TestCluster::builder().topic("orders", 1).build();
/// let kafka = cluster.client().await;
/// let producer = Producer::builder(&kafka).build()?;
///
/// cluster.inject(Fault::lose_reply(Api::PRODUCE));
/// producer.send(Record::to("orders").value("paid")).await?;
/// assert_eq!(cluster.topic("orders").end_offsets(), [1]); // the retry made no duplicate
/// # Ok(()) }
/// ```
pub struct TestCluster {
    pub(crate) shared: Arc<Shared>,
    pub(crate) loopback: Option<Loopback>,
    next_seed: AtomicU64,
}

impl TestCluster {
    /// Plans a cluster.
    pub fn builder() -> TestClusterBuilder {
        TestClusterBuilder::default()
    }

    pub(crate) fn new(shared: Arc<Shared>, loopback: Option<Loopback>, seed: u64) -> Self {
        // Room for each seed's clients to have seeds of their own.
        Self {
            shared,
            loopback,
            next_seed: AtomicU64::new(seed.rotate_left(32)),
        }
    }

    /// A new client with default settings, connected to this cluster. Cancelling leaves nothing behind.
    ///
    /// # Panics
    /// If it cannot connect. [`client_builder`](Self::client_builder) gives the error instead.
    pub async fn client(&self) -> Client {
        or_fail(self.client_builder().connect().await)
    }

    /// A client builder that is pointed at this cluster. In memory it reaches nothing else.
    pub fn client_builder(&self) -> ClientBuilder {
        let builder = Client::builder().bootstrap(self.bootstrap());
        if self.loopback.is_some() {
            return builder;
        }
        let clock = self.shared.clock;
        let seed = self.next_seed.fetch_add(1, Ordering::Relaxed);
        let connector = MemoryNetwork(self.shared.clone());
        simulation::with_environment(
            builder,
            Environment::new(connector, move || clock.unix_millis(), seed),
        )
    }

    /// Every broker's address, joined by commas. Other programs can use it if the cluster
    /// [listens](TestClusterBuilder::listen).
    pub fn bootstrap(&self) -> String {
        self.brokers()
            .map(|broker| broker.address())
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The broker with this id.
    #[track_caller]
    pub fn broker(&self, id: i32) -> BrokerControl<'_> {
        or_fail(self.shared.look(|model| model.find_broker(id).map(drop)));
        BrokerControl::new(self, id)
    }

    /// Every broker, running or not.
    pub fn brokers(&self) -> impl Iterator<Item = BrokerControl<'_>> {
        let count = self.shared.look(|model| model.brokers.len());
        (0..).take(count).map(|id| BrokerControl::new(self, id))
    }

    /// The topic of this name, which need not exist yet.
    pub fn topic(&self, name: &str) -> TopicControl<'_> {
        TopicControl::new(&self.shared, name)
    }

    /// The names of all topics, `__consumer_offsets` among them, sorted.
    pub fn topics(&self) -> Vec<String> {
        self.shared
            .look(|model| model.topics.keys().cloned().collect())
    }

    /// One partition of a topic.
    pub fn partition(&self, topic: &str, index: i32) -> PartitionControl<'_> {
        PartitionControl::new(&self.shared, topic, index)
    }

    /// The consumer group with this id, which need not exist yet.
    pub fn group(&self, id: &str) -> GroupControl<'_> {
        GroupControl::new(&self.shared, id)
    }

    /// The share group with this id, which need not exist yet.
    pub fn share_group(&self, id: &str) -> ShareGroupControl<'_> {
        ShareGroupControl::new(&self.shared, id)
    }

    /// The quotas of the clients with this id. There are none at first.
    pub fn quota<'a>(&'a self, client_id: &'a str) -> QuotaControl<'a> {
        QuotaControl::new(&self.shared, client_id)
    }

    /// Joins a classic group as another client would, offering these assignors, best first. The
    /// first member to join a group leads it.
    ///
    /// # Panics
    /// Outside a Tokio runtime, or if there is no assignor.
    #[track_caller]
    pub fn foreign_member<'a>(
        &self,
        group: &str,
        topics: impl IntoIterator<Item = &'a str>,
        assignors: impl IntoIterator<Item = Assignor>,
    ) -> ForeignMember {
        let assignors = Some(Vec::from_iter(assignors)).filter(|all| !all.is_empty());
        let assignors = or_fail(assignors.ok_or("a member must offer an assignor"));
        let topics = topics.into_iter().map(Arc::from).collect();
        ForeignMember::join(self.shared.clone(), group, topics, assignors)
    }

    /// The time by which records are stamped, in milliseconds since the Unix epoch. It keeps pace
    /// with paused time.
    pub fn now_millis(&self) -> i64 {
        self.shared.clock.unix_millis()
    }

    /// The id of the broker that coordinates a transactional id.
    pub fn transaction_coordinator(&self, transactional_id: &str) -> Option<i32> {
        let broker = self
            .shared
            .look(|model| model.transaction_coordinator(transactional_id));
        broker.map(|id| id.0)
    }

    /// Changes the cluster's id, as if its addresses now led to another cluster. Open connections close.
    pub fn set_cluster_id(&self, id: &str) {
        self.shared.rewire(|model| {
            id.clone_into(&mut model.cluster_id);
            model
                .brokers
                .iter_mut()
                .for_each(|broker| broker.link.cut());
        });
    }

    /// Arms a fault. Where several could strike a request, the one injected first does.
    pub fn inject(&self, fault: Fault) {
        self.shared.look(|model| model.script.add(fault));
    }

    /// How many injected faults are not used up. Zero shows that a test really met its faults.
    pub fn pending_faults(&self) -> usize {
        self.shared.look(|model| model.script.pending())
    }

    /// How many requests have been struck, by the name of the fault's constructor.
    pub fn strikes(&self) -> Vec<(&'static str, u64)> {
        self.shared
            .look(|model| model.script.strikes.clone().into_iter().collect())
    }

    /// Disarms every injected fault.
    pub fn clear_faults(&self) {
        self.shared.look(|model| model.script.clear());
    }

    /// Waits until `condition` holds, such as `|| cluster.group("billing").backlog("orders") == 0`.
    /// On paused time that takes no real time. Cancelling has no effect.
    ///
    /// # Panics
    /// After ten minutes, saying `what` it was waiting for.
    pub async fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let began = Instant::now();
        while !condition() {
            let waited = began.elapsed();
            if waited >= PATIENCE {
                or_fail(Err(format!("waited {PATIENCE:?} in vain for {what}")))
            }
            sleep(waited / 50 + Duration::from_millis(1)).await;
        }
    }

    /// The last 100,000 requests, oldest first.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.shared
            .look(|model| model.journal.requests.iter().cloned().collect())
    }

    /// The last 100,000 offsets that clients have committed, oldest first. Those of a transaction
    /// count from when it commits.
    pub fn commits(&self) -> Vec<LoggedCommit> {
        self.shared
            .look(|model| model.journal.commits.iter().cloned().collect())
    }

    /// Asks all clients for the metrics whose names have these prefixes, in place of those that were
    /// wanted before. `*` stands for all. It needs [`TestClusterBuilder::metrics_plugin`].
    pub fn subscribe_to_metrics(&self, prefixes: &[&str], interval: Duration) {
        let prefixes = prefixes.iter().map(ToString::to_string).collect();
        (self.shared).look(|model| model.client_metrics.subscribe(prefixes, interval));
    }

    /// The last 1,000 pushes of metrics that brokers have taken, oldest first.
    pub fn pushed_metrics(&self) -> Vec<LoggedPush> {
        (self.shared).look(|model| model.client_metrics.pushes.iter().cloned().collect())
    }

    /// A line for each of the first 1,000 requests that were malformed, or of a kind or version that
    /// their broker lacks. Such a request can harm a real broker, so a test should find none.
    pub fn misunderstood(&self) -> Vec<String> {
        self.shared
            .look(|model| model.journal.misunderstood.clone())
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        self.shared
            .rewire(|model| model.brokers.iter_mut().for_each(|broker| broker.stop()));
    }
}

impl fmt::Debug for TestCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestCluster")
            .field("bootstrap", &self.bootstrap())
            .finish_non_exhaustive()
    }
}

/// Fails the test that asked for something impossible, at the line where it asked.
#[track_caller]
#[expect(
    clippy::panic,
    reason = "a mistake in a test should fail that test, like an assertion"
)]
pub(crate) fn or_fail<T>(result: Result<T, impl fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("test cluster: {error}"),
    }
}
