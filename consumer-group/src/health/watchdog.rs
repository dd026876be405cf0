//! The round that has each partition judged, and acts on the findings.
//!
//! A partition that does not advance is restarted. The consumer as a whole is blocked only if no
//! partition works.

use std::collections::BTreeMap;

use steady_kafka_client::ProblemKind;
use steady_kafka_client::internal::Finding;
use tokio::time::Instant;

use super::watch::{Scene, Watch};
use super::{Report, Timeouts};
use crate::buffer::{Inbox, SlotId, Tenure};
use crate::fetch::Fetcher;

pub(crate) struct Watchdog {
    patience: Timeouts,
    watches: BTreeMap<SlotId, Watch>,
}

impl Watchdog {
    pub(crate) fn new(patience: Timeouts) -> Self {
        Self {
            patience,
            watches: BTreeMap::new(),
        }
    }

    pub(crate) fn inspect(
        &mut self,
        report: &mut Report,
        inbox: &mut Inbox,
        fetcher: &mut Fetcher,
        now: Instant,
    ) {
        fetcher.notice_silence(inbox, self.patience.silence, now);
        self.watches.retain(|&id, _| {
            inbox
                .slots
                .get(id)
                .is_some_and(|s| s.tenure != Tenure::Lost)
        });
        let scene = Scene {
            patience: self.patience,
            fetcher,
            run_ahead: inbox.run_ahead,
            is_out_of_memory: inbox.is_out_of_memory(),
            // A runner always asks for more, and a full queue behind its handlers is no fault.
            is_receiver_waiting: inbox.is_receiver_waiting() && !inbox.is_scheduled,
            settlements: inbox.counters.settlements,
            partitions: self.watches.len() as u64,
            now,
        };
        let (mut is_any_working, mut last_stuck, mut restarts) =
            (false, None::<Finding>, Vec::new());
        let mut waiting = Vec::new();
        for slot in inbox
            .slots
            .iter_mut()
            .filter(|slot| slot.tenure != Tenure::Lost)
        {
            let watch = self
                .watches
                .entry(slot.id)
                .or_insert_with(|| Watch::new(now));
            let handling = watch.judge_handling(slot, &scene);
            let fetching = watch.judge_fetching(slot, &scene);
            let finding = watch.judge_holding(slot, &scene).or(fetching);
            slot.stuck = finding
                .as_ref()
                .or(handling.as_ref())
                .map(|finding| finding.kind);
            report.findings.extend(handling);
            waiting.extend(slot.has_records().then_some(slot.id));
            let Some(finding) = finding else {
                is_any_working |= !slot.paused && !slot.cursor.has_stopped();
                continue;
            };
            // Records that were fetched before the trouble began are still work.
            is_any_working |= slot.has_records() && finding.kind != ProblemKind::HeldRecords;
            if finding.kind == ProblemKind::NotAdvancing
                && watch
                    .restarted_at
                    .is_none_or(|at| now >= at + self.patience.standstill)
            {
                watch.restarted_at = Some(now);
                restarts.push(slot.cursor.source().map(|broker| broker.id));
                slot.cursor.restart();
            }
            if last_stuck
                .as_ref()
                .is_none_or(|last| finding.since > last.since)
            {
                last_stuck = Some(finding.clone());
            }
            report.findings.push(finding);
        }
        if let Some(finding) = last_stuck.filter(|_| !is_any_working) {
            report.block(finding);
        }
        for broker in restarts {
            inbox.counters.restarts += 1;
            fetcher.restart(broker, inbox, now);
        }
        // Costs little, and means that no missed wake-up can strand a partition's records.
        waiting.into_iter().for_each(|id| inbox.offer(id));
    }
}
