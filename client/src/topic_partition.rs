//! The name of one partition.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::cluster::View;

/// One partition of one topic. Ordered by topic, then by index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct TopicPartition {
    #[doc(hidden)]
    pub topic: Arc<str>,
    #[doc(hidden)]
    pub partition: i32,
}

impl TopicPartition {
    /// Names a partition. Indexes start at 0.
    pub fn new(topic: impl AsRef<str>, partition: i32) -> Self {
        Self::shared(topic.as_ref().into(), partition)
    }

    /// The same, without copying the name.
    #[doc(hidden)]
    pub fn shared(topic: Arc<str>, partition: i32) -> Self {
        Self { topic, partition }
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
    #[doc(hidden)]
    pub fn all_of<'a>(
        topics: impl IntoIterator<Item = &'a Arc<str>>,
        view: &View,
    ) -> BTreeSet<Self> {
        let partitions = |name: &'a Arc<str>| {
            let count = view.topic(name).map_or(0, |t| t.partitions.len() as i32);
            (0..count).map(|index| Self::shared(name.clone(), index))
        };
        topics.into_iter().flat_map(partitions).collect()
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partition {}", self.topic, self.partition)
    }
}
