//! The new leaders that a broker names when it refuses a request for a partition (KIP-951).
//!
//! A hint spares the client the wait for metadata, which may reach the broker that it asks later
//! than the partition's replicas. Metadata is refreshed all the same, and has the last word.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_protocol::messages::{ProduceResponse, ShareFetchResponse};
use steady_kafka_protocol::{BrokerId, LeaderEpoch, TopicId};

use super::{Topic, View};
use crate::net::Broker;

/// The leader that a reply names for one partition.
#[derive(Clone, Debug)]
pub struct LeaderHint {
    /// The topic's name. It counts only if the reply has no id for the topic.
    pub topic: Arc<str>,
    /// The topic's id, or [`TopicId::NONE`].
    pub topic_id: TopicId,
    /// The partition's index.
    pub partition: i32,
    /// The broker that leads it now.
    pub leader: BrokerId,
    /// The epoch in which it does.
    pub epoch: LeaderEpoch,
}

/// All hints of one reply.
#[derive(Clone, Debug, Default)]
pub struct LeaderHints {
    /// The partitions that have moved.
    pub leaders: Vec<LeaderHint>,
    /// Where their leaders listen.
    pub endpoints: Vec<Broker>,
}

impl LeaderHints {
    /// `old` with each hinted leader whose epoch is newer, and the topics that this has changed.
    /// `None` if there is no such leader.
    ///
    /// An endpoint only adds a broker. The address of a known one stays as Metadata gave it, because a
    /// proxy that rewrites addresses there may pass these on unchanged.
    pub(super) fn apply(&self, old: &View) -> Option<(View, BTreeSet<Arc<str>>)> {
        let names: BTreeMap<_, _> = (old.topics.values()).map(|it| (it.id, &it.name)).collect();
        let (mut moved, mut brokers) = (BTreeMap::new(), Vec::new());
        let follow = |hint: &LeaderHint| {
            let name = match hint.topic_id {
                TopicId::NONE => &hint.topic,
                id => names.get(&id)?,
            };
            let latest: &Arc<Topic> = moved.get(name).or(old.topics.get(name))?;
            let known = latest.partition(hint.partition)?.epoch;
            if known == LeaderEpoch::NONE || hint.epoch <= known {
                return None;
            }
            let endpoint = || self.endpoints.iter().find(|it| it.id == hint.leader);
            let leader = old.brokers.get(&hint.leader).or_else(endpoint)?;

            brokers.push((leader.id, leader.clone()));
            let topic = (moved.entry(name.clone())).or_insert_with(|| old.topics[name].clone());
            let partition = &mut Arc::make_mut(topic).partitions[hint.partition as usize];
            (partition.leader, partition.epoch) = (Some(leader.id), hint.epoch);
            Some(name.clone())
        };
        let changed: BTreeSet<_> = self.leaders.iter().filter_map(follow).collect();
        if changed.is_empty() {
            return None;
        }
        let mut view = old.clone();
        view.brokers.extend(brokers);
        view.topics.extend(moved);
        Some((view, changed))
    }
}

impl From<&ProduceResponse> for LeaderHints {
    fn from(reply: &ProduceResponse) -> Self {
        let leaders = reply.responses.iter().flat_map(|topic| {
            let refused = (topic.partition_responses.iter()).filter(|it| !it.error_code.is_ok());
            refused.map(|partition| LeaderHint {
                topic: topic.name.as_str().into(),
                topic_id: topic.topic_id,
                partition: partition.index,
                leader: partition.current_leader.leader_id,
                epoch: partition.current_leader.leader_epoch,
            })
        });
        let endpoints = (reply.node_endpoints.iter())
            .filter_map(|it| Broker::advertised(it.node_id, &it.host, it.port, it.rack.as_deref()));
        Self {
            leaders: leaders.collect(),
            endpoints: endpoints.collect(),
        }
    }
}

impl From<&ShareFetchResponse> for LeaderHints {
    fn from(reply: &ShareFetchResponse) -> Self {
        let leaders = reply.responses.iter().flat_map(|topic| {
            let refused = topic.partitions.iter().filter(|it| !it.error_code.is_ok());
            refused.map(|partition| LeaderHint {
                topic: Arc::default(),
                topic_id: topic.topic_id,
                partition: partition.partition_index,
                leader: partition.current_leader.leader_id,
                epoch: partition.current_leader.leader_epoch,
            })
        });
        let endpoints = (reply.node_endpoints.iter())
            .filter_map(|it| Broker::advertised(it.node_id, &it.host, it.port, it.rack.as_deref()));
        Self {
            leaders: leaders.collect(),
            endpoints: endpoints.collect(),
        }
    }
}
