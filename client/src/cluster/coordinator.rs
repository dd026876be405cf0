//! The connections to the coordinator of one group or transactional id.
//!
//! A failure forgets the coordinator and delays the next FindCoordinator. Only a good reply from the
//! coordinator ends the error: finding it and connecting to it do not.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_protocol::{ErrorCode, Request, RetryClass};
use tokio::time::{Instant, sleep};

use super::{Cluster, CoordinatorKey, Interest};
use crate::backoff::Backoff;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::net::{Broker, Connection, Lane, Pool, Throttle};
use crate::pause::Stopwatch;
use crate::retry::{OngoingError, RetryState};
use crate::task::lock;

/// How long an error lasts before the coordinators' topic is examined for its cause, and between
/// examinations. One may also delay an error that is about to be returned by this much.
const DIAGNOSIS_TIME: Duration = Duration::from_secs(3);

/// Finds a coordinator, keeps it, and forgets it after a failure. Clones share all of that.
///
/// The owner reports what became of its requests, with [`succeed`](Self::succeed) and
/// [`fail`](Self::fail). Failures to find or to connect are recorded without its help.
#[derive(Clone, Debug)]
pub struct CoordinatorClient {
    key: CoordinatorKey,
    cluster: Cluster,
    pool: Pool,
    /// For JoinGroup and SyncGroup, which would hold up heartbeats and commits for minutes.
    rebalance_pool: Pool,
    discovery: Arc<Mutex<Discovery>>,
}

#[derive(Debug)]
struct Discovery {
    coordinator: Option<Broker>,
    retry: RetryState,
    /// Keeps the coordinators' topic in the view while an error lasts, with its last refresh.
    diagnosis: Option<(Interest, Instant)>,
}

impl CoordinatorClient {
    /// Does no I/O.
    pub fn new(cluster: &Cluster, key: CoordinatorKey) -> Self {
        let backoff = Backoff::for_connecting(cluster.environment().seed());
        let discovery = Discovery {
            coordinator: None,
            retry: RetryState::with_backoff(backoff),
            diagnosis: None,
        };
        Self {
            key,
            cluster: cluster.clone(),
            pool: cluster.pool(Lane::Coordinator),
            rebalance_pool: cluster.pool(Lane::Coordinator),
            discovery: Arc::new(Mutex::new(discovery)),
        }
    }

    /// The group or transactional id.
    pub fn key(&self) -> &CoordinatorKey {
        &self.key
    }

    /// The coordinator, unless it has to be found first.
    pub fn broker(&self) -> Option<Broker> {
        lock(&self.discovery).coordinator.clone()
    }

    /// The open connection to the coordinator, or the result of one attempt to open it.
    /// If the coordinator is not known, this first waits for the back-off and finds it.
    pub fn connect(&self) -> impl Future<Output = Result<Connection>> + Send + use<> {
        let client = self.clone();
        async move {
            let attempt = async { client.pool.connect(&client.find().await?).await };
            (attempt.await).inspect_err(|error| client.fail(error.clone(), Instant::now()))
        }
    }

    async fn find(&self) -> Result<Broker> {
        if let Some(known) = self.broker() {
            return Ok(known);
        }
        let delay = lock(&self.discovery).retry.remaining(Instant::now());
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let found = self.cluster.find_coordinator(&self.key).await?;
        self.cluster.note_coordinated(&self.key);
        lock(&self.discovery).coordinator = Some(found.clone());
        Ok(found)
    }

    /// Repeats [`connect`](Self::connect) while its errors are retriable, for at most the connect
    /// timeout. The error after that time is [explained](Self::explain).
    pub async fn wait_until_connected(&self) -> Result<Connection> {
        let (timeout, mut stopwatch) = (
            self.cluster.settings().client.connect_timeout,
            Stopwatch::start(),
        );
        let mut cause = Self::no_answer();
        while let Some(attempt) = stopwatch.timeout(timeout, self.connect()).await {
            match attempt {
                Ok(connection) => {
                    self.succeed();
                    return Ok(connection);
                }
                Err(error) if error.is_retriable() => cause = error,
                Err(error) => return Err(error.context(format_args!("cannot join {}", self.key))),
            }
        }
        let explained = self.explain(cause).await;
        Err(explained.context(format_args!("gave up after {} s", timeout.as_secs())))
    }

    /// A second connection to `coordinator`, for requests that it may hold for a whole rebalance.
    pub fn connect_for_rebalance(
        &self,
        coordinator: &Broker,
    ) -> impl Future<Output = Result<Connection>> + Send + use<> {
        self.rebalance_pool.connect(coordinator)
    }

    /// Connects and sends `request`, and records a failure of either step. The owner still reports
    /// the code in the reply, with [`handle_reply`](Self::handle_reply).
    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Response> {
        let reply = self.connect().await?.call(request).await;
        reply.inspect_err(|error| self.fail(error.clone(), Instant::now()))
    }

    /// Reports a reply, with the broker's error if it has one. A code which says that the broker is
    /// not the coordinator is a failure. Any other reply shows that the coordinator works.
    pub fn handle_reply(&self, error: Option<&Error>, now: Instant) {
        let has_moved = |code| ErrorCode(code).retry_class() == RetryClass::FindCoordinator;
        match error {
            Some(error) if error.code().is_some_and(has_moved) => self.fail(error.clone(), now),
            _ => self.succeed(),
        }
    }

    /// The coordinator has answered a request.
    pub fn succeed(&self) {
        let mut discovery = lock(&self.discovery);
        discovery.retry.succeed();
        discovery.diagnosis = None;
    }

    /// Forgets the coordinator and closes both connections, which an abandoned request may still
    /// block. This alone records no failure.
    pub fn disconnect(&self) {
        if let Some(coordinator) = lock(&self.discovery).coordinator.take() {
            self.pool.forget(coordinator.id);
            self.rebalance_pool.forget(coordinator.id);
        }
    }

    /// A request failed in a way that casts doubt on the coordinator or on the connection to it.
    pub fn fail(&self, error: Error, now: Instant) {
        self.disconnect();
        let mut discovery = lock(&self.discovery);
        if discovery.retry.ongoing().is_some() {
            self.cluster.distrust_last_answer();
        }
        discovery.retry.fail(error, now);
        self.diagnose(&mut discovery, now);
    }

    /// A request has had no answer since `since`, though its connection has not timed out yet.
    /// That is not an error while the coordinator throttles this client.
    pub fn suspect(&self, since: Instant, now: Instant) {
        if self.throttles(now).is_empty() {
            let mut discovery = lock(&self.discovery);
            discovery.retry.note(Self::no_answer(), since);
            self.diagnose(&mut discovery, now);
        }
    }

    fn diagnose(&self, discovery: &mut Discovery, now: Instant) {
        let refreshed_at = discovery.diagnosis.as_ref().map(|(_, at)| *at);
        let since = refreshed_at.or(discovery.retry.ongoing().map(|ongoing| ongoing.since));
        if since.is_some_and(|since| now >= since + DIAGNOSIS_TIME) {
            let topic = self.key.topic();
            discovery.diagnosis = Some((self.cluster.track(topic.into()), now));
            self.cluster.refresh_topic(topic);
        }
    }

    /// Why the coordinator cannot be used, with what its topic's metadata shows of the cause.
    pub fn ongoing_error(&self) -> Option<OngoingError> {
        let OngoingError { error, since } = lock(&self.discovery).retry.ongoing()?.clone();
        let error = self.key.explain(self.locate(error), &self.cluster.view());
        Some(OngoingError { error, since })
    }

    /// Asks about the coordinators' topic, for a few seconds at most, to say why `cause` happened.
    pub async fn explain(&self, cause: Error) -> Error {
        let (cause, topic) = (self.locate(cause), [self.key.topic().into()]);
        let describing = self.cluster.describe(Some(&topic));
        let view = Stopwatch::start().timeout(DIAGNOSIS_TIME, describing).await;
        (self.key).explain(cause, &view.and_then(Result::ok).unwrap_or_default())
    }

    /// Puts silence down to the coordinator, whose address may be one that has never worked.
    fn locate(&self, error: Error) -> Error {
        let is_silence = error.kind() == ErrorKind::Timeout && error.broker().is_none();
        match self.broker().filter(|_| is_silence) {
            Some(broker) => (self.cluster).with_address_hint(&broker, error.with_broker(broker.id)),
            None => error,
        }
    }

    /// The current throttles on the connections to the coordinator.
    pub fn throttles(&self, now: Instant) -> Vec<Throttle> {
        [self.pool.throttles(now), self.rebalance_pool.throttles(now)].concat()
    }

    /// The error for a coordinator that is silent.
    pub fn no_answer() -> Error {
        Error::new(ErrorKind::Timeout, "it does not answer")
    }
}
