//! Where logs begin and end, for partitions that no fetch is telling about.

use std::collections::BTreeMap;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::join_all;
use steady_kafka_client::Isolation;
use steady_kafka_client::internal::Cluster;
use tokio::time::Instant;

use super::cursor::LogEnd;
use super::offsets;
use crate::TopicPartition;
use crate::buffer::{Inbox, Shared, Slot, Tenure};
use crate::support::Pending;

const INTERVAL: Duration = Duration::from_secs(10);
const ROUNDS_PER_FULL_CHECK: u32 = 6;

type Ranges = BTreeMap<TopicPartition, Range<i64>>;

/// The logs of `partitions`, which are in order. One that cannot be told now is left out.
pub(crate) async fn log_ranges(
    cluster: &Cluster,
    partitions: impl Iterator<Item = &TopicPartition>,
    isolation: Isolation,
) -> Ranges {
    let (view, mut by_leader, mut count) = (cluster.view(), BTreeMap::new(), 0);
    for partition in partitions {
        count += 1;
        if let Ok((leader, _)) = view.leader(partition.topic(), partition.partition()) {
            by_leader
                .entry(leader.id)
                .or_insert((leader, Vec::new()))
                .1
                .push(partition);
        }
    }
    let ask = by_leader.into_values().map(|(leader, partitions)| {
        let connecting = cluster.general().connect(leader);
        async move { Some(offsets::bounds(&connecting.await.ok()?, &partitions, isolation).await) }
    });
    let ranges: Ranges = join_all(ask.collect::<Vec<_>>())
        .await
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    if ranges.len() < count {
        cluster.refresh();
    }
    ranges
}

/// Keeps the lag of paused, full and halted partitions true. Now and then it also checks those
/// that look caught up, so that a fetch which wrongly reports no news cannot hide a backlog.
#[derive(Default)]
pub(super) struct EndWatch {
    asking: Pending<Ranges>,
    due: Option<Instant>,
    rounds: u32,
}

impl EndWatch {
    pub(super) fn step(&mut self, cluster: &Cluster, inbox: &Inbox, now: Instant) {
        if now < *self.due.get_or_insert(now + INTERVAL) || !self.asking.is_idle() {
            return;
        }
        self.due = Some(now + INTERVAL);
        self.rounds = (self.rounds + 1) % ROUNDS_PER_FULL_CHECK;
        let is_due = |slot: &&Slot| {
            let cursor = &slot.cursor;
            let is_unheard = !cursor.is_asking() || (self.rounds == 0 && cursor.is_caught_up());
            slot.tenure == Tenure::Owned && !cursor.has_stopped() && is_unheard
        };
        let partitions: Vec<_> = inbox
            .slots
            .iter()
            .filter(is_due)
            .map(|s| s.partition.clone())
            .collect();
        let cluster = cluster.clone();
        self.asking.start(async move {
            log_ranges(&cluster, partitions.iter(), Isolation::ReadUncommitted).await
        });
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) {
        let Poll::Ready(ranges) = self.asking.poll(cx) else {
            return;
        };
        shared.with(|inbox| {
            for (partition, Range { end, .. }) in ranges {
                if let Some(slot) = inbox.slots.named(&partition)
                    && slot
                        .cursor
                        .end
                        .is_none_or(|known| known.high_watermark < end)
                {
                    // The next fetch will tell whether a transaction hides any of it.
                    slot.cursor.end = Some(LogEnd {
                        visible: end,
                        high_watermark: end,
                    });
                }
            }
        });
    }
}
