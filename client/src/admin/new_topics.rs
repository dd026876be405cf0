//! The topics and partitions that a caller wants, and their entries in a request.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::messages::{create_partitions, create_topics};

use super::call::invalid_argument;
use crate::cluster::check_topic_name;
use crate::error::{Error, ErrorKind, Result};

/// The first version that can leave the counts to the broker (KIP-464).
const FIRST_WITH_DEFAULTS: i16 = 4;

/// A topic to create.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NewTopic {
    pub(super) name: String,
    partitions: Option<u32>,
    replicas: Option<u16>,
    assignment: Option<ReplicaAssignment>,
    configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic with the brokers' defaults. Before Kafka 2.4 it needs both counts, or a replica
    /// assignment.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: None,
            replicas: None,
            assignment: None,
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

    /// The brokers of each partition in turn, the preferred leader first. That gives both counts
    /// too. By default the controller chooses.
    pub fn replica_assignment(
        mut self,
        brokers: impl IntoIterator<Item: IntoIterator<Item = i32>>,
    ) -> Self {
        self.assignment = Some(ReplicaAssignment::new(brokers));
        self
    }

    /// A setting, such as `min.insync.replicas`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(name.into(), value.into());
        self
    }

    pub(super) fn request(mut self, version: i16) -> Result<create_topics::RequestTopic> {
        check_topic_name(&self.name)?;
        let assignment = self
            .assignment
            .map_or(Ok(Vec::new()), ReplicaAssignment::checked)?;
        if let Some(first) = assignment.first() {
            // A broker refuses counts beside an assignment, even those that agree with it.
            let (partitions, replicas) = (assignment.len(), first.len());
            if self
                .partitions
                .take()
                .is_some_and(|count| count as usize != partitions)
                || self
                    .replicas
                    .take()
                    .is_some_and(|count| usize::from(count) != replicas)
            {
                return Err(invalid_argument(format!(
                    "the replica assignment has {partitions} partitions of {replicas} replicas, \
                     and other counts are given too. Leave the counts out"
                )));
            }
        } else if version < FIRST_WITH_DEFAULTS
            && (self.partitions.is_none() || self.replicas.is_none())
        {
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
        let entry = |(partition_index, broker_ids)| create_topics::ReplicaAssignment {
            partition_index,
            broker_ids,
        };
        Ok(create_topics::RequestTopic {
            name: self.name,
            num_partitions: self.partitions.map_or(Ok(-1), count)?,
            replication_factor: self.replicas.map_or(Ok(-1), count)?,
            assignments: (0..).zip(assignment).map(entry).collect(),
            configs: configs.collect(),
        })
    }
}

fn count<T: TryFrom<u32>>(number: impl Into<u32>) -> Result<T> {
    let number = number.into();
    let too_many = |_| invalid_argument(format!("{number} is more than Kafka can count"));
    T::try_from(number).map_err(too_many)
}

/// Partitions to add to a topic. A pair of a name and a total converts to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NewPartitions {
    pub(super) topic: String,
    pub(super) total: u32,
    assignment: Option<ReplicaAssignment>,
}

impl NewPartitions {
    /// Raises the topic's number of partitions to `total`.
    pub fn new(topic: impl Into<String>, total: u32) -> Self {
        Self {
            topic: topic.into(),
            total,
            assignment: None,
        }
    }

    /// The brokers of each new partition in turn, the preferred leader first. The partitions that
    /// exist are not listed. By default the controller chooses.
    pub fn replica_assignment(
        mut self,
        brokers: impl IntoIterator<Item: IntoIterator<Item = i32>>,
    ) -> Self {
        self.assignment = Some(ReplicaAssignment::new(brokers));
        self
    }

    pub(super) fn request(self) -> Result<create_partitions::RequestTopic> {
        let entry = |broker_ids| create_partitions::ReplicaAssignment { broker_ids };
        let assignment = self
            .assignment
            .map(ReplicaAssignment::checked)
            .transpose()?;
        Ok(create_partitions::RequestTopic {
            name: self.topic,
            count: count(self.total)?,
            assignments: assignment.map(|lists| lists.into_iter().map(entry).collect()),
        })
    }
}

impl<S: Into<String>> From<(S, u32)> for NewPartitions {
    fn from((topic, total): (S, u32)) -> Self {
        Self::new(topic, total)
    }
}

/// The brokers of each partition in turn.
#[derive(Clone, Debug, PartialEq, Eq)]
struct ReplicaAssignment(Vec<Vec<i32>>);

impl ReplicaAssignment {
    fn new(brokers: impl IntoIterator<Item: IntoIterator<Item = i32>>) -> Self {
        Self(brokers.into_iter().map(Vec::from_iter).collect())
    }

    /// Some releases take an empty assignment for none, and not all check the rest.
    fn checked(self) -> Result<Vec<Vec<BrokerId>>> {
        let Some(first) = self.0.first() else {
            return Err(invalid_argument("the replica assignment has no partition"));
        };
        for brokers in &self.0 {
            let flaw = if brokers.is_empty() {
                "has no broker"
            } else if brokers.iter().any(|&id| id < 0) {
                "has a negative broker id"
            } else if BTreeSet::from_iter(brokers).len() < brokers.len() {
                "names a broker twice"
            } else if brokers.len() != first.len() {
                "has another number of replicas than the first"
            } else {
                continue;
            };
            let message = format!("the entry {brokers:?} of the replica assignment {flaw}");
            return Err(invalid_argument(message));
        }
        let ids = |brokers: Vec<i32>| brokers.into_iter().map(BrokerId).collect();
        Ok(self.0.into_iter().map(ids).collect())
    }
}
