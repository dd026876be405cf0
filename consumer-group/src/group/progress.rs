//! Whether the caller is getting anywhere, which decides if the member should hold partitions.
//!
//! How much was fetched has no part in it. While records are held, progress is settling one.
//! While none is, it is asking for one, or having nothing to ask for.

use std::time::Duration;

use tokio::time::Instant;

use crate::buffer::{AssignedPartition, DeliveryCounts, FetchBuffer, Ownership};
use crate::health::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lapse {
    /// Records are held, and none has been settled.
    Holding,
    /// Records are ready, and none has been asked for.
    NotReceiving,
}

#[derive(Debug)]
pub(super) struct Progress {
    limit: Duration,
    seen: DeliveryCounts,
    pub(super) made_at: Instant,
    /// Set from the limit until the next progress.
    pub(super) lapse: Option<Lapse>,
}

impl Progress {
    pub(super) fn new(limit: Duration, now: Instant) -> Self {
        Self {
            limit,
            seen: DeliveryCounts::default(),
            made_at: now,
            lapse: None,
        }
    }

    pub(super) fn observe(&mut self, buffer: &FetchBuffer, report: &Report<'_>) {
        let now = report.now;
        let mut failing = buffer
            .partitions()
            .active()
            .flat_map(|it| it.retries().failing().values());
        let seen = std::mem::replace(&mut self.seen, buffer.counts());
        let is_holding = buffer.partitions().active().any(|assigned| {
            assigned.ownership() != Ownership::Lost && assigned.acks().outstanding() > 0
        });
        let has_settled = seen.settlements != self.seen.settlements;
        let has_asked =
            buffer.wakers.is_receiver_waiting() || seen.delivered != self.seen.delivered;
        let is_ready = |assigned: &AssignedPartition| {
            assigned.ownership() == Ownership::Owned
                && !assigned.is_paused()
                && assigned.has_records()
        };
        let is_fine = match self.lapse {
            _ if has_settled || failing.any(|record| record.is_backing_off(now)) => true,
            Some(Lapse::Holding) => false,
            Some(Lapse::NotReceiving) => has_asked,
            None => !is_holding && (has_asked || !buffer.partitions().active().any(is_ready)),
        };
        if is_fine {
            (self.made_at, self.lapse) = (now, None);
        } else if report.has_lasted(self.made_at, self.limit) {
            self.lapse.get_or_insert(if is_holding {
                Lapse::Holding
            } else {
                Lapse::NotReceiving
            });
        }
    }
}
