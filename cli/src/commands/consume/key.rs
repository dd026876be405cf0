//! `--key`: its flags, and the one partition that holds a key, where that can be told.
//!
//! A topic that has grown, or whose producers differ, has a key in several partitions, and no sample
//! can rule that out. So the user must ask for one partition. Even then the newest keys must show one
//! partitioner, and no sampled older key may contradict it.

use std::time::Duration;

use steady_kafka::doctor::KeyRule;
use steady_kafka::{Client, Isolation, Reader, TopicPartition};

use crate::exit::{Failure, Result};
use crate::key::KeyFlags;
use crate::position::{Offsets, Place};
use crate::stderr;

/// The first partitions are the oldest, and so are the ones that show a topic's growth.
const SAMPLED_PARTITIONS: i32 = 32;
/// How many records of a partition are sampled at the start, and again halfway to the end.
const SAMPLED_RECORDS: i64 = 1000;
const SAMPLE_TIME: Duration = Duration::from_secs(10);
const GROWTH_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Finding a key")]
// kcat's -k is for producing, and finds nothing.
#[command(mut_arg("key", |key| key.short(None)))]
#[group(id = "find_flags")]
pub struct Args {
    #[command(flatten)]
    key: KeyFlags,

    /// With --key, read only its partition. That is faster, and misses a record that was sent elsewhere
    #[arg(long, requires = "key_flags", conflicts_with_all = ["partition", "group"])]
    pub one_partition: bool,

    /// With --key and -G, commit the records of other keys too, so that the group never gets them
    #[arg(long, requires = "key_flags", requires = "group")]
    commit_other_keys: bool,
}

impl Args {
    /// The key, if one is given. Finds the mistakes that need no broker.
    pub fn key(&self, has_group: bool, decodes_keys: bool) -> Result<Option<&[u8]>> {
        let Some(key) = self.key.bytes() else {
            return Ok(None);
        };
        let mistake = if has_group && !self.commit_other_keys {
            "with -G, --key would commit the records of every other key unseen. Leave -G out to \
             search, or add --commit-other-keys if the group is to skip them for good"
        } else if decodes_keys && self.key.is_text() {
            "--key is compared with a key's stored bytes, and not with the JSON that -s makes of \
             them. Give those bytes to --key-base64, as --json shows them without -s"
        } else {
            return Ok(Some(key));
        };
        Err(Failure::usage(mistake))
    }
}

/// The one partition of `topic` that has `key` from `start` on, and the rule that puts it there.
/// Stderr says what will be read, and why.
pub async fn partition_of(
    client: &Client,
    topic: &str,
    key: &[u8],
    start: Place,
) -> Result<Option<(i32, KeyRule)>> {
    let count = client.partition_count(topic).await?;
    if count == 1 {
        return Ok(None);
    }
    let rule = KeyRule::of(client, topic).await?;
    let why = match rule.map(|rule| (rule.partition_of(key), rule)) {
        None => "its newest keys do not show one partitioner".into(),
        Some((None, _)) => "clients differ in where they put an empty key".into(),
        Some((Some(partition), rule)) => {
            let sample = has_strays(client, topic, rule, start);
            match tokio::time::timeout(SAMPLE_TIME, sample).await {
                Ok(Ok(false)) => {
                    stderr::note(format!(
                        "reading only partition {partition} of the {count} of {topic:?}, where \
                         {rule} puts this key. Every sampled key follows that rule. Leave out \
                         --one-partition to find a record that does not"
                    ));
                    return Ok(Some((partition, rule)));
                }
                Ok(Ok(true)) => format!("some of its keys are not where {rule} puts them now"),
                Ok(Err(failure)) => format!("its older keys were not sampled: {failure}"),
                Err(_) => "its older keys were not sampled in time".into(),
            }
        }
    };
    stderr::note(format!(
        "reading all {count} partitions of {topic:?}, since {why}"
    ));
    Ok(None)
}

/// Whether a key at `start`, or halfway from there to the end, is not where `rule` puts it.
async fn has_strays(client: &Client, topic: &str, rule: KeyRule, start: Place) -> Result<bool> {
    let indexes = 0..rule.partition_count().min(SAMPLED_PARTITIONS);
    let partitions = Vec::from_iter(indexes.map(|index| TopicPartition::new(topic, index)));
    let start = match start {
        Place::Offset(_) => Place::Beginning,
        start => start,
    };
    let firsts = start.estimate(client, &partitions).await?;
    let mut middles = Place::End.offsets(client, &partitions).await?;
    for (end, first) in middles.values_mut().zip(firsts.values()) {
        *end = first.midpoint(*end);
    }
    Ok(has_strays_at(client, rule, firsts).await? || has_strays_at(client, rule, middles).await?)
}

async fn has_strays_at(client: &Client, rule: KeyRule, offsets: Offsets) -> Result<bool> {
    let mut builder = Reader::builder(client).isolation(Isolation::ReadUncommitted);
    for (at, offset) in offsets {
        builder = builder
            .partition_from(at.topic(), at.partition(), offset)
            .stop_before([(at, offset + SAMPLED_RECORDS)]);
    }
    let mut reader = builder.open().await?;
    while let Some(batch) = reader.next_batch().await? {
        let mut places = (batch.iter()).filter_map(|record| rule.partition_of(record.key()?));
        if places.any(|partition| partition != batch.partition()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Warns once `topic` has more partitions than `rule` knows of, which moves most keys.
pub async fn warn_of_growth(client: Client, topic: String, rule: KeyRule) {
    let has_grown = |count| count > rule.partition_count();
    while !client.partition_count(&topic).await.is_ok_and(has_grown) {
        tokio::time::sleep(GROWTH_INTERVAL).await;
    }
    tracing::warn!(
        "{topic:?} has gained partitions, so the key's new records may be in one that is not being \
         read. Start again without --one-partition"
    );
}
