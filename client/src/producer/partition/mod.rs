//! One partition's sealed batches, from their first attempt until they are settled.
//!
//! They are kept in order: first those in flight, then those that wait. `sequence` gives them their
//! numbers, `attempt` decides which goes next and in what shape, and `outcome` what became of it.
//! `deadline` fails single records, wherever they are.

mod attempt;
mod deadline;
mod outcome;
mod sequence;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use tokio::time::Instant;

pub(super) use self::attempt::{Attempt, BatchLimits};
pub(super) use self::outcome::{Settled, gap_error};
pub(super) use self::sequence::BaseSequence;
use super::batch::Batch;
use crate::error::Error;
use crate::retry::RetryState;

struct QueuedBatch {
    batch: Batch,
    /// When it got its first record, as far as the sender has heard.
    opened: Instant,
    since: Instant,
    state: BatchState,
    base: Option<BaseSequence>,
    was_sent: bool,
    /// An attempt may have landed, or may yet land.
    outcome_unknown: bool,
    resend: Resend,
    /// It is not sent again, and fails with this once the batches before it are settled.
    failure: Option<Error>,
    /// Whether that failure is for being behind another, which has stopped the partition.
    halted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BatchState {
    Waiting,
    /// In the request with this number.
    InFlight(u64),
    /// Settled before an earlier batch, whose place in the broker's window it takes up.
    Stored,
}

/// In what shape a batch may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Resend {
    /// No attempt can land under its numbers, or it has none.
    AnySize,
    /// An attempt may have landed under its numbers.
    WholeOrCheck,
    /// Its first record alone, until the broker has answered for that.
    DuplicateCheck,
    /// The broker refused the duplicate check.
    Whole,
    /// The broker took the duplicate check. Each piece waits for the one before, since old attempts
    /// of later batches may yet land behind them, and push them out of the broker's window.
    Pieces,
}

/// Batches are settled as failed only in order, and at most `window` are in flight.
pub(super) struct PartitionQueue {
    queue: VecDeque<QueuedBatch>,
    in_flight: usize,
    stored_early: usize,
    /// The next batch's numbers.
    next: Option<BaseSequence>,
    /// Whether the sequence has or may have a hole, so that no new batch can join it.
    broken: bool,
    /// How many batches may be in flight. It is 1 until a batch has landed, and after any failure.
    window: usize,
    /// What the window opens to.
    depth: usize,
    last_stored: Option<Instant>,
    retry: RetryState,
}

impl PartitionQueue {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            queue: VecDeque::new(),
            in_flight: 0,
            stored_early: 0,
            next: None,
            broken: false,
            window: 1,
            depth: 1,
            last_stored: None,
            retry: RetryState::new(seed),
        }
    }

    pub(super) fn push(&mut self, batch: Batch, opened: Instant, now: Instant) {
        self.queue.push_back(QueuedBatch {
            batch,
            opened,
            since: now,
            state: BatchState::Waiting,
            base: None,
            was_sent: false,
            outcome_unknown: false,
            resend: Resend::AnySize,
            failure: None,
            halted: false,
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    /// Whether only the first record of the oldest batch is being sent.
    pub(super) fn is_checking_for_duplicate(&self) -> bool {
        self.queue
            .front()
            .is_some_and(|head| head.resend == Resend::DuplicateCheck)
    }

    /// Whether an attempt of the oldest batch may have landed.
    pub(super) fn may_have_landed(&self) -> bool {
        self.queue.front().is_some_and(|head| head.outcome_unknown)
    }

    /// Whether another batch may be sent, once any back-off is over.
    pub(super) fn is_open(&self) -> bool {
        let sendable =
            |entry: &QueuedBatch| entry.state == BatchState::Waiting && entry.failure.is_none();
        self.in_flight < self.window && self.queue.get(self.in_flight).is_none_or(sendable)
    }

    /// The size of the batch that is next, if the partition is open.
    pub(super) fn next_size(&self) -> Option<usize> {
        self.queue
            .get(self.in_flight)
            .map(|entry| entry.batch.size())
    }

    /// How many records that batch has.
    pub(super) fn next_count(&self) -> usize {
        (self.queue.get(self.in_flight)).map_or(0, |entry| entry.batch.count() as usize)
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry.retry_at()
    }

    /// Failed attempts since a batch was last stored.
    pub(super) fn failures(&self) -> u32 {
        self.retry.failures()
    }

    /// Since when it has had records and stored none.
    pub(super) fn stalled_since(&self) -> Option<Instant> {
        self.queue
            .front()
            .map(|head| head.since)
            .max(self.last_stored.filter(|_| !self.is_empty()))
    }

    /// Makes two batches of one, after `count` records. Each record keeps its number.
    fn split(&mut self, at: usize, count: u32) -> bool {
        let front = &mut self.queue[at];
        let Some(batch) = front.batch.split_off(count) else {
            return false;
        };
        let base = front.base.map(|base| base.after(count));
        let back = QueuedBatch {
            batch,
            base,
            failure: front.failure.clone(),
            ..*front
        };
        self.queue.insert(at + 1, back);
        true
    }

    /// A new leader is worth trying at once, but may not know this producer.
    pub(super) fn handle_new_leader(&mut self) {
        self.retry.succeed();
        self.window = 1;
    }
}
