//! The name of one partition.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use steady_kafka_client::internal::View;

/// One partition of one topic. Ordered by topic, then by index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
}

impl TopicPartition {
    /// Names a partition. Indexes start at 0.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self {
            topic: topic.into(),
            partition,
        }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's index.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Every partition of `topics`.
    pub(crate) fn all_of<'a>(
        topics: impl IntoIterator<Item = &'a Arc<str>>,
        view: &View,
    ) -> BTreeSet<Self> {
        let partitions = |name: &'a Arc<str>| {
            let count = view
                .topic(name)
                .map_or(0, |topic| topic.partitions.len() as i32);
            (0..count).map(|index| Self::new(name.clone(), index))
        };
        topics.into_iter().flat_map(partitions).collect()
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partition {}", self.topic, self.partition)
    }
}

/// Groups consecutive items of the same topic, as requests list them.
pub(crate) fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> Vec<(Arc<str>, Vec<T>)> {
    let mut runs: Vec<(Arc<str>, Vec<T>)> = Vec::new();
    for (at, item) in items {
        match runs.last_mut() {
            Some((topic, run)) if *topic == at.topic => run.push(item),
            _ => runs.push((at.topic.clone(), vec![item])),
        }
    }
    runs
}
