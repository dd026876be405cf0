//! The rule that a topic's keys follow, for a program that names partitions itself.

use std::collections::BTreeMap;
use std::fmt;

use super::KeyPlacement;
use super::key_sample::TIME_LIMIT;
use super::placement::{names, rules_out_chance};
use crate::error::Result;
use crate::{Client, Partitioning, TopicPartition};

/// The partitioner that clearly placed a topic's keys. It is displayed as its value of the
/// `partitioner` property.
///
/// A producer does not check a record that names its partition. With this, a program that copies
/// records can see that it would put a key in a second partition.
#[derive(Clone, Copy, Debug)]
pub struct KeyRule {
    partitioning: Partitioning,
    partitions: usize,
}

impl KeyRule {
    /// Takes the same brief sample as a producer without a chosen partitioner, in 5 s at most.
    ///
    /// Returns `None` unless one partitioner accounts for every sampled key, and chance would do that
    /// less than once in a million times. So an empty or unreadable topic has no rule.
    ///
    /// # Errors
    ///
    /// Those of [`Client::partition_count`].
    ///
    /// # Cancellation
    ///
    /// Dropping the future closes the connections that it opened.
    pub async fn of(client: &Client, topic: &str) -> Result<Option<Self>> {
        let sample = sample(client, topic, None).await?;
        let partitioning = sample
            .written_by()
            .filter(|rule| sample.clearly_follows(*rule));
        Ok(partitioning.map(|partitioning| Self {
            partitioning,
            partitions: sample.partitions(),
        }))
    }

    /// Whether the keys just before `offsets` in another topic clearly follow this rule too.
    ///
    /// # Errors
    ///
    /// Those of [`Client::partition_count`].
    ///
    /// # Cancellation
    ///
    /// Dropping the future closes the connections that it opened.
    pub async fn holds_before(
        &self,
        client: &Client,
        topic: &str,
        offsets: &BTreeMap<TopicPartition, i64>,
    ) -> Result<bool> {
        let sample = sample(client, topic, Some(offsets)).await?;
        Ok(sample.partitions() == self.partitions && sample.clearly_follows(self.partitioning))
    }

    /// How many partitions the topic had when it was sampled.
    pub fn partition_count(&self) -> i32 {
        self.partitions as i32
    }

    /// The partition of `key`, or `None` for an empty key, which clients treat differently.
    pub fn partition_of(&self, key: &[u8]) -> Option<i32> {
        let hash = self
            .partitioning
            .key_hash(Some(key).filter(|key| !key.is_empty()))?;
        Some((hash % self.partitions as u32) as i32)
    }

    /// Whether this many different keys, each where the rule puts it, are too many to be chance.
    pub fn is_shown_by(&self, keys: usize) -> bool {
        rules_out_chance(keys, 0, self.partitions)
    }
}

async fn sample(
    client: &Client,
    topic: &str,
    ends: Option<&BTreeMap<TopicPartition, i64>>,
) -> Result<KeyPlacement> {
    crate::cluster::check_topic_name(topic)?;
    let _interest = client.cluster.track(topic.into());
    client.cluster.wait_for_topic(topic).await?;
    Ok(KeyPlacement::of_tracked(&client.cluster, topic, ends, TIME_LIMIT).await)
}

impl fmt::Display for KeyRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(names(self.partitioning).0)
    }
}
