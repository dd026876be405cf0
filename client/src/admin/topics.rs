//! Listing, creating, growing and deleting topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::TopicId;
use steady_kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, create_partitions,
    create_topics, delete_topics,
};
use tokio::time::sleep;

use super::call::{Answers, BROKER_TIMEOUT_MS, BrokerCall, check_with, ids, names};
use super::facts::facts;
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::TopicPartition;
use crate::backoff::Backoff;
use crate::cluster::{Topic, check_topic_name};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::pause::Stopwatch;
use crate::topic_partition::SharedName;

const CREATE: Operation = Operation::once("create topic", "Create on the topic or the cluster");
const GROW: Operation = Operation::once("add partitions to topic", "Alter on the topic");
const DELETE: Operation = Operation::once("delete topic", "Delete on the topic");

/// The first version that can leave the counts to the broker (KIP-464).
const FIRST_WITH_DEFAULTS: i16 = 4;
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

/// A topic to create.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<u32>,
    replicas: Option<u16>,
    configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic with the brokers' defaults. Before Kafka 2.4 both counts must be given.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: None,
            replicas: None,
            configs: BTreeMap::new(),
        }
    }

    /// The number of partitions.
    pub fn partitions(mut self, count: u32) -> Self {
        self.partitions = Some(count);
        self
    }

    /// The replication factor.
    pub fn replicas(mut self, count: u16) -> Self {
        self.replicas = Some(count);
        self
    }

    /// A setting, such as `min.insync.replicas`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(name.into(), value.into());
        self
    }

    fn request(self, version: i16) -> Result<create_topics::RequestTopic> {
        check_topic_name(&self.name)?;
        if version < FIRST_WITH_DEFAULTS && (self.partitions.is_none() || self.replicas.is_none()) {
            let message = "this broker applies no defaults, as Kafka does from 2.4. Give both partitions and replicas";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let configs = self
            .configs
            .into_iter()
            .map(|(name, value)| create_topics::RequestConfig {
                name,
                value: Some(value),
            });
        Ok(create_topics::RequestTopic {
            name: self.name,
            num_partitions: self.partitions.map_or(Ok(-1), count)?,
            replication_factor: self.replicas.map_or(Ok(-1), count)?,
            assignments: Vec::new(),
            configs: configs.collect(),
        })
    }
}

fn count<T: TryFrom<u32>>(number: impl Into<u32>) -> Result<T> {
    let number = number.into();
    let too_many =
        |_| super::call::invalid_argument(format!("{number} is more than Kafka can count"));
    T::try_from(number).map_err(too_many)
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
        let topics = topics.into_iter().map(|t| (t.name.clone(), t)).collect();
        let results = self
            .run(CREATE, topics, |_| Route::Controller, create)
            .await;
        self.wait_for_metadata(results, |_, topic| topic.is_some_and(has_leaders))
            .await
    }

    /// Raises the number of partitions of each topic to the total given. That moves most keys to
    /// other partitions, and cannot be undone. Needs Kafka 1.0.
    pub async fn add_partitions(
        &self,
        totals: impl IntoIterator<Item = (impl Into<String>, u32)>,
    ) -> Results<String> {
        let totals: Vec<_> = totals
            .into_iter()
            .map(|(name, n)| (name.into(), n))
            .collect();
        let wanted: BTreeMap<String, u32> = totals.iter().cloned().collect();
        let results = self.run(GROW, totals, |_| Route::Controller, grow).await;
        self.wait_for_metadata(results, |name, topic| {
            let total = wanted.get(name).map_or(0, |&total| total as usize);
            topic.is_some_and(|topic| topic.partitions.len() >= total && has_leaders(topic))
        })
        .await
    }

    /// Deletes topics and all their records. Needs Kafka 0.10.1.
    pub async fn delete_topics(
        &self,
        topics: impl IntoIterator<Item: Into<String>>,
    ) -> Results<String> {
        let results = self
            .run(DELETE, names(topics), |_| Route::Controller, delete)
            .await;
        self.wait_for_metadata(results, |_, topic| topic.is_none())
            .await
    }

    /// Waits briefly until metadata shows the changes, so that the caller's next step is likely to see them.
    async fn wait_for_metadata(
        &self,
        mut results: Results<String>,
        shows: impl Fn(&str, Option<&Topic>) -> bool,
    ) -> Results<String> {
        let mut changed = Vec::<Arc<str>>::new();
        for (name, result) in &mut results.0 {
            match result {
                Ok(()) => changed.push(name.as_str().into()),
                Err(error) => *error = error.clone().with_topic(name),
            }
        }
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

fn has_leaders(topic: &Topic) -> bool {
    topic.partitions.iter().all(|p| p.leader.is_some())
}

async fn create(call: BrokerCall, topics: Vec<(String, NewTopic)>) -> Answers<String> {
    let version = call.version::<CreateTopicsRequest>()?;
    let mut answers = Vec::new();
    let mut request = CreateTopicsRequest {
        timeout_ms: BROKER_TIMEOUT_MS,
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

async fn grow(call: BrokerCall, totals: Vec<(String, u32)>) -> Answers<String> {
    let mut answers = Vec::new();
    let mut request = CreatePartitionsRequest {
        timeout_ms: BROKER_TIMEOUT_MS,
        ..Default::default()
    };
    for (name, total) in totals {
        match count(total) {
            Ok(count) => request.topics.push(create_partitions::RequestTopic {
                name,
                count,
                assignments: None,
            }),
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
