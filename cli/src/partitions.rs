//! Which partition a restored or copied record goes to.
//!
//! A record keeps its partition, because nobody knows which partitioner chose it, and because a
//! record without a key has its order only there. A partition's number means nothing in a topic
//! with another number of partitions, so there the record is placed by key.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::FutureExt;
use steady_kafka::admin::Admin;
use steady_kafka::{Client, Message, Record, Result};

use crate::json::Origin;
use crate::split_keys::{CopySource, SplitKeyCheck};

/// How many partitions topics have.
pub struct PartitionCounts {
    client: Client,
    /// Stands in while the metadata lacks a topic, as that of a starting broker may.
    last_seen: RefCell<BTreeMap<String, i32>>,
}

impl PartitionCounts {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            last_seen: RefCell::default(),
        }
    }

    /// The count, if no broker need be waited for.
    pub fn known(&self, topic: &str) -> Option<i32> {
        let mut last_seen = self.last_seen.borrow_mut();
        let before = last_seen.get(topic).copied();
        match self.client.partition_count(topic).now_or_never() {
            Some(Ok(count)) if before != Some(count) => {
                last_seen.insert(topic.into(), count);
                Some(count)
            }
            _ => before,
        }
    }

    async fn get(&self, topic: &str) -> Result<i32> {
        match self.known(topic) {
            Some(count) => Ok(count),
            None => Box::pin(self.client.partition_count(topic)).await,
        }
    }
}

/// Chooses partitions in one target topic.
pub struct Placement {
    counts: PartitionCounts,
    target: String,
    /// `None` with `--keep-partitions`, which keeps them whatever the target is like.
    check: Option<SplitKeyCheck>,
    /// For a source's count and a lower known count of the target, whether the target has caught up.
    has_grown: BTreeMap<(i32, i32), bool>,
    has_warned: bool,
    /// The highest partition that was kept although its topic's count was not known.
    highest_unchecked: Option<i32>,
}

impl Placement {
    pub fn new(
        client: &Client,
        target: &str,
        always_keeps: bool,
        source: Option<CopySource>,
    ) -> Self {
        Self {
            counts: PartitionCounts::new(client),
            target: target.into(),
            check: (!always_keeps).then(|| SplitKeyCheck::new(client, target, source)),
            has_grown: BTreeMap::new(),
            has_warned: false,
            highest_unchecked: None,
        }
    }

    /// Where a message of the target's own cluster is.
    pub async fn origin_of(&self, message: &Message) -> Result<Origin> {
        Ok(Origin {
            partition: message.partition(),
            partition_count: Some(self.counts.get(message.topic()).await?),
        })
    }

    /// Gives `record`, which has `key`, the partition of its `origin`, or leaves it to be placed by
    /// key. Fails if that partition would split the key.
    pub async fn place<'a>(
        &mut self,
        record: Record<'a>,
        key: Option<&[u8]>,
        origin: Origin,
    ) -> Result<Record<'a>> {
        if self.check.is_some() && !self.has_same_size(origin).await? {
            return Ok(record);
        }
        if let (Some(check), Some(key)) = (&mut self.check, key)
            && !check.has_ended()
        {
            let count = match origin.partition_count {
                Some(count) => count,
                None => self.counts.get(&self.target).await?,
            };
            Box::pin(check.allow(key, origin.partition, count)).await?;
        }
        Ok(record.partition(origin.partition))
    }

    /// Whether the target has as many partitions as the source, as far as that is known.
    async fn has_same_size(&mut self, origin: Origin) -> Result<bool> {
        let Some(source_count) = origin.partition_count else {
            self.highest_unchecked = self.highest_unchecked.max(Some(origin.partition));
            return Ok(true);
        };
        let target_count = self.counts.get(&self.target).await?;
        if source_count == target_count {
            return Ok(true);
        }
        if target_count < source_count && self.has_grown(source_count, target_count).await? {
            return Ok(true);
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "the source has {source_count} partitions and topic {:?} has {target_count}, so \
                 records are placed by key. With --by-key there is no such warning",
                self.target
            );
        }
        Ok(false)
    }

    /// Topics are refreshed one by one, so the source's growth may be known before the target's.
    async fn has_grown(&mut self, wanted: i32, known: i32) -> Result<bool> {
        if let Some(&has_grown) = self.has_grown.get(&(wanted, known)) {
            return Ok(has_grown);
        }
        let admin = Admin::new(&self.counts.client);
        let topics = Box::pin(admin.describe_topics([&self.target]))
            .await
            .all()?;
        let has_grown = (topics.values()).all(|topic| topic.partitions().len() == wanted as usize);
        self.has_grown.insert((wanted, known), has_grown);
        Ok(has_grown)
    }

    /// At the end of the input, warns if the target may have more partitions than the source had.
    pub fn finish(&self) {
        if let Some(highest) = self.highest_unchecked
            && let Some(count) = self.counts.known(&self.target)
            && highest < count - 1
        {
            tracing::warn!(
                "records kept their partitions, of which the highest is {highest}, and topic {:?} \
                 has {count}. The input does not say how many the source had. If it had fewer, \
                 keys are not where producers put them: restore into an empty topic with --by-key",
                self.target
            );
        }
    }
}
