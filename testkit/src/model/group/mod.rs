//! Consumer groups: their committed offsets, their members, and who coordinates them.
//!
//! A group speaks one protocol at a time and changes it only while empty, as Kafka's do under
//! `group.consumer.migration.policy=disabled`.

mod assignor;
mod classic;
mod consumer;
mod consumer_member;
mod expiry;
mod member;
mod rebalance;

use std::collections::BTreeMap;

use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch, ProducerEpoch, ProducerId, TopicId};
use tokio::time::Instant;

pub(crate) use self::assignor::ASSIGNORS;
pub(crate) use self::classic::{Classic, Identity};
pub(crate) use self::consumer::{ConsumerGroup, Orders};
pub(crate) use self::consumer_member::{AWAY, ConsumerMember, JOINING, LEAVING, Partitions};
pub(crate) use self::member::Member;
use super::Model;
use crate::Release;

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub(super) const OFFSETS_PARTITIONS: i32 = 50;

#[derive(Default)]
pub(crate) struct Group {
    /// Has no members while there is a `consumer`.
    pub(crate) classic: Classic,
    pub(crate) consumer: Option<ConsumerGroup>,
    pub(crate) offsets: BTreeMap<String, BTreeMap<i32, Stored>>,
    /// The offsets in transactions that are still open.
    pub(crate) pending: BTreeMap<ProducerId, BTreeMap<(String, i32), Committed>>,
    /// The epoch of each producer's last marker.
    pub(crate) epochs: BTreeMap<ProducerId, ProducerEpoch>,
}

#[derive(Clone, Default)]
pub(crate) struct Committed {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) metadata: String,
}

/// An offset that has taken effect.
pub(crate) struct Stored {
    committed: Committed,
    at: Instant,
}

impl Group {
    pub(crate) fn is_empty(&self) -> bool {
        self.classic.members.is_empty() && self.consumer.iter().all(|g| g.members.is_empty())
    }

    /// Takes up the consumer protocol, unless there are classic members.
    pub(crate) fn turn_consumer(&mut self) {
        if self.consumer.is_none() && self.is_empty() {
            (self.classic, self.consumer) = (Classic::default(), Some(ConsumerGroup::default()));
        }
    }

    pub(crate) fn turn_classic(&mut self) -> Result<(), ErrorCode> {
        self.consumer.take_if(|group| group.members.is_empty());
        match self.consumer {
            Some(_) => Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
            None => Ok(()),
        }
    }

    pub(crate) fn check_commit(
        &mut self,
        now: Instant,
        from: Identity<'_>,
        partitions: &[(TopicId, i32)],
    ) -> Result<(), ErrorCode> {
        match &self.consumer {
            Some(group) => group.check_commit(from, partitions),
            None => self.classic.check_commit(now, from),
        }
    }

    pub(crate) fn remove_member(
        &mut self,
        now: Instant,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), ErrorCode> {
        match &mut self.consumer {
            Some(group) => group.expel(member_id, instance_id),
            None => self.classic.leave(now, member_id, instance_id),
        }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        match &mut self.consumer {
            Some(group) => group.advance(now),
            None => self.classic.advance(now),
        }
    }

    /// The coordinator has changed.
    pub(super) fn hand_over(&mut self, now: Instant, has_coordinator: bool) {
        match &mut self.consumer {
            Some(group) => group.hand_over(now, has_coordinator),
            None => self.classic.hand_over(now, has_coordinator),
        }
    }

    pub(crate) fn committed(&self, topic: &str, partition: i32) -> Option<&Committed> {
        Some(&self.offsets.get(topic)?.get(&partition)?.committed)
    }

    pub(crate) fn is_pending(&self, topic: &str, partition: i32) -> bool {
        let place = (topic.to_owned(), partition);
        self.pending.values().any(|held| held.contains_key(&place))
    }

    pub(crate) fn commit(
        &mut self,
        at: Instant,
        topic: &str,
        partition: i32,
        committed: Committed,
    ) {
        self.offsets
            .entry(topic.to_owned())
            .or_default()
            .insert(partition, Stored { committed, at });
    }

    pub(crate) fn delete_offset(&mut self, topic: &str, partition: i32) {
        if let Some(partitions) = self.offsets.get_mut(topic) {
            partitions.remove(&partition);
            if partitions.is_empty() {
                self.offsets.remove(topic);
            }
        }
    }

    /// Forgets a deleted topic, also in transactions that are still open.
    pub(super) fn delete_topic(&mut self, topic: &str) {
        self.offsets.remove(topic);
        for held in self.pending.values_mut() {
            held.retain(|(name, _), _| name != topic);
        }
    }
}

/// Partitions as the protocol lists them.
pub(crate) fn by_topic(partitions: &Partitions) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for &(topic, index) in partitions {
        topics.entry(topic).or_default().push(index);
    }
    topics.into_iter()
}

/// The absolute value of Java's `String.hashCode`, modulo the number of partitions.
pub(crate) fn offsets_partition(group: &str) -> i32 {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    });
    hash.checked_abs().unwrap_or(0) % OFFSETS_PARTITIONS
}

impl Model {
    /// A feature is switched on for a whole cluster, once its last broker can serve it.
    pub(crate) fn has_new_features(&self) -> bool {
        self.brokers
            .iter()
            .all(|broker| broker.release >= Release::V4_4)
    }

    /// A partition that a request names, if it exists.
    pub(crate) fn identify(&self, name: &str, id: TopicId, index: i32) -> Option<(TopicId, i32)> {
        let name = self.topic_name(name, id).ok()?;
        self.partition(&name, index).ok()?;
        Some((self.topics.get(&name)?.id, index))
    }

    pub(crate) fn check_coordinator(&self, broker: BrokerId, group: &str) -> Result<(), ErrorCode> {
        if self.coordinator(group) == Some(broker) {
            Ok(())
        } else {
            Err(ErrorCode::NOT_COORDINATOR)
        }
    }

    /// The members of a group that `broker` coordinates, for a request from one of them.
    pub(crate) fn membership(
        &mut self,
        broker: BrokerId,
        group: &str,
    ) -> Result<&mut Classic, ErrorCode> {
        self.check_coordinator(broker, group)?;
        self.groups
            .get_mut(group)
            .map(|group| &mut group.classic)
            .ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }
}
