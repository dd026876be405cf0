//! One partition's sealed batches, from their first attempt until they are settled.
//!
//! A broker knows a batch again by its producer id, epoch and sequence numbers, never by its
//! content. So a number is never given to another record, and a record that may have landed is
//! never given another number. When a numbered record fails, the sequence has a hole or may have
//! one. The batches that are in doubt then finish under their old numbers, and the rest start again
//! from 0 in a new epoch. Brokers keep the epoch by partition, so no other partition is disturbed.
//!
//! A broker would not know the pieces of a batch that it has, so one in doubt is sent again whole.
//! If the link has become too thin for that, its first record goes alone, as a probe. The broker
//! takes that only if the whole has not landed, and then the whole never can.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::{ProducerEpoch, ProducerId};
use tokio::time::Instant;

use super::batch::{Batch, Features, Payload};
use super::ledger::Settlement;
use super::verdict::Verdict;
use crate::backoff::Backoff;
use crate::error::{Annotate, Error, ErrorKind, Outcome};

const RETRY_MIN: Duration = Duration::from_millis(20);
const RETRY_MAX: Duration = Duration::from_secs(1);
/// After this long the broker may have forgotten the producer, and then takes any number first.
const LONG_IDLE: Duration = Duration::from_secs(30);

/// A place in a partition's sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) id: ProducerId,
    pub(super) epoch: ProducerEpoch,
    pub(super) sequence: i32,
}

impl Stamp {
    fn after(self, records: u32) -> Self {
        Self {
            sequence: self.sequence.wrapping_add_unsigned(records) & i32::MAX,
            ..self
        }
    }
}

/// What the partition's leader accepts.
pub(super) struct Terms {
    /// Where a new sequence begins, or `None` without idempotence.
    pub(super) origin: Option<Stamp>,
    pub(super) depth: usize,
    pub(super) batch_max: usize,
    /// Whether `batch_max` rests on a measurement of the link.
    pub(super) is_measured: bool,
    /// Features that records must not use, and the error for those that do.
    pub(super) lacks: Option<(Features, Error)>,
    /// Why no record can be sent.
    pub(super) refusal: Option<Error>,
}

/// A batch to put in a request.
pub(super) struct Attempt {
    pub(super) payload: Arc<Payload>,
    pub(super) stamp: Option<Stamp>,
    pub(super) is_retry: bool,
}

/// A settled batch.
pub(super) struct Settled {
    pub(super) settlement: Settlement,
    /// Whether it was behind a failure that has stopped the partition already.
    pub(super) halted: bool,
}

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

impl Entry {
    fn may_have_landed(&mut self) {
        self.in_doubt = true;
        if matches!(self.resend, Resend::AnySize | Resend::Pieces) {
            self.resend = Resend::WholeOrProbe;
        }
    }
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

    /// Whether the oldest batch has sequence numbers.
    pub(super) fn is_numbered(&self) -> bool {
        self.queue.front().is_some_and(|head| head.stamp.is_some())
    }

    /// Whether the oldest batch follows on from what the broker has confirmed.
    pub(super) fn is_sound(&self) -> bool {
        self.is_numbered() && !self.broken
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

    /// Whether it has used up the epochs of `id`, and cannot go on without another.
    pub(super) fn has_exhausted(&self, id: ProducerId) -> bool {
        self.broken
            && self
                .next
                .is_some_and(|next| next.id == id && next.epoch.0 == i16::MAX)
    }

    /// Starts again from `origin` if that is a new epoch, which a transaction's coordinator gives
    /// only while nothing is numbered. Returns whether the sequence is whole.
    pub(super) fn follow(&mut self, origin: Stamp) -> bool {
        if self
            .next
            .is_none_or(|next| (next.id, next.epoch) != (origin.id, origin.epoch))
        {
            (self.next, self.broken, self.window) = (Some(origin), false, 1);
        }
        !self.broken
    }

    /// Puts the next batch in flight, in the request numbered `request`. If that batch fails
    /// instead, none is taken, so that the sender can halt the partition before the next leaves.
    pub(super) fn take(
        &mut self,
        terms: &Terms,
        request: u64,
        now: Instant,
        out: &mut Vec<Settled>,
    ) -> Option<Attempt> {
        self.depth = if terms.origin.is_some() {
            terms.depth
        } else {
            1
        };
        let idle = self.in_flight == 0 && self.last_stored.is_none_or(|at| now >= at + LONG_IDLE);
        self.window = if idle { 1 } else { self.window.min(self.depth) };
        let at = self.in_flight;
        if !self.is_open() || at == self.queue.len() || self.retry_at.is_some_and(|at| now < at) {
            return None;
        }
        if at == 0 {
            self.mend_sequence(terms.origin)?;
        }
        self.choose_shape(at, terms)?;
        self.fit(at, terms);
        if self.queue[at].doom.is_some() {
            self.shed(out);
            return None;
        }
        let entry = &mut self.queue[at];
        if entry.stamp.is_none() && terms.origin.is_some() {
            entry.stamp = self.next;
            self.next = self.next.map(|next| next.after(entry.batch.count()));
        }
        (entry.state, self.retry_at) = (State::InFlight(request), None);
        self.in_flight += 1;
        let is_retry = std::mem::replace(&mut entry.was_sent, true);
        let probe = (entry.resend == Resend::Probe).then(|| entry.batch.first_record());
        Some(Attempt {
            payload: probe.flatten().unwrap_or_else(|| entry.batch.send()),
            stamp: entry.stamp,
            is_retry,
        })
    }

    /// Gives the head a sound sequence to go in, while nothing is in flight.
    /// `None` if that takes a new producer id.
    fn mend_sequence(&mut self, origin: Option<Stamp>) -> Option<()> {
        let Some(origin) = origin else {
            // Copies are no longer told apart, which the sender has warned of.
            self.broken = self.next.is_some();
            self.numbered().for_each(|entry| entry.stamp = None);
            return Some(());
        };
        let head = self.queue.front_mut()?;
        if head.stamp.is_some() && head.in_doubt {
            return Some(());
        }
        if self.stored_early > 0 {
            head.doom = Some(lost_its_place());
            return Some(());
        }
        let next = *self.next.get_or_insert(origin);
        if self.broken {
            self.next = Some(match next.epoch.0.checked_add(1) {
                Some(epoch) => Stamp {
                    epoch: ProducerEpoch(epoch),
                    sequence: 0,
                    ..next
                },
                None => Some(origin).filter(|origin| origin.id != next.id)?,
            });
            for entry in self.numbered() {
                entry.stamp = None;
                if entry.in_doubt {
                    entry.doom.get_or_insert_with(lost_its_place);
                }
            }
            (self.broken, self.window) = (false, 1);
        }
        Some(())
    }

    fn numbered(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.queue
            .iter_mut()
            .take_while(|entry| entry.stamp.is_some())
    }

    /// Decides whether to probe. `None` if the batch has to wait for those in flight.
    fn choose_shape(&mut self, at: usize, terms: &Terms) -> Option<()> {
        let entry = &mut self.queue[at];
        if entry.stamp.is_none() {
            entry.resend = Resend::AnySize;
        }
        let wants_probe = entry.resend == Resend::WholeOrProbe
            && terms.is_measured
            && entry.batch.size() / 2 > terms.batch_max
            && entry.batch.count() > 1
            && !self.broken;
        if at > 0 && (wants_probe || entry.resend == Resend::Pieces) {
            self.window = at;
            return None;
        }
        if wants_probe {
            (entry.resend, self.window) = (Resend::Probe, 1);
        }
        Some(())
    }

    /// Cuts a batch down to what the leader accepts, or dooms it.
    fn fit(&mut self, at: usize, terms: &Terms) {
        if let Some(error) = &terms.refusal {
            self.queue[at].doom = Some(error.clone());
            return;
        }
        if matches!(self.queue[at].resend, Resend::AnySize | Resend::Pieces) {
            self.split(at, self.queue[at].batch.count_within(terms.batch_max));
        }
        if let Some((features, error)) = &terms.lacks {
            match self.queue[at].batch.count_without(*features) {
                0 => {
                    self.split(at, self.queue[at].batch.first_run().1);
                    self.queue[at].doom = Some(error.clone());
                }
                count => drop(self.split(at, count)),
            }
        }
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

    /// Takes the answer to the batch in `request`, unless that was given up meanwhile.
    pub(super) fn handle_verdict(
        &mut self,
        request: u64,
        verdict: Verdict,
        now: Instant,
        out: &mut Vec<Settled>,
    ) {
        let in_request = |entry: &Entry| entry.state == State::InFlight(request);
        let mut sent = self.queue.iter().take_while(|entry| entry.was_sent);
        let Some(at) = sent.position(in_request) else {
            return;
        };
        self.in_flight -= 1;
        self.queue[at].state = State::Waiting;
        self.window = 1;
        if self.queue[at].resend == Resend::Probe {
            match verdict {
                // Without an offset, it may have been taken for a part of the whole.
                Verdict::Stored(Some(_)) => {
                    self.queue[at].resend = Resend::Pieces;
                    self.split(at, 1);
                }
                Verdict::Retry { .. } | Verdict::Failed { .. } => {}
                _ => {
                    self.queue[at].resend = Resend::Whole;
                    return self.shed(out);
                }
            }
        }
        let entry = &mut self.queue[at];
        match verdict {
            Verdict::Stored(offset) => {
                out.push(Settled {
                    settlement: entry.batch.settlement(Ok(offset)),
                    halted: false,
                });
                entry.state = State::Stored;
                self.stored_early += 1;
                self.last_stored = Some(now);
                if at == 0 && !self.broken {
                    self.window = self.depth;
                    self.backoff.reset();
                }
            }
            Verdict::Retry {
                may_have_landed, ..
            } => {
                if may_have_landed {
                    entry.may_have_landed();
                }
                self.back_off(at, now);
            }
            // An earlier batch has yet to land, and that is all that is wrong.
            Verdict::OutOfSequence(_) if at > 0 => {}
            Verdict::OutOfSequence(error) => {
                if entry.in_doubt {
                    entry.doom.get_or_insert(error);
                }
                if !std::mem::replace(&mut self.broken, true) {
                    self.back_off(at, now);
                }
            }
            Verdict::TooLarge(error) => {
                let half = entry.batch.count_within(entry.batch.size() / 2);
                if !self.split(at, half) {
                    self.queue[at].doom = Some(error);
                }
            }
            Verdict::BadRecords { error, indices } => self.condemn(at, &indices, error),
            Verdict::Failed {
                error,
                may_have_landed,
            } => {
                entry.in_doubt |= may_have_landed;
                entry.doom = Some(error);
            }
        }
        self.shed(out);
    }

    fn back_off(&mut self, at: usize, now: Instant) {
        if at == 0 {
            self.retry_at = Some(now + self.backoff.next_delay());
        }
    }

    /// Dooms some records of a batch, and leaves the others to be sent again.
    fn condemn(&mut self, mut at: usize, indices: &[u32], error: Error) {
        if indices
            .last()
            .is_none_or(|last| *last >= self.queue[at].batch.count())
        {
            self.queue[at].doom = Some(error);
            return;
        }
        let mut first = 0;
        for run in indices.chunk_by(|a, b| a + 1 == *b) {
            at += usize::from(self.split(at, run[0] - first));
            self.split(at, run.len() as u32);
            self.queue[at].doom = Some(error.clone());
            (at, first) = (at + 1, run[0] + run.len() as u32);
        }
    }

    /// Settles the batches at the head that have nothing left to wait for.
    fn shed(&mut self, out: &mut Vec<Settled>) {
        while let Some(head) = self.queue.front() {
            match (head.state, head.doom.clone()) {
                (State::Stored, _) => {
                    self.queue.pop_front();
                    self.stored_early -= 1;
                }
                (State::Waiting, Some(error)) => self.fail_head(error, out),
                _ => break,
            }
        }
    }

    fn fail_head(&mut self, error: Error, out: &mut Vec<Settled>) {
        let Some(head) = self.queue.pop_front() else {
            return;
        };
        let in_flight = matches!(head.state, State::InFlight(_));
        self.in_flight -= usize::from(in_flight);
        if head.stamp.is_some() {
            (self.broken, self.window) = (true, 1);
        }
        let outcome = if head.in_doubt || in_flight {
            Outcome::Unknown
        } else {
            Outcome::NotStored
        };
        let settlement = head.batch.settlement(Err(error.with_outcome(outcome)));
        out.push(Settled {
            settlement,
            halted: head.halted,
        });
    }

    /// Fails the batches that have been here since `cutoff` or longer.
    pub(super) fn expire(&mut self, cutoff: Instant, error: &Error, out: &mut Vec<Settled>) {
        while self.queue.front().is_some_and(|head| head.since <= cutoff) {
            self.fail_head(error.clone(), out);
            self.shed(out);
        }
    }

    /// Sends nothing more of what is here. Batches in flight still get their true result.
    pub(super) fn halt(&mut self, error: &Error, out: &mut Vec<Settled>) {
        for entry in &mut self.queue {
            entry.doom.get_or_insert_with(|| error.clone());
            entry.halted = true;
        }
        self.shed(out);
    }

    /// Stops waiting for the answers to the batches in flight.
    pub(super) fn recall(&mut self, out: &mut Vec<Settled>) {
        for entry in self
            .queue
            .iter_mut()
            .filter(|e| matches!(e.state, State::InFlight(_)))
        {
            entry.state = State::Waiting;
            entry.may_have_landed();
        }
        (self.in_flight, self.window) = (0, 1);
        self.shed(out);
    }

    /// A new leader is worth trying at once, but may not know this producer.
    pub(super) fn handle_new_leader(&mut self) {
        (self.retry_at, self.window) = (None, 1);
    }
}

fn lost_its_place() -> Error {
    let message = "the broker lost track of this producer's sequence while the record was on its way, and sending it again could break the order or make a duplicate";
    Error::new(ErrorKind::Broker, message)
}

#[cfg(test)]
mod tests;
