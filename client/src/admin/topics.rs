//! Listing, creating, growing and deleting topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::TopicId;
use steady_kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, delete_topics,
};
use tokio::time::sleep;

use super::call::{
    Answers, BROKER_TIMEOUT_MS, BrokerCall, cannot_validate, check_with, ids, names,
};
use super::facts::facts;
use super::new_topics::{NewPartitions, NewTopic};
use super::operation::{Mode, Operation};
use super::route::Route;
use super::{Admin, Results};
use crate::TopicPartition;
use crate::backoff::Backoff;
use crate::cluster::{Topic, check_topic_name};
use crate::error::{Annotate, ErrorKind, Result};
use crate::pause::Stopwatch;
use crate::topic_partition::SharedName;

const CREATE: Operation = Operation::once("create topic", "Create on the topic or the cluster");
const GROW: Operation = Operation::once("add partitions to topic", "Alter on the topic");
const DELETE: Operation = Operation::once("delete topic", "Delete on the topic");

/// The first version of CreateTopics that can validate, in Kafka 0.10.2.
const FIRST_THAT_VALIDATES: i16 = 1;
/// How long a call waits for a confirmed change to show in metadata.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);

facts! {
    /// A topic and its partitions.
    struct TopicInfo {
        /// Its name.
        name: String => &str,
        /// Its id as Kafka's tools show it, from Kafka 2.8.
        id: Option<String> => Option<&str>,
        /// Whether it is one of Kafka's own.
        is_internal: bool,
        /// Its partitions, by index.
        partitions: Vec<PartitionInfo> => &[PartitionInfo],
    }

    /// Where one partition is.
    struct PartitionInfo {
        /// The partition.
        partition: TopicPartition => &TopicPartition,
        /// The broker that leads it, if any does.
        leader: Option<i32>,
        /// The brokers that hold it, the preferred leader first.
        replicas: Vec<i32> => &[i32],
        /// The in-sync replicas (ISR).
        in_sync: Vec<i32> => &[i32],
    }
}

impl TopicInfo {
    fn of(topic: &Topic) -> Self {
        let partitions = (0..)
            .zip(&topic.partitions)
            .map(|(index, p)| PartitionInfo {
                partition: TopicPartition::shared(topic.name.clone(), index),
                leader: p.leader.map(|id| id.0),
                replicas: ids(&p.replicas),
                in_sync: ids(&p.in_sync),
            });
        Self {
            name: topic.name.to_string(),
            id: (topic.id != TopicId::NONE).then(|| topic.id.to_string()),
            is_internal: topic.internal,
            partitions: partitions.collect(),
        }
    }
}

impl Admin {
    /// Every topic that this principal may describe, by name. One whose partitions the broker
    /// cannot give yet, as while it is being created, has an error in their place.
    ///
    /// # Errors
    ///
    /// If no broker answers.
    pub async fn list_topics(&self) -> Result<Results<String, TopicInfo>> {
        let view = self.view(None).await?;
        let describe = |name: &Arc<str>| {
            (
                name.to_string(),
                view.topic(name).map(|topic| TopicInfo::of(topic)),
            )
        };
        Ok(Results(view.topics.keys().map(describe).collect()))
    }

    /// Describes topics, and creates none. One that is missing is an
    /// [`UnknownTopic`](ErrorKind::UnknownTopic).
    pub async fn describe_topics(
        &self,
        topics: impl IntoIterator<Item: Into<String>>,
    ) -> Results<String, TopicInfo> {
        let topics: Vec<String> = topics.into_iter().map(Into::into).collect();
        let legal = topics.iter().filter(|name| check_topic_name(name).is_ok());
        let legal = legal.map(|name| name.as_str().into()).collect();
        let view = match self.view(Some(legal)).await {
            Ok(view) => view,
            Err(error) => return Results::failed(topics, &error),
        };
        let describe = |name: &str| {
            check_topic_name(name)?;
            view.topic(name).map(|topic| TopicInfo::of(topic))
        };
        Results(
            topics
                .iter()
                .map(|name| (name.clone(), describe(name)))
                .collect(),
        )
    }

    /// Creates topics, and waits a few seconds at most for their leaders. Needs Kafka 0.10.1.
    pub async fn create_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Results<String> {
        let results = self
            .create(topics.into_iter().collect(), Mode::Execute)
            .await;
        self.wait_for_metadata(results, |_, topic| topic.is_some_and(has_leaders))
            .await
    }

    pub(super) async fn create(&self, topics: Vec<NewTopic>, mode: Mode) -> Results<String> {
        let topics = topics.into_iter().map(|t| (t.name.clone(), t)).collect();
        let ask = |call, topics| create(call, topics, mode);
        with_topics(
            self.run(CREATE.under(mode), topics, |_| Route::Controller, ask)
                .await,
        )
    }

    /// Raises the number of partitions of each topic to a total, given as `("orders", 12)` or as
    /// [`NewPartitions`]. That moves most keys to other partitions, and cannot be undone. Needs
    /// Kafka 1.0.
    pub async fn add_partitions(
        &self,
        totals: impl IntoIterator<Item: Into<NewPartitions>>,
    ) -> Results<String> {
        let totals: Vec<NewPartitions> = totals.into_iter().map(Into::into).collect();
        let wanted = BTreeMap::from_iter(totals.iter().map(|it| (it.topic.clone(), it.total)));
        let results = self.grow(totals, Mode::Execute).await;
        self.wait_for_metadata(results, |name, topic| {
            let total = wanted.get(name).map_or(0, |&total| total as usize);
            topic.is_some_and(|topic| topic.partitions.len() >= total && has_leaders(topic))
        })
        .await
    }

    pub(super) async fn grow(&self, totals: Vec<NewPartitions>, mode: Mode) -> Results<String> {
        let totals = totals.into_iter().map(|t| (t.topic.clone(), t)).collect();
        let ask = |call, totals| grow(call, totals, mode);
        with_topics(
            self.run(GROW.under(mode), totals, |_| Route::Controller, ask)
                .await,
        )
    }

    /// Deletes topics and all their records. Needs Kafka 0.10.1.
    pub async fn delete_topics(
        &self,
        topics: impl IntoIterator<Item: Into<String>>,
    ) -> Results<String> {
        let results = self
            .run(DELETE, names(topics), |_| Route::Controller, delete)
            .await;
        self.wait_for_metadata(with_topics(results), |_, topic| topic.is_none())
            .await
    }

    /// Waits briefly until metadata shows the changes, so that the caller's next step is likely to see them.
    async fn wait_for_metadata(
        &self,
        results: Results<String>,
        shows: impl Fn(&str, Option<&Topic>) -> bool,
    ) -> Results<String> {
        let changed = results.0.iter().filter(|(_, result)| result.is_ok());
        let mut changed: Vec<Arc<str>> = changed.map(|(name, _)| name.as_str().into()).collect();
        let watch = async {
            let mut backoff = Backoff::standard(self.cluster.environment().seed());
            while !changed.is_empty()
                && let Ok(view) = self.cluster.describe(Some(&changed)).await
            {
                changed.retain(|name| match view.topic(name) {
                    Err(error) if error.kind() == ErrorKind::Denied => false,
                    topic => !shows(name, topic.ok().map(|topic| &**topic)),
                });
                if !changed.is_empty() {
                    sleep(backoff.next_delay()).await;
                }
            }
        };
        Stopwatch::start().timeout(PROPAGATION_TIMEOUT, watch).await;
        results
    }
}

/// Has each error name its topic.
fn with_topics(mut results: Results<String>) -> Results<String> {
    for (name, result) in &mut results.0 {
        if let Err(error) = result {
            *error = error.clone().with_topic(name);
        }
    }
    results
}

fn has_leaders(topic: &Topic) -> bool {
    topic.partitions.iter().all(|p| p.leader.is_some())
}

async fn create(call: BrokerCall, topics: Vec<(String, NewTopic)>, mode: Mode) -> Answers<String> {
    let version = call.version::<CreateTopicsRequest>()?;
    if mode == Mode::Validate && version < FIRST_THAT_VALIDATES {
        return Err(cannot_validate("as Kafka can from 0.10.2"));
    }
    let mut answers = Vec::new();
    let mut request = CreateTopicsRequest {
        timeout_ms: BROKER_TIMEOUT_MS,
        validate_only: call.validate_only(mode)?,
        ..Default::default()
    };
    for (name, topic) in topics {
        match topic.request(version) {
            Ok(topic) => request.topics.push(topic),
            Err(error) => answers.push((name, Err(error))),
        }
    }
    if !request.topics.is_empty() {
        let reply = call.send(&request).await?.topics.into_iter();
        answers.extend(reply.map(|t| (t.name, check_with(t.error_code, t.error_message))));
    }
    Ok(answers)
}

async fn grow(
    call: BrokerCall,
    totals: Vec<(String, NewPartitions)>,
    mode: Mode,
) -> Answers<String> {
    let mut answers = Vec::new();
    let mut request = CreatePartitionsRequest {
        timeout_ms: BROKER_TIMEOUT_MS,
        validate_only: call.validate_only(mode)?,
        ..Default::default()
    };
    for (name, total) in totals {
        match total.request() {
            Ok(topic) => request.topics.push(topic),
            Err(error) => answers.push((name, Err(error))),
        }
    }
    if !request.topics.is_empty() {
        let reply = call.send(&request).await?.results.into_iter();
        answers.extend(reply.map(|t| (t.name, check_with(t.error_code, t.error_message))));
    }
    Ok(answers)
}

async fn delete(call: BrokerCall, topics: Vec<(String, ())>) -> Answers<String> {
    let names = topics.into_iter().map(|(name, ())| name);
    let mut request = DeleteTopicsRequest {
        timeout_ms: BROKER_TIMEOUT_MS,
        ..Default::default()
    };
    match call.version::<DeleteTopicsRequest>()? {
        ..6 => request.topic_names.extend(names),
        _ => request
            .topics
            .extend(names.map(|name| delete_topics::RequestTopic {
                name: Some(name),
                topic_id: TopicId::NONE,
            })),
    }
    let reply = call.send(&request).await?.responses.into_iter();
    let answer = |t: delete_topics::ResponseTopic| {
        Some((t.name?, check_with(t.error_code, t.error_message)))
    };
    Ok(reply.filter_map(answer).collect())
}
