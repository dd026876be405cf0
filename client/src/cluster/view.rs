//! An immutable snapshot of the cluster's metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use steady_kafka_protocol::messages::{MetadataResponse, metadata};
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch, TopicId};
use tokio::time::Instant;

use super::Topics;
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};
use crate::net::Broker;
use crate::topic_partition::{SharedName, TopicPartition};

/// Leader epochs in earlier versions can be stale (KAFKA-9212).
const FIRST_WITH_RELIABLE_EPOCHS: i16 = 9;

/// The brokers, and the topics in use.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The live brokers.
    pub brokers: BTreeMap<BrokerId, Broker>,
    /// The broker that takes administrative requests.
    pub controller: Option<BrokerId>,
    /// Every topic that was asked about, also those that do not exist.
    pub topics: Topics,
    /// Why the last refresh failed, if it did. The rest is then as it was before.
    pub failure: Option<Error>,
    /// When each topic was last asked about in a refresh that succeeded.
    pub(crate) asked_at: RedBlackTreeMapSync<Arc<str>, Instant>,
    /// The number of the refresh that this came from.
    pub(super) refresh: u64,
}

/// One topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Its name.
    pub name: Arc<str>,
    /// [`TopicId::NONE`] before Kafka 2.8.
    pub id: TopicId,
    /// Whether it is one of Kafka's own.
    pub internal: bool,
    /// Why it has no partitions, if it has none.
    pub error: ErrorCode,
    /// Its partitions, by index.
    pub partitions: Vec<Partition>,
}

/// One partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// `None` while it has none.
    pub leader: Option<BrokerId>,
    /// [`LeaderEpoch::NONE`] before Kafka 2.4.
    pub epoch: LeaderEpoch,
    /// Before Kafka 1.0 or so, only the live ones.
    pub replicas: Arc<[BrokerId]>,
    /// The in-sync replicas (ISR).
    pub in_sync: Arc<[BrokerId]>,
}

impl View {
    /// The view that one reply gives. A topic in `asked` that it leaves out does not exist.
    pub(super) fn from_reply(reply: MetadataResponse, version: i16, asked: &[Arc<str>]) -> Self {
        let brokers = (reply.brokers.iter())
            .filter_map(|b| Broker::advertised(b.node_id, &b.host, b.port, b.rack.as_deref()))
            .map(|broker| (broker.id, broker));
        let missing = asked.iter().map(|name| Topic::missing(name.clone()));
        let listed = reply
            .topics
            .into_iter()
            .filter_map(|t| Topic::from_reply(t, version));
        Self {
            brokers: brokers.collect(),
            controller: Some(reply.controller_id).filter(|id| id.0 >= 0),
            topics: missing
                .chain(listed)
                .map(|t| (t.name.clone(), Arc::new(t)))
                .collect(),
            ..Self::default()
        }
    }

    /// A topic that has partitions, or why it has none.
    pub fn topic(&self, name: &str) -> Result<&Arc<Topic>> {
        let error = match self.topics.get(name) {
            Some(topic) if !topic.partitions.is_empty() => return Ok(topic),
            Some(topic) => topic.why_empty(),
            None => {
                let unanswered = || Error::new(ErrorKind::Timeout, "no broker has answered yet");
                let cause = self.failure.clone().unwrap_or_else(unanswered);
                cause.context(format_args!("no metadata for topic {name:?}"))
            }
        };
        Err(error.with_topic(name))
    }

    /// How many partitions a topic has, or 0 if none are known.
    pub fn partition_count(&self, name: &str) -> usize {
        self.topics.get(name).map_or(0, |t| t.partitions.len())
    }

    /// Whether the brokers say that a tracked topic does not exist.
    pub fn lacks(&self, name: &str) -> bool {
        match self.topics.get(name) {
            Some(topic) => topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            None => self.failure.is_none(),
        }
    }

    /// The topics for which [`leader`](Self::leader) may answer differently than in `old`: those
    /// that were added, removed or changed, or all of them if the brokers changed.
    ///
    /// An unchanged topic keeps its `Arc` from view to view, so it costs one comparison however
    /// many partitions it has. It costs none if no refresh in between has asked about it.
    pub fn changed_since(&self, old: &Self) -> BTreeSet<Arc<str>> {
        match self.brokers == old.brokers {
            true => self.topics.changed_since(&old.topics),
            false => (self.topics.keys().chain(old.topics.keys()).cloned()).collect(),
        }
    }

    /// Every partition of `topics`.
    pub fn partitions<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a Arc<str>>,
    ) -> BTreeSet<TopicPartition> {
        let partitions = |name: &'a Arc<str>| {
            let count = self.partition_count(name) as i32;
            (0..count).map(|index| TopicPartition::shared(name.clone(), index))
        };
        topics.into_iter().flat_map(partitions).collect()
    }

    /// A partition and its leader, or why it has none.
    pub fn leader(&self, topic: &str, index: i32) -> Result<(&Broker, &Partition)> {
        let partition = self.topic(topic)?.require(index)?;
        match partition.leader.and_then(|id| self.brokers.get(&id)) {
            Some(broker) => Ok((broker, partition)),
            None => Err(self
                .leaderless(topic, index, partition)
                .with_partition(topic, index)),
        }
    }

    fn leaderless(&self, topic: &str, index: i32, partition: &Partition) -> Error {
        let offline = partition
            .replicas
            .iter()
            .filter(|id| !self.brokers.contains_key(id));
        let offline: Vec<_> = offline.map(|id| id.0.to_string()).collect();
        let (ids, replicas) = (offline.join(", "), partition.replicas.len());
        let why = match offline.len() {
            1 if replicas == 1 => format!(
                "its only replica, broker {ids}, is offline). Bring that broker back, \
                 then raise the topic's replication factor"
            ),
            0 if replicas == 0 => {
                "none of its replicas is online). Bring their brokers back".into()
            }
            0 => "its replicas are online). If no election ends this, check the controller".into(),
            _ => format!("of its {replicas} replicas, these are offline: {ids}). Bring them back"),
        };
        let message = format!("{topic} partition {index} has no leader ({why}");
        broker_error(ErrorCode::LEADER_NOT_AVAILABLE).reworded(message)
    }
}

impl Topic {
    pub(super) fn missing(name: Arc<str>) -> Self {
        let error = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        Self {
            name,
            id: TopicId::NONE,
            internal: false,
            error,
            partitions: Vec::new(),
        }
    }

    fn from_reply(mut reply: metadata::ResponseTopic, version: i16) -> Option<Self> {
        let name: Arc<str> = reply.name?.into();
        reply
            .partitions
            .sort_by_key(|partition| partition.partition_index);
        // Keys are placed by the partition count, so a list with a hole is worse than none.
        if !(0..)
            .zip(&reply.partitions)
            .all(|(index, p)| p.partition_index == index)
        {
            reply.partitions.clear();
        }
        // A wide topic has far fewer different lists of brokers than it has partitions.
        let mut lists = BTreeSet::<Arc<[BrokerId]>>::new();
        let mut shared = |list: &[BrokerId]| {
            lists.get(list).cloned().unwrap_or_else(|| {
                let list = Arc::<[_]>::from(list);
                lists.insert(list.clone());
                list
            })
        };
        let partitions = reply.partitions.iter().map(|p| Partition {
            leader: Some(p.leader_id).filter(|id| id.0 >= 0),
            epoch: if version >= FIRST_WITH_RELIABLE_EPOCHS {
                p.leader_epoch
            } else {
                LeaderEpoch::NONE
            },
            replicas: shared(&p.replica_nodes),
            in_sync: shared(&p.isr_nodes),
        });
        Some(Self {
            internal: reply.is_internal || &*name == "__consumer_offsets",
            name,
            id: reply.topic_id,
            error: reply.error_code,
            partitions: partitions.collect(),
        })
    }

    /// The partition with this index.
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// The partition with this index, or an error that says which there are.
    pub fn require(&self, index: i32) -> Result<&Partition> {
        self.partition(index).ok_or_else(|| {
            let (name, last) = (&self.name, self.partitions.len().saturating_sub(1));
            let message = format!("topic {name:?} has no partition {index}, only 0 to {last}");
            Error::new(ErrorKind::UnknownPartition, message).with_partition(name, index)
        })
    }

    fn why_empty(&self) -> Error {
        let name = &self.name;
        match self.error {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => broker_error(self.error).reworded(format!(
                "topic {name:?} does not exist. Check the name, or create it: this client never does"
            )),
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => broker_error(self.error).reworded(format!(
                "access to topic {name:?} is denied. Grant this principal the right to it"
            )),
            ErrorCode::NONE => broker_error(ErrorCode::LEADER_NOT_AVAILABLE)
                .reworded(format!("topic {name:?} has no complete list of partitions yet")),
            code => broker_error(code).context(format_args!("topic {name:?}")),
        }
    }
}
