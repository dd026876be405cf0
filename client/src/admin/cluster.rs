//! The brokers of the cluster, and fresh metadata for the other calls.

use std::sync::Arc;

use tokio::time::sleep;

use super::Admin;
use super::facts::facts;
use super::retry::{Attempts, Effect};
use crate::cluster::View;
use crate::error::{Annotate, Result};
use crate::pause::Stopwatch;

facts! {
    /// A cluster and its live brokers.
    struct ClusterInfo {
        /// Its id, from Kafka 0.10.1.
        id: Option<String> => Option<&str>,
        /// The broker that takes changes. Under KRaft that is any broker, which passes them on.
        controller: Option<i32>,
        /// The live brokers, by id. Kafka 0.9 lists none until it has a topic.
        brokers: Vec<BrokerInfo> => &[BrokerInfo],
    }

    /// A live broker.
    struct BrokerInfo {
        /// Its `node.id`.
        id: i32,
        /// The host that it advertises to this listener's clients.
        host: String => &str,
        /// The port that it advertises.
        port: u16,
        /// Its `broker.rack`.
        rack: Option<String> => Option<&str>,
    }
}

impl Admin {
    /// The cluster's id and live brokers.
    ///
    /// # Errors
    ///
    /// If no broker answers.
    pub async fn describe_cluster(&self) -> Result<ClusterInfo> {
        let view = self.view(Some(Vec::new())).await?;
        let brokers = view.brokers.values().map(|broker| BrokerInfo {
            id: broker.id.0,
            host: broker.address.host.to_string(),
            port: broker.address.port,
            rack: broker.rack.as_deref().map(str::to_owned),
        });
        Ok(ClusterInfo {
            id: self.cluster.cluster_id().map(str::to_owned),
            controller: view.controller.map(|id| id.0),
            brokers: brokers.collect(),
        })
    }

    /// Metadata for `topics`, or for all. Creates none.
    pub(crate) async fn view(&self, topics: Option<Vec<Arc<str>>>) -> Result<View> {
        let seed = self.cluster.environment().seed();
        let mut attempts = Attempts::new(Effect::Reads, self.retry_for, seed);
        let mut stopwatch = Stopwatch::start();
        loop {
            let error = match stopwatch
                .run(self.cluster.describe(topics.as_deref()))
                .await
            {
                Ok(view) => return Ok(view),
                Err(error) => error,
            };
            let delay = attempts.handle_failure(error, stopwatch.elapsed());
            let delay = delay.map_err(|error| error.context("cannot get metadata"))?;
            stopwatch.run(sleep(delay)).await;
        }
    }
}
