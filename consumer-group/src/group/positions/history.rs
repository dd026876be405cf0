//! How the group began to read its topics, which its members tell each other in commit metadata.
//!
//! If members disagree, the earliest time and the lowest partition count win, since those skip the
//! fewest records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::internal::SharedName;

use super::known_offsets::KnownOffsets;
use crate::TopicPartition;
use crate::buffer::{AssignedPartition, CommitMetadata, MetadataTemplate, StartAt};
use crate::group::commit::FetchedOffsets;
use crate::group::subscription::{Subscription, Topics};

#[derive(Debug)]
pub(in crate::group) struct GroupHistory {
    /// How many partitions each topic had when the group began to read it, as far as is known.
    /// A topic that is not listed has appeared since.
    began_with: Arc<BTreeMap<Arc<str>, i32>>,
    began_at: Option<i64>,
    start_at: Option<StartAt>,
    /// The subscribed partitions that have never had an offset, and were not added later.
    unstarted: BTreeSet<TopicPartition>,
    subscription: u32,
    has_patterns: bool,
    cluster: Option<u32>,
}

impl GroupHistory {
    pub(in crate::group) fn new(subscription: &Subscription, cluster_id: Option<&str>) -> Self {
        let count = |name: &str| subscription.view().partition_count(name) as i32;
        let topics = subscription.topics().iter();
        Self {
            began_with: Arc::new(topics.map(|name| (name.clone(), count(name))).collect()),
            began_at: None,
            start_at: None,
            unstarted: BTreeSet::new(),
            subscription: subscription.checksum(),
            has_patterns: subscription.has_patterns(),
            cluster: cluster_id.map(|id| crc32fast::hash(id.as_bytes())),
        }
    }

    /// When the group had no offsets yet, in milliseconds since the Unix epoch.
    pub(super) fn began_at(&self) -> Option<i64> {
        self.began_at
    }

    /// The time from which the unstarted partitions must be read, once that is fixed.
    pub(super) fn start_at(&self) -> Option<StartAt> {
        self.start_at
    }

    pub(super) fn unstarted(&self) -> &BTreeSet<TopicPartition> {
        &self.unstarted
    }

    /// The group has no offsets at `millis`. Returns the earliest such time that is known.
    pub(super) fn note_new_group(&mut self, millis: i64) -> i64 {
        *self.began_at.get_or_insert(millis)
    }

    pub(super) fn set_start_at(&mut self, start_at: Option<StartAt>) {
        self.start_at = start_at;
    }

    pub(super) fn note_started(&mut self, partition: &TopicPartition) {
        self.unstarted.remove(partition);
    }

    fn began_with(&self, topic: &str) -> i32 {
        self.began_with.get(topic).copied().unwrap_or(0)
    }

    /// Whether the partition is known to be younger than the group's subscription to it.
    pub(super) fn is_added(&self, partition: &TopicPartition) -> bool {
        partition.partition() >= self.began_with(partition.topic())
    }

    /// Counts every partition of the topic as added later.
    pub(super) fn note_new_topic(&mut self, topic: &str) {
        Arc::make_mut(&mut self.began_with).remove(topic);
    }

    /// The application has changed the subscription, whose topics were `before`.
    pub(super) fn handle_subscription(&mut self, subscription: &Subscription, before: &Topics) {
        self.subscription = subscription.checksum();
        for name in subscription.topics().difference(before) {
            let count = subscription.view().partition_count(name) as i32;
            (Arc::make_mut(&mut self.began_with).entry(name.clone())).or_insert(count);
        }
        for name in subscription.topics_from_earliest() {
            self.note_new_topic(name);
        }
        let mut unstarted = std::mem::take(&mut self.unstarted);
        unstarted.retain(|at| !self.is_added(at) && subscription.topics().contains(at.name()));
        self.unstarted = unstarted;
    }

    /// Takes in what the group's commits say. `known` must have taken them in already.
    pub(super) fn handle_offsets(
        &mut self,
        offsets: &FetchedOffsets,
        subscription: &Subscription,
        known: &KnownOffsets,
    ) {
        let mut had_all_offsets = false;
        for (partition, committed) in offsets.commits() {
            let stated = committed.metadata();
            if let Some(count) = Arc::make_mut(&mut self.began_with).get_mut(partition.name()) {
                *count = stated.began_with.map_or(*count, |said| said.min(*count));
            }
            self.began_at = earliest(self.began_at, stated.began_at);
            if stated.subscription == Some(self.subscription) {
                self.start_at = earliest(self.start_at, stated.start_at);
                had_all_offsets |= stated.start_at.is_none();
            }
        }
        if had_all_offsets {
            let read: BTreeSet<_> = known.offsets().map(|(at, _)| at.name().clone()).collect();
            let unread = subscription.matched().filter(|name| !read.contains(*name));
            unread.for_each(|name| self.note_new_topic(name));
        }
        let is_unstarted = |at: &TopicPartition| !self.is_added(at) && known.get(at).is_none();
        self.unstarted = offsets.lacking().filter(is_unstarted).collect();
    }

    /// What to store beside the offsets.
    pub(super) fn metadata(&self) -> MetadataTemplate {
        let has_all_offsets = self.has_patterns && self.unstarted.is_empty();
        let common = CommitMetadata {
            began_with: None,
            began_at: self.began_at,
            start_at: self.start_at,
            subscription: (has_all_offsets || self.start_at.is_some()).then_some(self.subscription),
            cluster: self.cluster,
            topic: None,
        };
        let began_with = self.began_with.clone();
        MetadataTemplate { common, began_with }
    }

    /// Whether a commit was meant for an earlier topic of the same name than the partition's.
    pub(super) fn is_obsolete(&self, stated: CommitMetadata, assigned: &AssignedPartition) -> bool {
        let topics = stated.topic.zip(assigned.position.topic_checksum());
        stated.cluster == self.cluster && topics.is_some_and(|(then, now)| then != now)
    }
}

fn earliest<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}
