//! What the inbox does differently for a runner, which queues and retries records in its own hands.
//!
//! The runner reports each failure here, so that health can name it, and so that waiting to try
//! again is not taken for a handler that hangs.

use std::collections::BTreeMap;

use steady_kafka_client::Error;
use tokio::time::Instant;

use super::{Inbox, Piece, Tenure, Ticket};

/// What a runner may do with the records that it holds under one ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leave {
    /// Handle them all.
    Flow,
    /// Handle those that would leave a hole.
    Drain,
    /// Begin none: their partition is paused or lost, and may come back.
    Stop,
    /// Begin none, ever: their partition has been moved or forgotten.
    Void,
}

/// A record that has failed, and that a runner still holds.
#[derive(Debug)]
pub(crate) struct Failing {
    pub(crate) attempts: u32,
    pub(crate) last_error: Error,
    pub(crate) since: Instant,
    /// When its next attempt is due.
    pub(crate) retry_at: Instant,
}

impl Failing {
    /// Once its attempt is due it no longer rests, even if no handler is free: they may all hang.
    pub(crate) fn is_resting(&self, now: Instant) -> bool {
        now < self.retry_at
    }
}

/// The failing records of one partition, by the key of their hold.
pub(crate) type Failures = BTreeMap<i64, Failing>;

impl Inbox {
    /// Serves a runner from now on, which wants at most `out_max` records of a partition at a time.
    pub(crate) fn schedule(&mut self, out_max: usize) {
        (self.is_scheduled, self.out_max, self.takes_events) = (true, out_max, false);
    }

    pub(crate) fn leave(&mut self, ticket: Ticket) -> Leave {
        let is_closing = self.shutdown_by.is_some();
        let slot = self.slots.delivering(ticket);
        match slot.map(|slot| (slot.tenure, slot.paused)) {
            None => Leave::Void,
            Some((Tenure::Lost, _) | (_, true)) => Leave::Stop,
            Some((Tenure::Owned, _)) if !is_closing => Leave::Flow,
            Some(_) => Leave::Drain,
        }
    }

    pub(crate) fn note_failure(&mut self, ticket: Ticket, key: i64, mut failing: Failing) {
        self.counters.settlements += 1;
        self.counters.retried += 1;
        if let Some(slot) = self.slots.delivering(ticket) {
            let known = slot.failures.get(&key);
            failing.since = known.map_or(failing.since, |known| known.since);
            slot.failures.insert(key, failing);
        }
    }

    /// Takes a record back as if it had never been delivered. That is neither an attempt nor
    /// progress, and a handover does not wait for it.
    pub(crate) fn put_back(&mut self, ticket: Ticket, piece: Piece) {
        if let Some(slot) = self.slots.delivering(ticket) {
            slot.put_back(piece);
            self.signals.driver |= slot.tenure != Tenure::Owned && slot.ledger.out() == 0;
            self.offer(ticket.slot);
        }
    }

    /// Whether a record waits for its next attempt, which is progress however long it takes.
    pub(crate) fn is_backing_off(&self, now: Instant) -> bool {
        let mut failures = self.slots.iter().flat_map(|slot| slot.failures.values());
        failures.any(|failing| failing.is_resting(now))
    }
}
