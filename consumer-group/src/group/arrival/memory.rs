//! The offsets that this member has known its group to have.
//!
//! The coordinator drops offsets when they expire and when their topic is deleted. A partition that
//! has lost its offset must not be taken for one that never had any.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::internal::{SharedName, View};
use steady_kafka_protocol::TopicId;

use crate::TopicPartition;
use crate::buffer::AssignedPartition;
use crate::group::commit::Offsets;
use crate::position::OffsetAndEpoch;

#[derive(Clone, Copy, Debug)]
pub(super) struct Remembered {
    pub(super) mark: OffsetAndEpoch,
    /// Whether no other member is known to have had the partition since.
    pub(super) was_held_last: bool,
    /// Whether the offset lies in a topic that has been deleted since.
    pub(super) is_obsolete: bool,
}

#[derive(Debug, Default)]
pub(super) struct Memory {
    offsets: BTreeMap<TopicPartition, Remembered>,
    /// The id and the partition count of each topic that was subscribed to.
    topics: BTreeMap<Arc<str>, (TopicId, i32)>,
}

impl Memory {
    pub(super) fn recall(&self, partition: &TopicPartition) -> Option<Remembered> {
        self.offsets.get(partition).copied()
    }

    pub(super) fn topic_id(&self, topic: &str) -> TopicId {
        self.topics.get(topic).map_or(TopicId::NONE, |&(id, _)| id)
    }

    /// The offsets in topics that still exist, as far as is known.
    pub(super) fn offsets(&self) -> impl Iterator<Item = (&TopicPartition, i64)> {
        let current = self.offsets.iter().filter(|(_, known)| !known.is_obsolete);
        current.map(|(partition, known)| (partition, known.mark.offset))
    }

    pub(super) fn learn(&mut self, offsets: &Offsets) {
        for (partition, committed) in offsets.commits() {
            let seen = Remembered {
                mark: committed.mark,
                was_held_last: false,
                is_obsolete: false,
            };
            self.offsets.insert(partition.clone(), seen);
        }
    }

    /// Keeps the offset of a partition that the member no longer holds.
    pub(super) fn remember(&mut self, assigned: &AssignedPartition, was_held_last: bool) {
        let Some(offset) = assigned.committed.offset() else {
            return;
        };
        let with_epoch = assigned.finished().filter(|mark| mark.offset == offset);
        let topic = assigned.position.topic;
        let is_deleted = topic.is_missing && topic.id == TopicId::NONE;
        let own = Remembered {
            mark: with_epoch.unwrap_or(OffsetAndEpoch::at(offset)),
            was_held_last,
            is_obsolete: topic.is_obsolete || is_deleted,
        };
        self.offsets.insert(assigned.name().clone(), own);
    }

    /// Returns the topics that have another id than when they were subscribed to.
    pub(super) fn handle_view(
        &mut self,
        view: &View,
        subscribed: &BTreeSet<Arc<str>>,
    ) -> Vec<Arc<str>> {
        // A broker that has just started lacks every topic. So where topics have no ids, this counts
        // only if the coordinator turns out to have dropped the offset too.
        for (partition, known) in &mut self.offsets {
            let has_no_id = |&(id, _): &(TopicId, i32)| id == TopicId::NONE;
            known.is_obsolete |= self.topics.get(partition.topic()).is_some_and(has_no_id)
                && view.lacks(partition.topic());
        }
        let is_replaced = |name: &Arc<str>, &mut (id, _): &mut (TopicId, i32)| {
            let now = view.topics.get(name).map_or(id, |topic| topic.id);
            id != now && ![id, now].contains(&TopicId::NONE)
        };
        let mut replaced = Vec::new();
        for (name, (_, count)) in self.topics.extract_if(.., is_replaced) {
            for index in 0..count {
                let unread = Remembered {
                    mark: OffsetAndEpoch::at(0),
                    was_held_last: false,
                    is_obsolete: true,
                };
                let partition = TopicPartition::shared(name.clone(), index);
                self.offsets.entry(partition).or_insert(unread).is_obsolete = true;
            }
            replaced.push(name);
        }
        for topic in subscribed.iter().filter_map(|name| view.topic(name).ok()) {
            let known = (topic.id, topic.partitions.len() as i32);
            self.topics.insert(topic.name.clone(), known);
        }
        replaced
    }
}
