//! What becomes of a partition's batches: the broker's answers, expiry and halting.
//!
//! A batch fails only at the head of the queue, so failures are reported in order. One that may
//! have landed never fails as "not stored".

use tokio::time::Instant;

use super::{BatchState, PartitionQueue, QueuedBatch, Resend};
use crate::error::{Annotate, Error, ErrorKind, Outcome};
use crate::producer::pending::Settlement;
use crate::producer::verdict::Verdict;

/// A settled batch.
pub(crate) struct Settled {
    pub(crate) settlement: Settlement,
    /// The size of its records, before compression.
    pub(crate) bytes: usize,
    /// Whether it was behind a failure that has stopped the partition already.
    pub(crate) halted: bool,
}

/// The error for the records behind one that failed with `cause`, in gapless mode.
pub(crate) fn gap_error(topic: &str, index: i32, cause: &Error) -> Error {
    let message = format!(
        "{topic} partition {index} is stopped, so as to leave no gap, until it is resumed. A record failed: {cause}"
    );
    Error::new(ErrorKind::Gap, message).with_partition(topic, index)
}

impl QueuedBatch {
    fn may_have_landed(&mut self) {
        self.outcome_unknown = true;
        if matches!(self.resend, Resend::AnySize | Resend::Pieces) {
            self.resend = Resend::WholeOrCheck;
        }
    }
}

impl PartitionQueue {
    /// Takes the answer to the batch in `request`, unless that has expired or been recalled meanwhile.
    pub(crate) fn handle_verdict(
        &mut self,
        request: u64,
        verdict: Verdict,
        now: Instant,
        out: &mut Vec<Settled>,
    ) {
        let in_request = |entry: &QueuedBatch| entry.state == BatchState::InFlight(request);
        let mut sent = self.queue.iter().take_while(|entry| entry.was_sent);
        let Some(at) = sent.position(in_request) else {
            // The partition works again. Otherwise, behind a slow broker, each batch could expire
            // while it waits for the answers to those that expired before it.
            if matches!(verdict, Verdict::Stored(_)) {
                self.retry.succeed();
            }
            return;
        };
        self.in_flight -= 1;
        self.queue[at].state = BatchState::Waiting;
        self.window = 1;
        if self.queue[at].resend == Resend::DuplicateCheck {
            match verdict {
                // Without an offset, it may have been taken for a part of the whole.
                Verdict::Stored(Some(_)) => {
                    self.queue[at].resend = Resend::Pieces;
                    self.split(at, 1);
                }
                Verdict::Retry { .. } | Verdict::Unsupported(_) | Verdict::Failed { .. } => {}
                _ => {
                    self.queue[at].resend = Resend::Whole;
                    return self.settle_head(out);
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
                entry.state = BatchState::Stored;
                self.stored_early += 1;
                self.last_stored = Some(now);
                if at == 0 && !self.broken {
                    self.window = self.depth;
                    self.retry.succeed();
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
                if entry.outcome_unknown {
                    entry.failure.get_or_insert(error);
                }
                if !std::mem::replace(&mut self.broken, true) {
                    self.back_off(at, now);
                }
            }
            Verdict::TooLarge(error) => {
                let half = entry.batch.count_within(entry.batch.size() / 2);
                if !self.split(at, half) {
                    self.queue[at].failure = Some(error);
                }
            }
            Verdict::Unsupported(error) => entry.failure = Some(error),
            Verdict::BadRecords { error, indices } => self.fail_records(at, &indices, error),
            Verdict::Failed {
                error,
                may_have_landed,
            } => {
                entry.outcome_unknown |= may_have_landed;
                entry.failure = Some(error);
            }
        }
        self.settle_head(out);
    }

    fn back_off(&mut self, at: usize, now: Instant) {
        if at == 0 {
            self.retry.back_off(now);
        }
    }

    /// Fails some records of a batch, and leaves the others to be sent again.
    fn fail_records(&mut self, mut at: usize, indices: &[u32], error: Error) {
        if indices
            .last()
            .is_none_or(|last| *last >= self.queue[at].batch.count())
        {
            self.queue[at].failure = Some(error);
            return;
        }
        let mut first = 0;
        for run in indices.chunk_by(|a, b| a + 1 == *b) {
            at += usize::from(self.split(at, run[0] - first));
            self.split(at, run.len() as u32);
            self.queue[at].failure = Some(error.clone());
            (at, first) = (at + 1, run[0] + run.len() as u32);
        }
    }

    /// Settles the batches at the head that have nothing left to wait for.
    pub(super) fn settle_head(&mut self, out: &mut Vec<Settled>) {
        while let Some(head) = self.queue.front() {
            match (head.state, head.failure.clone()) {
                (BatchState::Stored, _) => {
                    self.queue.pop_front();
                    self.stored_early -= 1;
                }
                (BatchState::Waiting, Some(error)) => self.fail_head(error, out),
                _ => break,
            }
        }
    }

    fn fail_head(&mut self, error: Error, out: &mut Vec<Settled>) {
        let Some(head) = self.queue.pop_front() else {
            return;
        };
        let in_flight = matches!(head.state, BatchState::InFlight(_));
        self.in_flight -= usize::from(in_flight);
        if head.base.is_some() {
            (self.broken, self.window) = (true, 1);
        }
        let outcome = if head.outcome_unknown || in_flight {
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
    pub(crate) fn expire(&mut self, cutoff: Instant, error: &Error, out: &mut Vec<Settled>) {
        while self.queue.front().is_some_and(|head| head.since <= cutoff) {
            self.fail_head(error.clone(), out);
            self.settle_head(out);
        }
    }

    /// Sends nothing more of what is here. Batches in flight still get their true result.
    pub(crate) fn halt(&mut self, error: &Error, out: &mut Vec<Settled>) {
        for entry in &mut self.queue {
            entry.failure.get_or_insert_with(|| error.clone());
            entry.halted = true;
        }
        self.settle_head(out);
    }

    /// Stops waiting for the answers to the batches in flight.
    pub(crate) fn recall(&mut self, out: &mut Vec<Settled>) {
        for entry in self
            .queue
            .iter_mut()
            .filter(|e| matches!(e.state, BatchState::InFlight(_)))
        {
            entry.state = BatchState::Waiting;
            entry.may_have_landed();
        }
        (self.in_flight, self.window) = (0, 1);
        self.settle_head(out);
    }
}
