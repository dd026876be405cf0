//! The round that has each active or failing partition judged, and acts on the findings.
//!
//! A partition that does not advance is reported and restarted. Nothing else is mended here, so a
//! lost wake-up shows. The consumer as a whole is blocked only if no partition works.

use std::collections::BTreeSet;

use steady_kafka_client::ProblemKind;
use steady_kafka_client::internal::{Finding, Throttle};

use super::Report;
use super::watch::Watch;
use crate::buffer::{AssignedPartition, FetchBuffer, Ownership, PartitionId, Shared};
use crate::fetch::Fetcher;
use crate::support::PagedMap;

/// After this many replies with a throttle time and no records, smaller fetches have not helped:
/// the next batch is larger than the quota allows. Until then a quota only slows the consumer.
const SHUT_OUT_AFTER: u32 = 3;

#[derive(Default)]
pub(crate) struct Watchdog {
    watches: PagedMap<PartitionId, Watch>,
    /// The partitions of the last round, in order. No other has a watch.
    judged: Vec<PartitionId>,
}

impl Watchdog {
    pub(crate) fn inspect(
        &mut self,
        report: &mut Report<'_>,
        shared: &Shared,
        fetcher: &mut Fetcher,
    ) {
        let throttles = fetcher.throttles(report.now);
        for throttle in &throttles {
            if report.has_lasted(throttle.since(), report.timeouts.failure) {
                report.add(throttle.finding(), false);
            }
        }
        let restarts = shared.with(|state| self.judge(report, &state.buffer, fetcher, &throttles));
        if !restarts.is_empty() {
            fetcher.restart(&restarts);
        }
    }

    /// Forgets the partitions that are not among `ids`.
    fn begin_round(&mut self, mut ids: Vec<PartitionId>) {
        ids.sort_unstable();
        ids.dedup();
        for id in std::mem::replace(&mut self.judged, ids) {
            if self.judged.binary_search(&id).is_err() {
                self.watches.remove(&id);
            }
        }
    }

    /// Returns the partitions to restart.
    fn judge(
        &mut self,
        report: &mut Report<'_>,
        buffer: &FetchBuffer,
        fetcher: &Fetcher,
        throttles: &[Throttle],
    ) -> Vec<PartitionId> {
        let partitions = buffer.partitions();
        let is_held = |partition: &&AssignedPartition| partition.ownership() != Ownership::Lost;
        let failing = fetcher.failing().filter_map(|id| partitions.get(id));
        let due = partitions.active().chain(failing).filter(is_held);
        self.begin_round(due.map(AssignedPartition::id).collect());
        let mut restarts = Vec::new();
        let (mut unable, mut last_to_stop) = (BTreeSet::new(), None::<Finding>);
        for partition in self.judged.iter().filter_map(|&id| partitions.get(id)) {
            let (id, status) = (partition.id(), fetcher.status(partition.id()));
            let mut watch = self
                .watches
                .get_mut(&id)
                .map(std::mem::take)
                .unwrap_or_default();
            let throttle = (throttles.iter()).find(|it| Some(it.broker().id) == status.broker);
            let handling = watch.judge_handling(partition, buffer, report);
            let fetching = watch.judge_fetching(partition, buffer, (&status, throttle), report);
            let finding = watch.judge_holding(partition, buffer, report).or(fetching);
            let kind = finding.as_ref().or(handling.as_ref()).map(|it| it.kind);
            report.stuck.extend(kind.map(|kind| (id, kind)));
            report.findings.extend(handling);
            let is_stalled =
                (finding.as_ref()).is_some_and(|it| it.kind == ProblemKind::NotAdvancing);
            if is_stalled && watch.poll_restart(report) {
                restarts.push(id);
            }
            match watch.is_empty() {
                true => self.watches.remove(&id),
                false => self.watches.insert(&id, watch),
            };
            let Some(finding) = finding else { continue };
            let is_unable = match finding.kind {
                // A receiver that reads ahead is working on the records that it holds.
                ProblemKind::HeldRecords => !buffer.rules().reads_ahead(),
                ProblemKind::Throttled => status.activity.refusals >= SHUT_OUT_AFTER,
                ProblemKind::OpenTransaction if report.is_at_end(partition) => false,
                // Records that were fetched before the fault began are still work.
                _ => !partition.has_records(),
            };
            if is_unable {
                unable.insert(id);
                if last_to_stop
                    .as_ref()
                    .is_none_or(|it| finding.since > it.since)
                {
                    last_to_stop = Some(finding.clone());
                }
            }
            report.findings.push(finding);
        }
        let is_working = |partition: &AssignedPartition| {
            !(unable.contains(&partition.id())
                || partition.is_held_back()
                || partition.position.has_stopped()
                || report.is_at_end(partition))
        };
        if let Some(finding) = last_to_stop
            && !partitions.all().filter(is_held).any(is_working)
        {
            report.block(finding);
        }
        restarts
    }
}
