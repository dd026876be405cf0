//! Refuses to keep a record's partition where that would split its key in the target.
//!
//! The target is sampled once, before the first keyed record. Its keys may have come from this same
//! source, in an earlier run. So the check ends once the source is seen to follow the target's rule:
//! a key that then breaks the rule was already out of place in the source.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka::admin::Admin;
use steady_kafka::doctor::KeyRule;
use steady_kafka::{Client, Error, ErrorKind, Result, TopicPartition};

/// The topic that a copy reads.
pub struct CopySource {
    pub client: Client,
    pub topic: String,
    pub copied: Copied,
}

/// What says how far a copy has come.
pub enum Copied {
    /// A group of the source's cluster.
    Group(String),
    Offsets(BTreeMap<TopicPartition, i64>),
}

pub struct SplitKeyCheck {
    client: Client,
    target: String,
    source: Option<CopySource>,
    stage: Stage,
}

enum Stage {
    Unsampled,
    Comparing {
        rule: KeyRule,
        /// The source's keys so far, all of which follow the rule. At most 20 are needed.
        agreeing: BTreeSet<Vec<u8>>,
    },
    Ended,
}

impl SplitKeyCheck {
    pub fn new(client: &Client, target: &str, source: Option<CopySource>) -> Self {
        Self {
            client: client.clone(),
            target: target.into(),
            source,
            stage: Stage::Unsampled,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended)
    }

    /// Fails if the target, which now has `count` partitions, has `key` in another than `partition`.
    pub async fn allow(&mut self, key: &[u8], partition: i32, count: i32) -> Result<()> {
        if let Stage::Unsampled = self.stage {
            self.stage = match KeyRule::of(&self.client, &self.target).await? {
                Some(rule) => Stage::Comparing {
                    rule,
                    agreeing: BTreeSet::new(),
                },
                None => Stage::Ended,
            };
        }
        let Stage::Comparing { rule, agreeing } = &mut self.stage else {
            return Ok(());
        };
        let rule = *rule;
        let has_ended = match rule.partition_of(key) {
            // A topic that has grown has its keys in two places already.
            _ if count != rule.partition_count() => true,
            None => false,
            Some(proper) if proper == partition => {
                agreeing.insert(key.into());
                rule.is_shown_by(agreeing.len())
            }
            Some(_) if self.was_copied_from_source(rule).await? => true,
            Some(proper) => {
                let message = format!(
                    "the keys of topic {:?} are where {rule} puts them. A record from partition \
                     {partition} has a key that belongs in partition {proper} there, so keeping its \
                     partition would split the key. Give --by-key -X partitioner={rule} to place \
                     records by key, or --keep-partitions to keep their partitions regardless",
                    self.target
                );
                return Err(Error::new(ErrorKind::Config, message));
            }
        };
        if has_ended {
            self.stage = Stage::Ended;
        }
        Ok(())
    }

    /// Whether the records that the group has already copied follow `rule` in the source too.
    async fn was_copied_from_source(&self, rule: KeyRule) -> Result<bool> {
        let Some(CopySource {
            client,
            topic,
            copied,
        }) = &self.source
        else {
            return Ok(false);
        };
        let offsets = match copied {
            Copied::Group(group) => &Admin::new(client).group_offsets(group).await?,
            Copied::Offsets(offsets) => offsets,
        };
        rule.holds_before(client, topic, offsets).await
    }
}
