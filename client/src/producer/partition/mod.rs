//! One partition's sealed batches, from their first attempt until they are settled.
//!
//! They are kept in order: first those in flight, then those that wait. `sequence` gives them their
//! numbers, `attempt` decides which goes next and in what shape, and `outcome` what became of it.

mod attempt;
mod outcome;
mod sequence;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use self::attempt::{Attempt, Terms};
pub(super) use self::outcome::Settled;
pub(super) use self::sequence::Stamp;
use super::batch::Batch;
use crate::backoff::Backoff;
use crate::error::Error;

const RETRY_MIN: Duration = Duration::from_millis(20);
const RETRY_MAX: Duration = Duration::from_secs(1);

struct Entry {
    batch: Batch,
    since: Instant,
    state: State,
    stamp: Option<Stamp>,
    was_sent: bool,
    /// An attempt may have landed, or may yet land.
    in_doubt: bool,
    resend: Resend,
    /// It is not sent again, and fails with this once the batches before it are settled.
    doom: Option<Error>,
    halted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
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
    WholeOrProbe,
    /// Its first record alone, until the broker has answered for that.
    Probe,
    /// The broker refused the probe.
    Whole,
    /// The broker took the probe. Each piece waits for the one before, since old attempts of later
    /// batches may yet land behind them, and push them out of the broker's window.
    Pieces,
}

pub(super) struct Partition {
    queue: VecDeque<Entry>,
    in_flight: usize,
    stored_early: usize,
    /// The next batch's numbers.
    next: Option<Stamp>,
    /// Whether the sequence has or may have a hole, so that no new batch can join it.
    broken: bool,
    /// How many batches may be in flight. It is 1 until a batch has landed, and after any failure.
    window: usize,
    /// What the window opens to.
    depth: usize,
    last_stored: Option<Instant>,
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Partition {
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
            retry_at: None,
            backoff: Backoff::new(RETRY_MIN, RETRY_MAX, seed),
        }
    }

    pub(super) fn push(&mut self, batch: Batch, now: Instant) {
        self.queue.push_back(Entry {
            batch,
            since: now,
            state: State::Waiting,
            stamp: None,
            was_sent: false,
            in_doubt: false,
            resend: Resend::AnySize,
            doom: None,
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
    pub(super) fn is_probing(&self) -> bool {
        self.queue
            .front()
            .is_some_and(|head| head.resend == Resend::Probe)
    }

    /// Whether another batch may be sent, once any back-off is over.
    pub(super) fn is_open(&self) -> bool {
        let sendable = |entry: &Entry| entry.state == State::Waiting && entry.doom.is_none();
        self.in_flight < self.window && self.queue.get(self.in_flight).is_none_or(sendable)
    }

    /// The size of the batch that is next, if the partition is open.
    pub(super) fn next_size(&self) -> Option<usize> {
        self.queue
            .get(self.in_flight)
            .map(|entry| entry.batch.size())
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Failed attempts since a batch was last stored.
    pub(super) fn failures(&self) -> u32 {
        self.backoff.failures()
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
        let stamp = front.stamp.map(|stamp| stamp.after(count));
        let back = Entry {
            batch,
            stamp,
            doom: front.doom.clone(),
            ..*front
        };
        self.queue.insert(at + 1, back);
        true
    }

    /// A new leader is worth trying at once, but may not know this producer.
    pub(super) fn handle_new_leader(&mut self) {
        (self.retry_at, self.window) = (None, 1);
    }
}
