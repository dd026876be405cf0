//! The round that has each active or failing partition judged, and acts on the findings.
//!
//! A partition that does not advance is reported and restarted. Nothing else is mended here, so a
//! lost wake-up shows. The consumer as a whole is blocked only if no partition works.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_client::ProblemKind;
use steady_kafka_client::internal::{Finding, Throttle};

use super::Report;
use super::watch::Watch;
use crate::buffer::{AssignedPartition, FetchBuffer, Ownership, PartitionId, Shared};
use crate::fetch::Fetcher;

/// After this many replies with a throttle time and no records, smaller fetches have not helped:
/// the next batch is larger than the quota allows. Until then a quota only slows the consumer.
const SHUT_OUT_AFTER: u32 = 3;

#[derive(Default)]
pub(crate) struct Watchdog {
    watches: BTreeMap<PartitionId, Watch>,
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

    /// Returns the partitions to restart.
    fn judge(
        &mut self,
        report: &mut Report<'_>,
        buffer: &FetchBuffer,
        fetcher: &Fetcher,
        throttles: &[Throttle],
    ) -> Vec<PartitionId> {
        let partitions = buffer.partitions();
        let ids = partitions.active().map(AssignedPartition::id);
        let ids: BTreeSet<_> = ids.chain(fetcher.failing()).collect();
        let is_held = |partition: &&AssignedPartition| partition.ownership() != Ownership::Lost;
        let (mut earlier, mut restarts) = (std::mem::take(&mut self.watches), Vec::new());
        let (mut unable, mut last_to_stop) = (BTreeSet::new(), None::<Finding>);
        for partition in ids
            .iter()
            .filter_map(|&id| partitions.get(id))
            .filter(is_held)
        {
            let (id, status) = (partition.id(), fetcher.status(partition.id()));
            let watch = (self.watches.entry(id)).or_insert(earlier.remove(&id).unwrap_or_default());
            let throttle = (throttles.iter()).find(|it| Some(it.broker().id) == status.broker);
            let handling = watch.judge_handling(partition, buffer, report);
            let fetching = watch.judge_fetching(partition, buffer, (&status, throttle), report);
            let finding = watch.judge_holding(partition, buffer, report).or(fetching);
            let kind = finding.as_ref().or(handling.as_ref()).map(|it| it.kind);
            report.stuck.extend(kind.map(|kind| (id, kind)));
            report.findings.extend(handling);
            let Some(finding) = finding else { continue };
            let is_unable = match finding.kind {
                // A receiver that reads ahead is working on the records that it holds.
                ProblemKind::HeldRecords => !buffer.rules().reads_ahead(),
                ProblemKind::Throttled => status.activity.refusals >= SHUT_OUT_AFTER,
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
            if finding.kind == ProblemKind::NotAdvancing && watch.poll_restart(report) {
                restarts.push(id);
            }
            report.findings.push(finding);
        }
        let is_working = |partition: &AssignedPartition| {
            !(unable.contains(&partition.id())
                || partition.is_held_back()
                || partition.position.has_stopped())
        };
        if let Some(finding) = last_to_stop
            && !partitions.all().filter(is_held).any(is_working)
        {
            report.block(finding);
        }
        restarts
    }
}
