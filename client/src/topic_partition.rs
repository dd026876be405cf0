//! The name of one partition.

use std::fmt;
use std::sync::Arc;

/// One partition of one topic. Ordered by topic, then by index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
}

impl TopicPartition {
    /// Names a partition. Indexes start at 0.
    pub fn new(topic: impl AsRef<str>, partition: i32) -> Self {
        Self::shared(topic.as_ref().into(), partition)
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's index.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

/// Makes and takes apart a [`TopicPartition`] without copying its topic's name.
pub trait SharedName {
    /// Names a partition.
    fn shared(topic: Arc<str>, partition: i32) -> Self;

    /// The topic's name.
    fn name(&self) -> &Arc<str>;
}

impl SharedName for TopicPartition {
    #[inline]
    fn shared(topic: Arc<str>, partition: i32) -> Self {
        Self { topic, partition }
    }

    #[inline]
    fn name(&self) -> &Arc<str> {
        &self.topic
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partition {}", self.topic, self.partition)
    }
}

/// Groups consecutive items of the same topic, as requests list them, and keeps their order.
/// A topic is given by anything that identifies it, such as its name or its id.
pub fn by_topic<K: PartialEq, T>(items: impl IntoIterator<Item = (K, T)>) -> Vec<(K, Vec<T>)> {
    let mut topics: Vec<(K, Vec<T>)> = Vec::new();
    for (topic, item) in items {
        match topics.last_mut() {
            Some((last, items)) if *last == topic => items.push(item),
            _ => topics.push((topic, vec![item])),
        }
    }
    topics
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grouping_by_topic_keeps_the_order() {
        let grouped = by_topic([("b", 1), ("b", 0), ("a", 0), ("b", 2)]);
        assert_eq!(grouped, [("b", vec![1, 0]), ("a", vec![0]), ("b", vec![2])]);
    }
}
