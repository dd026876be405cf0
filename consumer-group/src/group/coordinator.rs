//! The connections to a group's coordinator, and why there are none.
//!
//! Any failure forgets the coordinator, and only a good reply ends the trouble.

use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::internal::{
    Annotate, Backoff, Cluster, Connection, CoordinatorKey, Lane, Pool, View,
};
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::support::Alarm;
use crate::support::OngoingError;
use crate::support::Pending;

/// How long trouble lasts before the offsets topic is looked at, and then between looks.
const DIAGNOSIS_INTERVAL: Duration = Duration::from_secs(4);

pub(crate) struct Coordinator {
    key: CoordinatorKey,
    cluster: Cluster,
    quick: Pool,
    /// For JoinGroup and SyncGroup, which would hold up heartbeats and commits for minutes.
    pub(super) slow: Pool,
    pub(crate) connection: Option<Connection>,
    finding: Pending<Result<Connection>>,
    not_before: Option<Instant>,
    backoff: Backoff,
    trouble: Option<OngoingError>,
    diagnosing: Pending<Result<View>>,
    diagnosed_at: Instant,
    diagnosis: View,
}

impl Coordinator {
    /// Waits, for at most the connect timeout, until the coordinator of `key` is reached.
    pub(crate) async fn reach(cluster: &Cluster, key: CoordinatorKey) -> Result<Self> {
        let seed = cluster.environment().seed();
        let mut coordinator = Self {
            quick: cluster.pool(Lane::Coordinator),
            slow: cluster.pool(Lane::Coordinator),
            connection: None,
            finding: Pending::default(),
            not_before: None,
            backoff: Backoff::new(Duration::from_millis(20), Duration::from_secs(2), seed),
            trouble: None,
            diagnosing: Pending::default(),
            diagnosed_at: Instant::now(),
            diagnosis: View::default(),
            cluster: cluster.clone(),
            key,
        };
        let patience = cluster.settings().client.connect_timeout;
        let (deadline, mut cause) = (Instant::now() + patience, silence());
        while let Ok(found) = timeout_at(deadline, coordinator.find()).await {
            match found {
                Ok(connection) => {
                    coordinator.connection = Some(connection);
                    return Ok(coordinator);
                }
                Err(error) if error.is_retriable() => {
                    cluster.distrust_last_answer();
                    cause = error;
                }
                Err(error) => {
                    return Err(error.context(format_args!("cannot join {}", coordinator.key)));
                }
            }
            if timeout_at(deadline, sleep(coordinator.backoff.next_delay()))
                .await
                .is_err()
            {
                break;
            }
        }
        let view = timeout(DIAGNOSIS_INTERVAL, coordinator.diagnose()).await;
        let explained = coordinator
            .key
            .explain(cause, &view.unwrap_or(Err(silence())).unwrap_or_default());
        Err(explained.context(format_args!("gave up after {} s", patience.as_secs())))
    }

    fn find(&self) -> impl Future<Output = Result<Connection>> + use<> {
        let (cluster, key, pool) = (self.cluster.clone(), self.key.clone(), self.quick.clone());
        async move { pool.connect(&cluster.find_coordinator(&key).await?).await }
    }

    fn diagnose(&self) -> impl Future<Output = Result<View>> + use<> {
        let (cluster, topic) = (self.cluster.clone(), self.key.topic().into());
        async move { cluster.describe(Some(&[topic])).await }
    }

    pub(super) fn step(&mut self, alarm: &mut Alarm) {
        if self.connection.is_none() && self.finding.is_idle() && alarm.reached(self.not_before) {
            self.finding.start(self.find());
        }
        let looked_at = self
            .trouble
            .as_ref()
            .map(|trouble| trouble.since.max(self.diagnosed_at));
        if self.diagnosing.is_idle()
            && looked_at.is_some_and(|at| alarm.reached(at + DIAGNOSIS_INTERVAL))
        {
            self.diagnosed_at = alarm.now;
            self.diagnosing.start(self.diagnose());
        }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Poll::Ready(view) = self.diagnosing.poll(cx) {
            self.diagnosis = view.unwrap_or_default();
        }
        self.finding.poll(cx).map(|found| match found {
            Ok(connection) => self.connection = Some(connection),
            Err(error) => self.fail(error, Instant::now()),
        })
    }

    pub(super) fn succeed(&mut self) {
        if self.trouble.take().is_some() {
            self.diagnosis = View::default();
        }
        self.backoff.reset();
    }

    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        // A request that was given up may still block either connection.
        if let Some(connection) = self.connection.take() {
            self.quick.forget(connection.broker().id);
            self.slow.forget(connection.broker().id);
        }
        if self.trouble.is_some() {
            self.cluster.distrust_last_answer();
        }
        OngoingError::note(&mut self.trouble, error, now);
        self.not_before = Some(now + self.backoff.next_delay());
    }

    /// A request has had no answer since `since`, though its connection has not timed out yet.
    pub(super) fn suspect(&mut self, since: Instant) {
        OngoingError::note(&mut self.trouble, silence(), since);
    }

    /// The trouble, with what the offsets topic showed of its cause.
    pub(super) fn trouble(&self) -> Option<OngoingError> {
        let OngoingError { error, since } = self.trouble.clone()?;
        Some(OngoingError {
            error: self.key.explain(error, &self.diagnosis),
            since,
        })
    }
}

pub(super) fn silence() -> Error {
    Error::new(ErrorKind::Timeout, "it does not answer")
}
