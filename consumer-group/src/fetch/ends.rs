//! Where logs begin and end, for partitions that no fetch is telling about.

use std::collections::BTreeMap;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::join_all;
use steady_kafka_client::internal::{Cluster, EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, list_offsets};
use steady_kafka_client::{Isolation, TopicPartition};
use steady_kafka_protocol::LeaderEpoch;
use tokio::time::Instant;

use super::offsets::part_len;
use crate::buffer::{AssignedPartition, FetchNeed, Ownership, Shared};
use crate::support::{PagedMap, Pending};

const INTERVAL: Duration = Duration::from_secs(10);
const ROUNDS_PER_FULL_CHECK: u32 = 6;

type Offsets = PagedMap<TopicPartition, i64>;

/// The logs of `partitions`, which are in order, up to their high watermarks. One that cannot be
/// told now is left out.
pub(crate) async fn log_ranges(
    cluster: &Cluster,
    partitions: impl Iterator<Item = &TopicPartition>,
) -> BTreeMap<TopicPartition, Range<i64>> {
    let beginnings = offsets_at(cluster, partitions, EARLIEST_TIMESTAMP).await;
    let known: Vec<_> = beginnings.iter().map(|(name, _)| name).collect();
    let ends = offsets_at(cluster, known.iter(), LATEST_TIMESTAMP).await;
    let range = |(name, end)| Some((*beginnings.get(&name)?..end, name));
    (ends.into_entries().filter_map(range))
        .map(|(range, name)| (name, range))
        .collect()
}

async fn offsets_at(
    cluster: &Cluster,
    partitions: impl Iterator<Item = &TopicPartition>,
    timestamp: i64,
) -> Offsets {
    let (view, mut by_leader) = (cluster.view(), BTreeMap::new());
    let partitions: Vec<_> = partitions.collect();
    for &name in &partitions {
        if let Ok((leader, _)) = view.leader(name.topic(), name.partition()) {
            let (_, wanted) = by_leader.entry(leader.id).or_insert((leader, Vec::new()));
            wanted.push(name);
        }
    }
    let asking = by_leader.into_values().map(|(leader, wanted)| {
        let connecting = cluster.general().connect(leader);
        async move {
            let (connection, mut offsets) = (connecting.await.ok()?, Offsets::default());
            for part in wanted.chunks(part_len(wanted.len())) {
                let part =
                    Vec::from_iter(part.iter().map(|&it| (it, LeaderEpoch::NONE, timestamp)));
                for (name, answer) in list_offsets(&connection, &part, Isolation::ReadUncommitted)
                    .await
                    .ok()?
                {
                    if let Ok(Some(offset)) = answer {
                        offsets.insert(&name, offset);
                    }
                }
            }
            Some(offsets)
        }
    });
    let answers = join_all(asking.collect::<Vec<_>>()).await.into_iter();
    let offsets: Offsets = answers.flatten().flat_map(Offsets::into_entries).collect();
    for name in partitions.iter().filter(|name| offsets.get(name).is_none()) {
        cluster.refresh_topic(name.topic());
    }
    offsets
}

/// Keeps the lag of paused, full and halted partitions true. Now and then it also checks those
/// that look caught up, so that a fetch which wrongly reports no news cannot hide a backlog.
#[derive(Default)]
pub(super) struct EndWatch {
    asking: Pending<Offsets>,
    due: Option<Instant>,
    rounds: u32,
}

impl EndWatch {
    /// `is_held_back` says that memory or a quota keeps fetches from telling.
    pub(super) fn tick(
        &mut self,
        cluster: &Cluster,
        shared: &Shared,
        is_held_back: bool,
        now: Instant,
    ) {
        if now < *self.due.get_or_insert(now + INTERVAL) || !self.asking.is_idle() {
            return;
        }
        self.due = Some(now + INTERVAL);
        self.rounds = (self.rounds + 1) % ROUNDS_PER_FULL_CHECK;
        let is_due = |partition: &&AssignedPartition| {
            let position = &partition.position;
            let is_unheard = is_held_back
                || partition.fetch_need() != FetchNeed::Records
                || (self.rounds == 0 && position.is_caught_up());
            is_unheard && partition.ownership() == Ownership::Owned && !position.has_stopped()
        };
        let names: Vec<_> = shared.with(|state| {
            let due = state.buffer.partitions().all().filter(is_due);
            due.map(|partition| partition.name().clone()).collect()
        });
        let cluster = cluster.clone();
        self.asking
            .start(async move { offsets_at(&cluster, names.iter(), LATEST_TIMESTAMP).await });
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) {
        let Poll::Ready(ends) = self.asking.poll(cx) else {
            return;
        };
        shared.with(|state| {
            for (name, end) in ends.into_entries() {
                if let Some(partition) = state.buffer.partitions().named(&name)
                    && (partition.position.end()).is_none_or(|known| known.high_watermark < end)
                {
                    let id = partition.id();
                    state
                        .buffer
                        .update(id, |it| it.position.handle_listed_end(end));
                }
            }
        });
    }
}
