//! Topics and their partitions.

use std::collections::BTreeMap;
use std::io;

use steady_kafka_client::internal::check_topic_name;
use steady_kafka_protocol::{BrokerId, ErrorCode, TopicId};

use super::group::OFFSETS_TOPIC;
use super::producers::Producers;
use super::transactions::STATE_TOPIC;
use super::{Batch, Log, Model, invalid};
use crate::Release;

const MAX_PARTITIONS: i32 = 100_000;

pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) partitions: Vec<Partition>,
    /// The settings that differ from the broker's defaults.
    pub(crate) configs: BTreeMap<String, String>,
}

pub(crate) struct Partition {
    pub(crate) replicas: Vec<BrokerId>,
    pub(crate) leader: Option<BrokerId>,
    /// A test took the leader away, so no election gives it one.
    pub(super) vacated: bool,
    pub(crate) log: Log,
    pub(crate) producers: Producers,
}

impl Topic {
    pub(crate) fn configure(&mut self, name: &str, value: String) -> io::Result<()> {
        check_config(name, &value)?;
        self.configs.insert(name.to_owned(), value);
        Ok(())
    }

    /// A numeric setting, as a broker of `release` applies it.
    pub(crate) fn limit(&self, name: &str, release: Release) -> usize {
        let default = release
            .topic_defaults()
            .into_iter()
            .find(|&(known, _)| known == name);
        let value = self
            .configs
            .get(name)
            .map(String::as_str)
            .or(default.map(|(_, value)| value));
        value
            .and_then(|value| value.parse().ok())
            .unwrap_or_default()
    }
}

impl Partition {
    /// Returns the offset of the first record.
    pub(crate) fn append(&mut self, batches: Vec<Batch>) -> i64 {
        let first = self.log.end();
        for batch in batches {
            self.producers.remember(self.log.append(batch));
        }
        first
    }

    pub(crate) fn truncate(&mut self, offset: i64) -> io::Result<()> {
        self.log.truncate(offset)?;
        self.producers = Producers::default();
        self.log
            .batches_from(0)
            .for_each(|batch| self.producers.remember(batch));
        Ok(())
    }
}

impl Model {
    pub(crate) fn create_topic(&mut self, name: &str, partitions: i32) -> io::Result<()> {
        check_topic_name(name).map_err(|error| invalid(error.to_string()))?;
        if self.topics.contains_key(name) {
            return Err(invalid(format!("topic {name:?} exists already")));
        }
        check_count(name, 1, partitions)?;
        self.add_partitions(name, partitions, self.replicas);
        Ok(())
    }

    pub(crate) fn grow_topic(&mut self, name: &str, total: i32) -> io::Result<()> {
        let present = &self.find_user_topic(name)?.partitions;
        let replicas = present[0].replicas.len() as i32;
        check_count(name, present.len() as i32, total)?;
        self.add_partitions(name, total, replicas);
        Ok(())
    }

    pub(crate) fn delete_topic(&mut self, name: &str) -> io::Result<()> {
        let id = self.find_user_topic(name)?.id;
        self.topics.remove(name);
        for group in self.share_groups.values_mut() {
            group.partitions.retain(|&(topic, _), _| topic != id);
        }
        self.groups
            .values_mut()
            .for_each(|group| group.delete_topic(name));
        Ok(())
    }

    /// Moves the last partitions of a topic, which are new, to the brokers that a request gave.
    pub(crate) fn place_replicas(&mut self, name: &str, placed: Vec<Vec<BrokerId>>) {
        let partitions = self.topics.get_mut(name).map(|it| &mut it.partitions);
        let partitions = partitions.into_iter().flatten().rev();
        for (partition, replicas) in partitions.zip(placed.into_iter().rev()) {
            let is_running = |id: &BrokerId| self.brokers[id.0 as usize].running;
            partition.leader = replicas.iter().copied().find(is_running);
            partition.replicas = replicas;
        }
    }

    /// Brings a topic, new or not, up to `total` partitions.
    pub(crate) fn add_partitions(&mut self, name: &str, total: i32, replicas: i32) -> &mut Topic {
        // Kafka reserves the lowest ids.
        let id = TopicId((1 << 126 | self.fresh_id() as u128).to_be_bytes());
        let new = || Topic {
            id,
            partitions: Vec::new(),
            configs: BTreeMap::new(),
        };
        let topic = self.topics.entry(name.to_owned()).or_insert_with(new);
        let partitions = &mut topic.partitions;
        let brokers = self.brokers.len() as i32;
        for index in partitions.len() as i32..total {
            let replicas: Vec<_> = (0..replicas)
                .map(|n| BrokerId((index + n) % brokers))
                .collect();
            let leader = replicas
                .iter()
                .copied()
                .find(|id| self.brokers[id.0 as usize].running);
            let (log, producers) = Default::default();
            partitions.push(Partition {
                replicas,
                leader,
                vacated: false,
                log,
                producers,
            });
        }
        topic
    }

    /// The name of the topic that a request means: newer versions give an id instead.
    pub(crate) fn topic_name(&self, name: &str, id: TopicId) -> Result<String, ErrorCode> {
        if id == TopicId::NONE {
            return Ok(name.to_owned());
        }
        let found = self.topics.iter().find(|(_, topic)| topic.id == id);
        found
            .map(|(name, _)| name.clone())
            .ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    pub(crate) fn partition(&self, topic: &str, index: i32) -> Result<&Partition, ErrorCode> {
        let partition = self
            .topics
            .get(topic)
            .and_then(|topic| topic.partitions.get(index as usize));
        partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    pub(crate) fn find_topic(&mut self, name: &str) -> io::Result<&mut Topic> {
        self.topics
            .get_mut(name)
            .ok_or_else(|| invalid(format!("there is no topic {name:?}")))
    }

    pub(crate) fn find_partition(&mut self, topic: &str, index: i32) -> io::Result<&mut Partition> {
        let found = self.find_topic(topic)?.partitions.get_mut(index as usize);
        found.ok_or_else(|| invalid(format!("topic {topic:?} has no partition {index}")))
    }

    fn find_user_topic(&mut self, name: &str) -> io::Result<&mut Topic> {
        if [OFFSETS_TOPIC, STATE_TOPIC].contains(&name) {
            return Err(invalid(format!("{name} cannot be grown or deleted")));
        }
        self.find_topic(name)
    }
}

/// Only the settings that take effect are checked.
pub(crate) fn check_config(name: &str, value: &str) -> io::Result<()> {
    let is_limit = matches!(name, "max.message.bytes" | "min.insync.replicas");
    if is_limit && value.parse::<usize>().is_err() {
        return Err(invalid(format!(
            "{name} must be a whole number, not {value:?}"
        )));
    }
    Ok(())
}

fn check_count(topic: &str, least: i32, count: i32) -> io::Result<()> {
    if (least..=MAX_PARTITIONS).contains(&count) {
        return Ok(());
    }
    Err(invalid(format!(
        "topic {topic:?} can have {least} to {MAX_PARTITIONS} partitions, not {count}"
    )))
}
