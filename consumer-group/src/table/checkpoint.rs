//! Proving that a table's contents are complete.
//!
//! A checkpoint lists the high watermarks, and waits until the reader has passed them. Reading
//! committed records, it cannot while a transaction below one is open. The contents then hold all
//! that was committed before the listing, unless compaction got ahead of the reader:
//!
//! - A removed record may have given way to one above the high watermark, so that its key has no
//!   value yet. A checkpoint during which the reader passed removed records therefore does not count.
//! - A removed record may have been a tombstone, if the reader was `delete.retention.ms` behind.
//!   The key's old value was then removed before it. So a second reader finds out which keys the
//!   log still has, and the others are deleted.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{OngoingError, Topic};
use steady_kafka_client::{ErrorKind, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::progress::{self, Offsets};
use super::shared::SharedTable;
use super::source::{Incarnation, Source};
use super::state::Round;
use crate::control::Control;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A time by both clocks, since the monotonic one may stand still while the machine is suspended.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, i64);

impl Moment {
    pub(super) fn now(source: &Source) -> Self {
        Self(Instant::now(), source.cluster().environment().now_millis())
    }

    fn until(self, later: Self) -> Duration {
        let millis = later.1.saturating_sub(self.1).try_into().unwrap_or(0);
        (later.0 - self.0).max(Duration::from_millis(millis))
    }
}

pub(super) struct Checkpoints<'a> {
    pub(super) shared: &'a SharedTable,
    pub(super) source: &'a Source,
    pub(super) reader: Control,
    pub(super) incarnation: Incarnation,
    /// Tells that the reader has caught up with what it was aimed at.
    pub(super) caught_up: &'a Notify,
    pub(super) interval: Duration,
}

impl Checkpoints<'_> {
    /// Takes one after the other, for a load that `began` then.
    pub(super) async fn run(&self, began: Moment) -> Result<Infallible> {
        // No tombstone is missing among the removed records that are `checked`. Any other has its
        // retention from `since` on.
        let (mut checked, mut since) = (Offsets::new(), began);
        let mut scans = Vec::new();
        loop {
            let (began, compacted) = (Moment::now(self.source), progress::compacted(&self.reader));
            let round = self.shared.write().begin_round(began.0);
            self.read_to_end().await?;
            if progress::compacted(&self.reader) != compacted {
                continue;
            }
            let unchecked: BTreeSet<_> = (compacted.iter())
                .filter(|&(partition, below)| checked.get(partition) != Some(below))
                .map(|(partition, _)| partition.partition())
                .collect();
            if !unchecked.is_empty() && self.may_have_expired(since).await {
                scans.push((self.scan(&unchecked).await?, unchecked));
                checked = compacted;
                continue;
            }
            // Only now has the reader every record to which one that a scan lacked has given way.
            for (round, partitions) in scans.drain(..) {
                self.shared.write().sweep(&partitions, round);
            }
            self.shared.complete(round);
            (checked, since) = (compacted, began);
            let _ = timeout(self.interval, self.shared.requested.notified()).await;
        }
    }

    /// Lists the high watermarks, and waits until the reader has passed them in the same logs.
    async fn read_to_end(&self) -> Result<()> {
        let read = progress::positions(&self.reader);
        let (mut topic, mut ends) = self.list_ends().await?;
        // The reader is about to find a gap, unless an old broker's new leader is only behind.
        while ends
            .iter()
            .any(|(partition, end)| read.get(partition) > Some(end))
        {
            sleep(RETRY_PAUSE).await;
            (topic, ends) = self.list_ends().await?;
        }
        let mut next_listing = Instant::now() + self.interval;
        loop {
            let looked_up = self.reader.shared.changed();
            if progress::aim_at(&self.reader, &ends) && progress::is_validated(&self.reader, &topic)
            {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = self.caught_up.notified() => {}
                () = looked_up => {}
                () = sleep_until(next_listing) => {
                    // A log that was truncated ahead of the reader may never grow that long again.
                    for (partition, end) in self.list_ends().await?.1 {
                        ends.entry(partition).and_modify(|it| *it = end.min(*it));
                    }
                    next_listing = Instant::now() + self.interval;
                }
            }
        }
    }

    async fn list_ends(&self) -> Result<(Arc<Topic>, Offsets)> {
        persist(self.shared, || self.source.ends(self.incarnation)).await
    }

    async fn may_have_expired(&self, since: Moment) -> bool {
        let behind = since.until(Moment::now(self.source));
        (self.source.tombstone_retention().await).is_none_or(|retention| behind >= retention)
    }

    /// Marks the keys that `partitions` still hold below the reader, in a round that it returns.
    async fn scan(&self, partitions: &BTreeSet<i32>) -> Result<Round> {
        let round = self.shared.write().begin_round(Instant::now());
        let mut ends = progress::positions(&self.reader);
        ends.retain(|it, _| partitions.contains(&it.partition()));
        tracing::info!(
            target: "steady_kafka::table",
            event = "table_verifying",
            topic = &*self.shared.topic,
            "the table of topic {:?} reads {} partitions again, because compaction may have removed \
             tombstones before they were read",
            self.shared.topic,
            ends.len(),
        );
        let builder = (ends.keys()).fold(self.source.reader(), |builder, it| {
            builder.partition(it.topic(), it.partition())
        });
        let mut reader = persist(self.shared, || builder.clone().open()).await?;
        while !progress::aim_at(&reader.control(), &ends) {
            while let Some(batch) = progress::next_batch(&mut reader).await? {
                self.shared.write().mark(&batch);
            }
        }
        Ok(round)
    }
}

/// Repeats `attempt` until it succeeds, finds a gap or fails for good. Health has its error meanwhile.
pub(super) async fn persist<T, F>(shared: &SharedTable, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    loop {
        let began = Instant::now();
        match attempt().await {
            Err(error) if !error.is_fatal() && error.kind() != ErrorKind::Gap => {
                OngoingError::note(&mut shared.write().obstacle, error, began);
            }
            result => {
                shared.write().obstacle = None;
                return result;
            }
        }
        sleep(RETRY_PAUSE).await;
    }
}
