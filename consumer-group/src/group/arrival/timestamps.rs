//! Reading the timestamps of the last records below given offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use steady_kafka_client::internal::{self, Cluster, SharedName};
use steady_kafka_client::{ErrorKind, Isolation, Result};

use crate::fetch::log_ranges;
use crate::{Position, Reader, TopicPartition};

/// How long brokers that do not answer are waited for.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// How many offsets are searched for a record, since transaction markers take up offsets too.
const LOOK_BACK: i64 = 4;

/// The last record of a partition below some offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LastRecord {
    /// The log holds none.
    Absent,
    /// Its timestamp, in milliseconds since the Unix epoch.
    Stamped(i64),
    /// It has no timestamp, or cannot be read.
    Unstamped,
}

/// For each partition an offset, or `None` for the end of its log.
pub(super) type Limits = BTreeMap<TopicPartition, Option<i64>>;
pub(super) type LastRecords = BTreeMap<TopicPartition, LastRecord>;

/// A partition whose leader does not answer is left out.
pub(super) async fn last_records(cluster: Cluster, limits: Limits) -> LastRecords {
    let topics: BTreeSet<_> = limits.keys().map(|at| at.name().clone()).collect();
    let _interests: Vec<_> = topics.into_iter().map(|t| cluster.track(t)).collect();
    let view = cluster.refreshed().await;
    let logs = log_ranges(&cluster, limits.keys(), Isolation::ReadUncommitted).await;
    let (mut found, mut searches) = (LastRecords::new(), BTreeMap::new());
    for (partition, limit) in limits {
        let Some(log) = logs.get(&partition) else {
            if view.lacks(partition.topic()) {
                found.insert(partition, LastRecord::Absent);
            }
            continue;
        };
        match limit.unwrap_or(log.end) {
            end if end <= log.start || end > log.end => found.insert(partition, LastRecord::Absent),
            end => (searches.insert(partition, (end - LOOK_BACK).max(log.start)..end)).and(None),
        };
    }
    if !searches.is_empty()
        && let Err(error) = search(&cluster, searches, &mut found).await
    {
        tracing::debug!(target: "steady_kafka::consumer", "cannot read a timestamp: {error}");
    }
    found
}

/// Enters the last record of each range in `found`.
async fn search(
    cluster: &Cluster,
    mut ranges: BTreeMap<TopicPartition, Range<i64>>,
    found: &mut LastRecords,
) -> Result<()> {
    let builder = Reader::builder(&internal::client(cluster))
        .isolation(Isolation::ReadUncommitted)
        .stall_timeout(PATIENCE)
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
        let last = record.as_ref().filter(|record| record.offset() < end);
        if let Some(millis) = last.and_then(|record| record.timestamp_millis()) {
            found.insert(partition.clone(), LastRecord::Stamped(millis));
        }
        if record.is_none_or(|record| record.offset() >= end - 1) {
            ranges.remove(&partition);
            reader.control().seek(&partition, Position::End)?;
            found.entry(partition).or_insert(LastRecord::Unstamped);
        }
    }
    for partition in ranges.into_keys() {
        found.entry(partition).or_insert(LastRecord::Unstamped);
    }
    Ok(())
}
