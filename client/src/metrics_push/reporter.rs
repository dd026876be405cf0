//! The task that carries requests and time for one [`Session`].
//!
//! A broker offers these requests only if it has a plug-in for them. Until one does, the task sets no
//! timer and sends nothing. Then it has a connection of its own, so that neither a slow plug-in nor a
//! proxy that mishandles these requests can hold up any other.

use std::future::ready;
use std::time::Duration;

use steady_kafka_protocol::messages::{GetTelemetrySubscriptionsRequest, PushTelemetryRequest};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::collector::{Collector, MetricsSource};
use super::session::{DEFAULT_INTERVAL, Next, Session};
use crate::cluster::Cluster;
use crate::error::Result;
use crate::health::Timings;
use crate::net::{Broker, Connection, Lane, Pool};
use crate::task::inherit_gate;

/// The first request waits this long, so that the requests of a start go before it.
const START_DELAY: Duration = Duration::from_secs(1);
/// The longest that closing waits for the terminating push.
const CLOSE_WAIT: Duration = Duration::from_millis(100);
/// The longest that the task goes on with that push in the background.
const LAST_PUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends the metrics of one producer or consumer. Dropping it sends the terminating push.
#[derive(Debug)]
pub struct MetricsReporter(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl MetricsReporter {
    /// Reports the [timings](Cluster::timings) of `cluster`, unless `enable.metrics.push` is off.
    pub fn start(cluster: &Cluster, source: MetricsSource) -> Self {
        let settings = &cluster.settings().client;
        Self(settings.pushes_metrics.then(|| {
            let time = cluster.environment().now_millis();
            let task = ReporterTask {
                session: Session::new(Collector::new(source, settings.rack.clone(), time)),
                pool: cluster.general().sibling(Lane::General, Timings::default()),
                broker: None,
                cluster: cluster.clone(),
            };
            let (close, closed) = oneshot::channel();
            (close, tokio::spawn(inherit_gate(task.run(closed))))
        }))
    }

    /// Waits a moment for the terminating push, if one is due, and never past `deadline`.
    pub async fn close(self, deadline: Instant) {
        if let Some((close, task)) = self.0 {
            drop(close);
            let _ = timeout_at(deadline.min(Instant::now() + CLOSE_WAIT), task).await;
        }
    }
}

struct ReporterTask {
    cluster: Cluster,
    session: Session,
    pool: Pool,
    /// Where requests go. Only that broker knows when the previous one came.
    broker: Option<Broker>,
}

impl ReporterTask {
    async fn run(mut self, closed: oneshot::Receiver<()>) {
        tokio::select! {
            biased;
            _ = closed => drop(timeout(LAST_PUSH_TIMEOUT, self.push(true)).await),
            Err(error) = self.report() => tracing::warn!(
                target: "steady_kafka::metrics",
                event = "metrics_refused",
                "no more metrics are sent to the cluster, and nothing else is affected: {error}. \
                 Look in the broker's log, or set enable.metrics.push=false",
            ),
        }
    }

    /// Ends only if a broker refuses the metrics for good.
    async fn report(&mut self) -> Result<std::convert::Infallible> {
        let mut views = self.cluster.watch();
        while !(self.cluster.general()).has_open(|it| takes_metrics(it).is_ok()) {
            views.next().await;
        }
        let mut wait = START_DELAY;
        loop {
            sleep(wait).await;
            let next = match self.session.is_subscribed() {
                true => self.push(false).await,
                false => self.subscribe().await,
            };
            wait = next.unwrap_or_else(|error| {
                tracing::debug!(target: "steady_kafka::metrics", event = "metrics_failed", "{error}");
                self.disconnect();
                self.session.handle_failure()
            })?;
        }
    }

    async fn subscribe(&mut self) -> Result<Next> {
        let broker = match self.broker.take() {
            Some(broker) => broker,
            // This sends no request, and begins with the broker that last answered one.
            None => {
                let choose =
                    |it: Connection| ready(takes_metrics(&it).map(|()| it.broker().clone()));
                self.cluster.ask_any(choose).await?
            }
        };
        let connection = self.pool.connect(self.broker.insert(broker)).await?;
        let reply = connection
            .call(&self.session.subscription_request())
            .await?;
        let had_id = self.session.id().is_some();
        let next = self.session.handle_subscription(&reply);
        if let Some(id) = self.session.id().filter(|_| !had_id) {
            self.cluster.timings().set_instance_id(id);
            tracing::info!(
                target: "steady_kafka::metrics",
                event = "client_instance_id",
                "the cluster knows this client's metrics by the client instance id {id}",
            );
        }
        // At a shorter interval, a handshake for each request would cost more than the connection.
        if !self.session.is_subscribed() && next.as_ref().is_ok_and(|&it| it >= DEFAULT_INTERVAL) {
            self.disconnect();
        }
        Ok(next)
    }

    /// Does nothing without a subscription.
    async fn push(&mut self, terminating: bool) -> Result<Next> {
        if let Some(broker) = self
            .broker
            .as_ref()
            .filter(|_| self.session.is_subscribed())
        {
            let connection = self.pool.connect(broker).await?;
            let (timings, environment) =
                (self.cluster.timings().take(), self.cluster.environment());
            if let Some(request) =
                self.session
                    .push_request(timings, environment.now_millis(), terminating)
            {
                let reply = connection.call(&request).await?;
                return Ok(self.session.handle_push(reply.error_code));
            }
        }
        Ok(self.session.handle_failure())
    }

    fn disconnect(&mut self) {
        if let Some(broker) = self.broker.take() {
            self.pool.forget(broker.id);
        }
    }
}

fn takes_metrics(connection: &Connection) -> Result<()> {
    connection.highest_version::<GetTelemetrySubscriptionsRequest>()?;
    connection
        .highest_version::<PushTelemetryRequest>()
        .map(drop)
}
