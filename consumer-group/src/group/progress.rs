//! Whether the caller is getting anywhere, which decides if the member should hold partitions.
//!
//! How much was fetched has no part in it. While records are held, progress is settling one.
//! While none is, it is asking for one, or having nothing to ask for.

use std::time::Duration;

use tokio::time::Instant;

use crate::buffer::{Counters, Inbox, Slot, Tenure};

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
    seen: Counters,
    pub(super) made_at: Instant,
    /// Set from the limit until the next progress.
    pub(super) lapse: Option<Lapse>,
}

impl Progress {
    pub(super) fn new(limit: Duration, now: Instant) -> Self {
        Self {
            limit,
            seen: Counters::default(),
            made_at: now,
            lapse: None,
        }
    }

    pub(super) fn observe(&mut self, inbox: &Inbox, now: Instant) {
        let seen = std::mem::replace(&mut self.seen, inbox.counters);
        let is_holding = inbox
            .slots
            .iter()
            .any(|slot| slot.tenure != Tenure::Lost && slot.ledger.out() > 0);
        let has_settled = seen.settlements != self.seen.settlements;
        let has_asked = inbox.is_receiver_waiting() || seen.delivered != self.seen.delivered;
        let is_ready =
            |slot: &Slot| slot.tenure == Tenure::Owned && !slot.paused && slot.has_records();
        let is_fine = match self.lapse {
            _ if has_settled || inbox.is_backing_off(now) => true,
            Some(Lapse::Holding) => false,
            Some(Lapse::NotReceiving) => has_asked,
            None => !is_holding && (has_asked || !inbox.slots.iter().any(is_ready)),
        };
        if is_fine {
            (self.made_at, self.lapse) = (now, None);
        } else if now >= self.made_at + self.limit {
            self.lapse.get_or_insert(if is_holding {
                Lapse::Holding
            } else {
                Lapse::NotReceiving
            });
        }
    }
}
