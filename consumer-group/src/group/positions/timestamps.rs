//! Reading the timestamps of the last records below given offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use steady_kafka_client::internal::{self, Cluster, SharedName};
use steady_kafka_client::{ErrorKind, Isolation, Result};

use crate::fetch::log_ranges;
use crate::{Position, Reader, TopicPartition};

/// How long brokers that do not answer are waited for.
pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// How many offsets are searched for a record at first, and by what factor that grows. Transaction
/// markers take up offsets too, and compaction leaves gaps.
const LOOK_BACK: i64 = 8;

/// The last record of a partition below some offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::group) enum LastRecord {
    /// The log has no record below that offset, or does not reach that offset.
    Absent,
    /// Its timestamp, in milliseconds since the Unix epoch.
    At(i64),
    /// It has no timestamp, or cannot be read.
    NoTimestamp,
}

/// For each partition an offset, or `None` for the end of its log.
pub(in crate::group) type Limits = BTreeMap<TopicPartition, Option<i64>>;
pub(in crate::group) type LastRecords = BTreeMap<TopicPartition, LastRecord>;

/// A partition whose leader does not answer is left out.
pub(in crate::group) async fn last_records(cluster: Cluster, limits: Limits) -> LastRecords {
    let topics: BTreeSet<_> = limits.keys().map(|at| at.name().clone()).collect();
    let _interests: Vec<_> = topics.into_iter().map(|t| cluster.track(t)).collect();
    let view = cluster.refreshed().await;
    let logs = log_ranges(&cluster, limits.keys()).await;
    let (mut found, mut searches) = (LastRecords::new(), BTreeMap::new());
    for (partition, limit) in limits {
        let Some(log) = logs.get(&partition) else {
            if view.lacks(partition.topic()) {
                found.insert(partition, LastRecord::Absent);
            }
            continue;
        };
        let end = limit.unwrap_or(log.end);
        if log.start < end && end <= log.end {
            searches.insert(partition, log.start..end);
        } else {
            found.insert(partition, LastRecord::Absent);
        }
    }
    let mut reach = LOOK_BACK;
    while !searches.is_empty() {
        let last_part = |all: &Range<i64>| all.end.saturating_sub(reach).max(all.start)..all.end;
        let ranges = (searches.iter()).map(|(at, all)| (at.clone(), last_part(all)));
        if let Err(error) = search(&cluster, ranges.collect(), &mut found).await {
            tracing::debug!(target: "steady_kafka::consumer", "cannot read a timestamp: {error}");
            break;
        }
        for (partition, _) in searches.iter().filter(|(_, all)| last_part(all) == **all) {
            found.entry(partition.clone()).or_insert(LastRecord::Absent);
        }
        searches.retain(|partition, _| !found.contains_key(partition));
        reach = reach.saturating_mul(LOOK_BACK);
    }
    found
}

/// Enters in `found` the last record of each range that has one.
async fn search(
    cluster: &Cluster,
    mut ranges: BTreeMap<TopicPartition, Range<i64>>,
    found: &mut LastRecords,
) -> Result<()> {
    let builder = Reader::builder(&internal::client(cluster))
        .isolation(Isolation::ReadUncommitted)
        .stall_timeout(LOOKUP_TIMEOUT)
        .stop_at_end();
    let builder = ranges.iter().fold(builder, |builder, (at, range)| {
        builder.partition_from(at.topic(), at.partition(), range.start)
    });
    let mut reader = builder.open().await?;
    while !ranges.is_empty() {
        let (partition, record) = match reader.recv().await {
            Ok(Some(record)) => (record.batch.partition.clone(), Some(record)),
            Ok(None) => break,
            Err(error) => match error.topic().zip(error.partition()) {
                Some((topic, index)) if error.kind() != ErrorKind::Stalled => {
                    (TopicPartition::new(topic, index), None)
                }
                _ => return Err(error),
            },
        };
        let Some(end) = ranges.get(&partition).map(|range| range.end) else {
            continue;
        };
        if record.as_ref().is_none_or(|record| record.offset() < end) {
            let millis = record.as_ref().and_then(|record| record.timestamp_millis());
            let last = millis.map_or(LastRecord::NoTimestamp, LastRecord::At);
            found.insert(partition.clone(), last);
        }
        if record.is_none_or(|record| record.offset() >= end - 1) {
            ranges.remove(&partition);
            reader.control().seek(&partition, Position::End)?;
        }
    }
    Ok(())
}
