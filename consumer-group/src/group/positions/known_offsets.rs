//! The offsets that this member has known its group to have.
//!
//! The coordinator drops offsets when they expire and when their topic is deleted. A partition that
//! has lost its offset must not be taken for one that never had any.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::internal::{SharedName, View};
use steady_kafka_protocol::{LeaderEpoch, TopicId};

use crate::TopicPartition;
use crate::buffer::{AssignedPartition, UserText};
use crate::group::commit::FetchedOffsets;
use crate::position::OffsetAndEpoch;
use crate::support::PagedMap;

#[derive(Clone, Debug)]
pub(super) struct KnownOffset {
    pub(super) at: OffsetAndEpoch,
    pub(super) user: UserText,
    /// Whether no other member is known to have had the partition since.
    pub(super) was_last_owner: bool,
    /// Whether the offset lies in a topic that has been deleted since.
    pub(super) is_obsolete: bool,
}

/// A [`KnownOffset`] without its text. It is flat, since an `OffsetAndEpoch` is a quarter padding.
#[derive(Clone, Copy, Debug)]
struct Entry {
    offset: i64,
    epoch: LeaderEpoch,
    was_last_owner: bool,
    is_obsolete: bool,
}

#[derive(Debug, Default)]
pub(super) struct KnownOffsets {
    offsets: PagedMap<TopicPartition, Entry>,
    /// The texts that are not empty.
    texts: BTreeMap<TopicPartition, UserText>,
    /// The id and the partition count of each topic that was subscribed to.
    topics: BTreeMap<Arc<str>, (TopicId, i32)>,
}

impl KnownOffsets {
    pub(super) fn get(&self, partition: &TopicPartition) -> Option<KnownOffset> {
        let Entry {
            offset,
            epoch,
            was_last_owner,
            is_obsolete,
        } = *self.offsets.get(partition)?;
        Some(KnownOffset {
            at: OffsetAndEpoch { offset, epoch },
            user: self.texts.get(partition).cloned().unwrap_or_default(),
            was_last_owner,
            is_obsolete,
        })
    }

    fn insert(&mut self, partition: &TopicPartition, known: KnownOffset) {
        let entry = Entry {
            offset: known.at.offset,
            epoch: known.at.epoch,
            was_last_owner: known.was_last_owner,
            is_obsolete: known.is_obsolete,
        };
        self.offsets.insert(partition, entry);
        match known.user == UserText::default() {
            true => self.texts.remove(partition),
            false => self.texts.insert(partition.clone(), known.user),
        };
    }

    pub(super) fn topic_id(&self, topic: &str) -> TopicId {
        self.topics.get(topic).map_or(TopicId::NONE, |&(id, _)| id)
    }

    /// The offsets in topics that still exist, as far as is known.
    pub(super) fn offsets(&self) -> impl Iterator<Item = (TopicPartition, i64)> {
        let current = self.offsets.iter().filter(|(_, known)| !known.is_obsolete);
        current.map(|(partition, known)| (partition, known.offset))
    }

    pub(super) fn handle_offsets(&mut self, offsets: &FetchedOffsets) {
        for (partition, committed) in offsets.commits() {
            let seen = KnownOffset {
                at: committed.at,
                user: committed.user.clone(),
                was_last_owner: false,
                is_obsolete: false,
            };
            self.insert(&partition, seen);
        }
    }

    /// Keeps the offset of a partition that the member no longer holds.
    pub(super) fn remember(&mut self, assigned: &AssignedPartition, was_last_owner: bool) {
        let Some(offset) = assigned.committed.offset() else {
            return;
        };
        let with_epoch = assigned.finished().filter(|it| it.offset == offset);
        let topic = assigned.position.topic;
        let is_deleted = topic.is_missing && topic.id == TopicId::NONE;
        let own = KnownOffset {
            at: with_epoch.unwrap_or(OffsetAndEpoch::at(offset)),
            user: assigned.committed.user.at(offset).clone(),
            was_last_owner,
            is_obsolete: topic.is_obsolete || is_deleted,
        };
        self.insert(assigned.name(), own);
    }

    /// For a topic that leaves the view, where nothing would show that it has been recreated.
    pub(super) fn forget(&mut self, topic: &str) {
        self.topics.remove(topic);
        self.offsets.remove_topic(topic.into());
        self.texts.retain(|at, _| at.topic() != topic);
    }

    /// For a topic that enters the subscription. What the group's commits said of it while it was
    /// not in the view may be about an earlier topic of that name.
    pub(super) fn handle_added(&mut self, topic: &str) {
        if !self.topics.contains_key(topic) {
            self.forget(topic);
        }
    }

    /// Returns the topics that have been recreated, as a new topic id shows.
    pub(super) fn handle_view(
        &mut self,
        view: &View,
        subscribed: &BTreeSet<Arc<str>>,
    ) -> Vec<Arc<str>> {
        // A broker that has just started lacks every topic. So for a topic without an id, this takes
        // effect only if the coordinator turns out to have dropped the offset too.
        for (name, _) in
            (self.topics.iter()).filter(|(name, (id, _))| *id == TopicId::NONE && view.lacks(name))
        {
            for known in self.offsets.of_topic_mut(name.clone()) {
                known.is_obsolete = true;
            }
        }
        let is_replaced = |name: &Arc<str>, &mut (id, _): &mut (TopicId, i32)| {
            let now = view.topics.get(name).map_or(id, |topic| topic.id);
            id != now && ![id, now].contains(&TopicId::NONE)
        };
        let mut replaced = Vec::new();
        for (name, (_, count)) in self.topics.extract_if(.., is_replaced) {
            for index in 0..count {
                let unread = || Entry {
                    offset: 0,
                    epoch: LeaderEpoch::NONE,
                    was_last_owner: false,
                    is_obsolete: true,
                };
                let partition = TopicPartition::shared(name.clone(), index);
                self.offsets
                    .get_or_insert_with(&partition, unread)
                    .is_obsolete = true;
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
