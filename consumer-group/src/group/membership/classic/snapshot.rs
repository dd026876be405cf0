//! The subscription and partition counts that a classic generation's assignment was made from.
//!
//! The coordinator does not watch topics. So a member must start a rebalance itself when its
//! subscription changes, and a leader also when a topic's partition count does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::internal::View;

use crate::group::subscription::Topics;

#[derive(Debug, Default)]
pub(super) struct MetadataSnapshot {
    subscribed: Topics,
    /// Empty unless this member may be the leader.
    counts: BTreeMap<Arc<str>, usize>,
    is_expired: bool,
}

impl MetadataSnapshot {
    pub(super) fn new(subscribed: Topics) -> Self {
        Self {
            subscribed,
            ..Self::default()
        }
    }

    /// Makes it outdated even if the subscription changes back.
    pub(super) fn expire(&mut self) {
        self.is_expired = true;
    }

    pub(super) fn is_subscribed(&self, topic: &str) -> bool {
        self.subscribed.contains(topic)
    }

    /// Watches the partition counts of `topics`. A topic that is watched already keeps its count.
    pub(super) fn watch(&mut self, topics: &BTreeSet<Arc<str>>, view: &View) {
        for name in topics {
            self.counts
                .entry(name.clone())
                .or_insert(view.partition_count(name));
        }
    }

    /// The watched topics that had no partitions.
    pub(super) fn missing(&self) -> Vec<Arc<str>> {
        let missing = self.counts.iter().filter(|&(_, &count)| count == 0);
        missing.map(|(name, _)| name.clone()).collect()
    }

    /// A topic that has vanished from the view does not count, since a new broker may only lag.
    pub(super) fn is_outdated(&self, subscribed: &Topics, view: &View) -> bool {
        let has_changed =
            |(name, &count): (&Arc<str>, &usize)| ![0, count].contains(&view.partition_count(name));
        self.is_expired || self.subscribed != *subscribed || self.counts.iter().any(has_changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::tests::view;

    #[test]
    fn another_subscription_or_partition_count_outdates_it_and_a_missing_topic_does_not() {
        let topics = Topics::new(["t".into()].into());
        let mut snapshot = MetadataSnapshot::new(topics.clone());
        assert!(
            !snapshot.is_outdated(&topics, &view(3)),
            "a follower watches no counts"
        );
        snapshot.watch(&topics, &view(2));
        snapshot.watch(&topics, &view(3));
        let outdated = [0, 2, 3].map(|count| snapshot.is_outdated(&topics, &view(count)));
        assert_eq!(outdated, [false, false, true]);
        assert!(snapshot.is_outdated(&Topics::default(), &view(2)));
    }
}
