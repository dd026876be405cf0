//! What becomes of a partition's batches: the broker's answers, expiry and halting.
//!
//! A batch fails only at the head of the queue, so failures are reported in order. One that may
//! have landed never fails as "not stored".

use tokio::time::Instant;

use super::{Entry, Partition, Resend, State};
use crate::error::{Annotate, Error, Outcome};
use crate::producer::ledger::Settlement;
use crate::producer::verdict::Verdict;

/// A settled batch.
pub(in crate::producer) struct Settled {
    pub(in crate::producer) settlement: Settlement,
    /// The size of its records, before compression.
    pub(in crate::producer) bytes: usize,
    /// Whether it was behind a failure that has stopped the partition already.
    pub(in crate::producer) halted: bool,
}

impl Entry {
    fn may_have_landed(&mut self) {
        self.in_doubt = true;
        if matches!(self.resend, Resend::AnySize | Resend::Pieces) {
            self.resend = Resend::WholeOrProbe;
        }
    }
}

impl Partition {
    /// Takes the answer to the batch in `request`, unless that was given up meanwhile.
    pub(in crate::producer) fn handle_verdict(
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
                    bytes: entry.batch.size(),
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
    pub(super) fn shed(&mut self, out: &mut Vec<Settled>) {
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
            bytes: head.batch.size(),
            halted: head.halted,
        });
    }

    /// Fails the batches that have been here since `cutoff` or longer.
    pub(in crate::producer) fn expire(
        &mut self,
        cutoff: Instant,
        error: &Error,
        out: &mut Vec<Settled>,
    ) {
        while self.queue.front().is_some_and(|head| head.since <= cutoff) {
            self.fail_head(error.clone(), out);
            self.shed(out);
        }
    }

    /// Sends nothing more of what is here. Batches in flight still get their true result.
    pub(in crate::producer) fn halt(&mut self, error: &Error, out: &mut Vec<Settled>) {
        for entry in &mut self.queue {
            entry.doom.get_or_insert_with(|| error.clone());
            entry.halted = true;
        }
        self.shed(out);
    }

    /// Stops waiting for the answers to the batches in flight.
    pub(in crate::producer) fn recall(&mut self, out: &mut Vec<Settled>) {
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
}
