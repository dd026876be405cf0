//! Which partition a restored or copied record goes to.
//!
//! A record keeps its partition, because nobody knows which partitioner chose it, and because a
//! record without a key has its order only there. A partition's number means nothing in a topic
//! with another number of partitions, so there the record is placed by key.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use futures::FutureExt;
use steady_kafka::admin::Admin;
use steady_kafka::{Client, Message, Record, Result};

use crate::json::Origin;
use crate::split_keys::{CopySource, SplitKeyCheck};

/// How many partitions topics have.
pub struct PartitionCounts {
    client: Client,
    /// Stands in while the metadata lacks a topic, as that of a starting broker may.
    last_seen: Mutex<BTreeMap<String, i32>>,
}

impl PartitionCounts {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            last_seen: Mutex::default(),
        }
    }

    /// The count, if no broker need be waited for.
    pub fn known(&self, topic: &str) -> Option<i32> {
        let mut last_seen = (self.last_seen.lock()).unwrap_or_else(PoisonError::into_inner);
        let before = last_seen.get(topic).copied();
        match self.client.partition_count(topic).now_or_never() {
            Some(Ok(count)) if before != Some(count) => {
                last_seen.insert(topic.into(), count);
                Some(count)
            }
            _ => before,
        }
    }

    /// The count that a broker gives now.
    async fn ask(&self, topic: &str) -> Result<i32> {
        let admin = Admin::new(&self.client);
        let topics = Box::pin(admin.describe_topics([topic])).await.all()?;
        Ok(topics.values().map(|it| it.partitions().len() as i32).sum())
    }

    async fn get(&self, topic: &str) -> Result<i32> {
        match self.known(topic) {
            Some(count) => Ok(count),
            None => Box::pin(self.client.partition_count(topic)).await,
        }
    }
}

/// How many partitions the source and the target have.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sizes {
    source: i32,
    target: i32,
}

/// Chooses partitions in one target topic.
pub struct Placement {
    counts: PartitionCounts,
    target: String,
    /// The target's count as of [`Placement::look_at_target`].
    target_count: Option<i32>,
    /// `None` with `--keep-partitions`, which keeps them whatever the target is like.
    check: Option<SplitKeyCheck>,
    /// The topic that a copy reads. A restore takes the source's count from its input.
    source: Option<(PartitionCounts, String)>,
    /// What a broker answered when it was asked about known counts that differed.
    rechecked: BTreeMap<Sizes, Sizes>,
    has_warned: bool,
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
            target_count: None,
            source: (source.as_ref())
                .map(|it| (PartitionCounts::new(&it.client), it.topic.clone())),
            check: (!always_keeps).then(|| SplitKeyCheck::new(client, target, source)),
            rechecked: BTreeMap::new(),
            has_warned: false,
        }
    }

    /// Where a message of a copy's source is.
    pub async fn origin_of(&self, message: &Message) -> Result<Origin> {
        let partition_count = match &self.source {
            Some((counts, topic)) => Some(counts.get(topic).await?),
            None => None,
        };
        Ok(Origin {
            partition: message.partition(),
            partition_count,
        })
    }

    /// Takes the target's size for the records until the next call, which saves a look-up for each.
    pub fn look_at_target(&mut self) {
        self.target_count = self.counts.known(&self.target);
    }

    /// How many partitions the target has.
    #[inline]
    pub async fn target_count(&self) -> Result<i32> {
        match self.target_count {
            Some(count) => Ok(count),
            None => self.counts.get(&self.target).await,
        }
    }

    /// Gives `record`, which has `key`, the partition of its `origin`, or leaves it to be placed by
    /// key. Fails if that partition would split the key.
    pub async fn place<'a>(
        &mut self,
        record: Record<'a>,
        key: Option<&[u8]>,
        origin: Origin,
    ) -> Result<Record<'a>> {
        if self.check.is_none() {
            return Ok(record.partition(origin.partition));
        }
        let target = self.target_count().await?;
        let count = match origin.partition_count {
            Some(source) => match self.common_size(Sizes { source, target }).await? {
                Some(count) => count,
                None => return Ok(record),
            },
            None => target,
        };
        if let (Some(check), Some(key)) = (&mut self.check, key)
            && !check.has_ended()
        {
            Box::pin(check.allow(key, origin.partition, count)).await?;
        }
        Ok(record.partition(origin.partition))
    }

    /// The number of partitions, if the source and the target have the same.
    async fn common_size(&mut self, known: Sizes) -> Result<Option<i32>> {
        let Sizes { source, target } = match known.source == known.target {
            true => known,
            false => self.recheck(known).await?,
        };
        if source != target && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "the source has {source} partitions and topic {:?} has {target}, so records are \
                 placed by key. With --by-key there is no such warning",
                self.target
            );
        }
        Ok((source == target).then_some(source))
    }

    /// Topics are refreshed one by one, so either may have grown without the client knowing. This
    /// asks for both counts anew.
    async fn recheck(&mut self, known: Sizes) -> Result<Sizes> {
        if let Some(&sizes) = self.rechecked.get(&known) {
            return Ok(sizes);
        }
        let sizes = Sizes {
            source: match &self.source {
                Some((counts, topic)) => counts.ask(topic).await?,
                None => known.source,
            },
            target: self.counts.ask(&self.target).await?,
        };
        self.rechecked.insert(known, sizes);
        Ok(sizes)
    }
}
