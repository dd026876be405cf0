//! The handle through which producers, consumers and admin get metadata and connections.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_protocol::BrokerId;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::any_broker::{AnyBroker, HEDGE_DELAY};
use super::driver::{self, ClusterState};
use super::refresh::Refresher;
use super::{CoordinatorKey, LeaderHints, Topic, View, coordinator_key, ping};
use crate::config::Settings;
use crate::environment::Environment;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::{LinkHealth, Timings};
use crate::latest::Latest;
use crate::net::{Broker, Connection, Dialer, Lane, Link, Pool};
use crate::pause::Stopwatch;
use crate::task::{Task, lock};

/// How long the first connection may fail before a warning is logged.
const WARN_AFTER: Duration = Duration::from_secs(3);

/// The handle to a client's metadata and general connections. Its task ends with the last clone.
#[derive(Clone, Debug)]
pub struct Cluster {
    shared: Arc<ClusterState>,
    timings: Timings,
    _task: Arc<Task>,
}

/// Keeps a topic, or every topic, in the view for as long as it lives.
#[derive(Debug)]
pub struct Interest {
    shared: Arc<ClusterState>,
    topic: Option<Arc<str>>,
}

impl Drop for Interest {
    fn drop(&mut self) {
        lock(&self.shared.refresher).drop_interest(&self.topic);
    }
}

impl Cluster {
    /// Starts the task, and waits until a broker has answered.
    pub(crate) async fn connect(settings: Settings, environment: Environment) -> Result<Self> {
        let cluster = Self::start(settings, environment);
        let settings = &cluster.settings().client;
        let (mut stopwatch, mut has_warned) = (Stopwatch::start(), false);
        let mut cause = Error::new(ErrorKind::Timeout, "no broker answered");
        // The task begins with a refresh, and repeats it until one succeeds.
        let mut refresh = 0;
        while let Some(view) = stopwatch
            .timeout(settings.connect_timeout, cluster.view_after(refresh + 1))
            .await
        {
            refresh = view.refresh;
            let Some(error) = view.failure.clone() else {
                return Ok(cluster.clone());
            };
            if !error.is_retriable() {
                return Err(error);
            }
            cause = error;
            if stopwatch.elapsed() >= WARN_AFTER && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    target: "steady_kafka::net",
                    event = "still_connecting",
                    "no broker reached yet, and trying for {} s in all: {cause}",
                    settings.connect_timeout.as_secs(),
                );
            }
        }
        let (list, seconds) = (&settings.bootstrap, settings.connect_timeout.as_secs());
        if cause.kind() != ErrorKind::Credentials {
            cause = cause.advice("Check the addresses, and that a broker is running there");
        }
        Err(cause.context(format_args!(
            "could not reach Kafka at {list:?} in {seconds} s"
        )))
    }

    /// Starts the task, without waiting for a broker.
    pub(crate) fn start(settings: Settings, environment: Environment) -> Self {
        let dialer = Arc::new(Dialer::new(settings, environment));
        let (settings, environment) = (&dialer.settings.client, &dialer.environment);
        let pool = Pool::new(dialer.clone(), Lane::General);
        let refresher = Refresher::new(
            settings.metadata_max_age,
            environment.seed(),
            Instant::now(),
        );
        let shared = Arc::new(ClusterState {
            any_broker: AnyBroker::new(pool, &settings.bootstrap, environment.seed()),
            refresher: Mutex::new(refresher),
            wake: Notify::new(),
            coordinated: Mutex::default(),
            view: Latest::new(Arc::default()),
            dialer,
        });
        let state = shared.clone();
        let on_death = move |error| {
            state.publish(|_, old| {
                let mut view = old.clone();
                (view.failure, view.refresh) = (Some(error), u64::MAX);
                Some(view)
            });
        };
        let task = Task::spawn("metadata", driver::run(shared.clone()), on_death);
        Self {
            shared,
            timings: Timings::default(),
            _task: Arc::new(task),
        }
    }

    /// A handle for a new producer or consumer, which has [timings](Self::timings) of its own.
    pub fn with_own_timings(self) -> Self {
        let timings = Timings::default();
        Self { timings, ..self }
    }

    /// What has been measured in the [pools](Self::pool) of this handle and its clones.
    pub fn timings(&self) -> &Timings {
        &self.timings
    }

    /// The client's settings.
    pub fn settings(&self) -> &Settings {
        &self.shared.dialer.settings
    }

    /// The client's network, wall clock and seed.
    pub fn environment(&self) -> &Environment {
        &self.shared.dialer.environment
    }

    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.shared.dialer.cluster_id()
    }

    /// Adds to an error about a silent `broker` that its advertised address has never worked, if so.
    pub fn with_address_hint(&self, broker: &Broker, error: Error) -> Error {
        self.shared.dialer.with_address_hint(broker, error)
    }

    /// The measured link to one broker.
    pub fn link(&self, broker: BrokerId) -> Link {
        self.shared.dialer.link(broker)
    }

    /// The measured links to all brokers in use.
    pub fn links(&self) -> Vec<LinkHealth> {
        self.shared.dialer.links()
    }

    /// A new pool, whose connections its owner shares with nobody.
    pub fn pool(&self, lane: Lane) -> Pool {
        self.general().sibling(lane, self.timings.clone())
    }

    /// A new pool for Produce or Fetch requests. If a broker advertises a bootstrap address, the pool
    /// may take the client's connection to it instead of opening one.
    pub fn pool_for_records(&self, lane: Lane) -> Pool {
        self.general().reusing_sibling(lane, self.timings.clone())
    }

    /// The client's pool for quick requests.
    pub fn general(&self) -> &Pool {
        &self.shared.any_broker.pool
    }

    /// The latest view.
    pub fn view(&self) -> Arc<View> {
        self.shared.view.get()
    }

    /// Follows the views, from the present one. One with a fatal failure is the last.
    pub fn watch(&self) -> Latest<Arc<View>> {
        self.shared.view.clone()
    }

    /// Keeps `topic` in the view, from a refresh that begins at once.
    pub fn track(&self, topic: Arc<str>) -> Interest {
        self.interest(Some(topic))
    }

    /// Keeps `topics` in the view, and waits until it has the present partitions of each.
    pub async fn follow(&self, topics: &BTreeSet<Arc<str>>) -> Result<Vec<Interest>> {
        // Under one lock, so that one refresh serves the new topics and the demand.
        let (interests, number) = {
            let mut refresher = lock(&self.shared.refresher);
            let track = |name: &Arc<str>| self.add_interest(&mut refresher, Some(name.clone()));
            let interests: Vec<_> = topics.iter().map(track).collect();
            // Another user of the client may have left an older count of partitions in the view, or an
            // older list of topics for a caller that also tracks all of them.
            (interests, refresher.demand(None))
        };
        self.shared.wake.notify_one();
        self.view_after(number).await;
        for name in topics {
            self.wait_for_topic(name).await?;
        }
        Ok(interests)
    }

    /// Keeps every topic in the view.
    pub fn track_all(&self) -> Interest {
        self.interest(None)
    }

    fn interest(&self, topic: Option<Arc<str>>) -> Interest {
        let interest = self.add_interest(&mut lock(&self.shared.refresher), topic);
        self.shared.wake.notify_one();
        interest
    }

    fn add_interest(&self, refresher: &mut Refresher, topic: Option<Arc<str>>) -> Interest {
        refresher.add_interest(topic.clone());
        Interest {
            shared: self.shared.clone(),
            topic,
        }
    }

    /// Asks for new metadata of every topic in use. Demands are merged and paced.
    pub fn refresh(&self) {
        self.demand(None);
    }

    /// Asks for new metadata of one topic in use, and of no other. Demands are merged and paced.
    pub fn refresh_topic(&self, name: &str) {
        self.demand(Some(name));
    }

    /// Publishes a view with the leaders that a reply has named, if their epochs are newer (KIP-951).
    pub fn follow_hints(&self, hints: &LeaderHints) {
        if !hints.leaders.is_empty() {
            (self.shared)
                .publish(|refresher, old| refresher.handle_hints(hints, old, Instant::now()));
        }
    }

    /// Asks for a refresh of one topic or of all in use, and returns the number of that refresh.
    fn demand(&self, topic: Option<&str>) -> u64 {
        let number = lock(&self.shared.refresher).demand(topic);
        self.shared.wake.notify_one();
        number
    }

    /// The view from a refresh that began after this call, whether or not it succeeded.
    pub async fn refreshed(&self) -> Arc<View> {
        self.view_after(self.demand(None)).await
    }

    async fn view_after(&self, number: u64) -> Arc<View> {
        self.watch().wait_for(|view| view.refresh >= number).await;
        self.view()
    }

    /// Waits until a tracked topic has partitions. A new topic takes a moment to reach every
    /// broker, so only one that stays missing for the missing-topic timeout is an error.
    pub async fn wait_for_topic(&self, name: &str) -> Result<Arc<Topic>> {
        let (settings, mut stopwatch) = (&self.settings().client, Stopwatch::start());
        let (mut view, mut missing_since) = (self.view(), None);
        loop {
            let error = match view.topic(name) {
                Ok(topic) => return Ok(topic.clone()),
                Err(error) => error,
            };
            let timeout = match error.kind() {
                ErrorKind::UnknownTopic => (missing_since.get_or_insert(stopwatch.elapsed()))
                    .saturating_add(settings.missing_topic_timeout),
                _ if error.is_retriable() => settings.connect_timeout,
                _ => return Err(error),
            };
            if stopwatch.elapsed() >= timeout {
                return Err(error);
            }
            view = stopwatch
                .run(self.view_after(self.demand(Some(name))))
                .await;
        }
    }

    /// Asks once about `topics`, or about all if `None`, without changing the shared view.
    pub async fn describe(&self, topics: Option<&[Arc<str>]>) -> Result<View> {
        let (names, all) = (topics.unwrap_or_default(), topics.is_none());
        let is_first = self.view().brokers.is_empty();
        self.ask_any(|connection| driver::describe(connection, names, all, is_first))
            .await
    }

    /// Asks once about a topic that may have been deleted. Only a broker that lists the topic or
    /// knows the coordinator of `key` is believed.
    pub(crate) async fn describe_confirmed(
        &self,
        topic: &str,
        key: &CoordinatorKey,
    ) -> Result<View> {
        let names = [topic.into()];
        self.ask_any(|connection| driver::describe_confirmed(connection, &names, false, key))
            .await
    }

    /// From now on, a refresh believes that all its topics are deleted only if the broker knows the
    /// coordinator of `key`.
    pub(super) fn note_coordinated(&self, key: &CoordinatorKey) {
        *lock(&self.shared.coordinated) = Some(key.clone());
    }

    /// Asks once which broker coordinates `key`.
    pub async fn find_coordinator(&self, key: &CoordinatorKey) -> Result<Broker> {
        self.ask_any(|connection| coordinator_key::find(connection, key))
            .await?
    }

    pub(crate) async fn ping(&self, deadline: Duration) -> Result<()> {
        let (view, hedge_delay) = (self.view(), HEDGE_DELAY.min(deadline / 8));
        let answer = (self.shared.any_broker).ask(&view, hedge_delay, ping::round_trip);
        tokio::time::timeout(deadline, answer).await.unwrap_or_else(|_| {
            // There may not have been time for every broker.
            self.distrust_last_answer();
            let list = &self.settings().client.bootstrap;
            let message = format!(
                "no broker of the cluster at {list:?} answered within {deadline:?}. Check the brokers, and the network to them"
            );
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// Sends the next request to another broker, since the last one may be out of date.
    pub(super) fn distrust_last_answer(&self) {
        self.shared.any_broker.rotate();
    }

    /// The first success of `ask` on any broker, or an error once each has been tried.
    /// `ask` may run on several brokers at once, so it must be safe to repeat.
    pub async fn ask_any<T, F>(&self, ask: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.shared
            .any_broker
            .ask(&self.view(), HEDGE_DELAY, ask)
            .await
    }
}
