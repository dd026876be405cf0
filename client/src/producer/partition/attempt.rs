//! Which of a partition's batches goes next, and in what shape.
//!
//! A broker would not know the pieces of a batch that it has, so one whose outcome is unknown is sent again whole.
//! If the link has become too slow for that, its first record goes alone, as a duplicate check.
//! The broker takes that only if the whole has not landed, and then the whole never can.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{BaseSequence, BatchState, PartitionQueue, Resend, Settled};
use crate::error::Error;
use crate::producer::batch::{Batch, Payload, RecordFeatures};

/// After this long the broker may have forgotten the producer, and then takes any number first.
pub(super) const LONG_IDLE: Duration = Duration::from_secs(30);

/// What the partition's leader accepts.
pub(crate) struct BatchLimits {
    /// Where a new sequence begins, or `None` without idempotence.
    pub(crate) first_sequence: Option<BaseSequence>,
    pub(crate) depth: usize,
    pub(crate) batch_max: usize,
    /// In format 0 or 1, by how much each record grows, and the room for the batch after that.
    pub(crate) growth: Option<(usize, usize)>,
    /// Whether `batch_max` rests on a measurement of the link.
    pub(crate) is_measured: bool,
    /// RecordFeatures that records must not use, and the error for those that do.
    pub(crate) lacks: Option<(RecordFeatures, Error)>,
    /// Whether a batch without sequence numbers leaves out optional headers. Others are still tried.
    pub(crate) has_failed_on_headers: bool,
    /// Why no record can be sent.
    pub(crate) unsupported: Option<Error>,
}

/// A batch to put in a request.
pub(crate) struct Attempt {
    pub(crate) payload: Arc<Payload>,
    /// How many records the batch has.
    pub(crate) count: usize,
    pub(crate) base: Option<BaseSequence>,
    pub(crate) is_retry: bool,
    /// How long ago the batch was opened.
    pub(crate) queue_time: Duration,
    /// Whether optional headers were taken out for this attempt.
    pub(crate) has_dropped_headers: bool,
    pub(crate) has_optional_headers: bool,
}

impl PartitionQueue {
    /// Puts the next batch in flight, in the request numbered `request`. If that batch fails
    /// instead, none is taken, so that the sender can halt the partition before the next leaves.
    pub(crate) fn take(
        &mut self,
        limits: &BatchLimits,
        request: u64,
        now: Instant,
        out: &mut Vec<Settled>,
    ) -> Option<Attempt> {
        self.depth = if limits.first_sequence.is_some() {
            limits.depth
        } else {
            1
        };
        let idle = self.in_flight == 0 && self.last_stored.is_none_or(|at| now >= at + LONG_IDLE);
        self.window = if idle { 1 } else { self.window.min(self.depth) };
        let at = self.in_flight;
        if !self.is_open() || at == self.queue.len() || !self.retry.is_due(now) {
            return None;
        }
        if at == 0 {
            self.repair_sequence(limits.first_sequence)?;
        }
        if !self.withdraw_overdue(at) {
            self.settle_head(out);
            return None;
        }
        self.choose_shape(at, limits)?;
        let has_dropped_headers = self.fit(at, limits);
        if self.queue[at].failure.is_some() {
            self.settle_head(out);
            return None;
        }
        let entry = &mut self.queue[at];
        if entry.base.is_none() && limits.first_sequence.is_some() {
            entry.base = self.next;
            self.next = self.next.map(|next| next.after(entry.batch.count()));
        }
        entry.state = BatchState::InFlight(request);
        self.in_flight += 1;
        let is_retry = std::mem::replace(&mut entry.was_sent, true);
        let first = (entry.resend == Resend::DuplicateCheck).then(|| entry.batch.first_record());
        Some(Attempt {
            payload: first.flatten().unwrap_or_else(|| entry.batch.send()),
            count: entry.batch.count() as usize,
            base: entry.base,
            is_retry,
            queue_time: now - entry.opened,
            has_dropped_headers,
            has_optional_headers: entry.batch.has_optional_headers(),
        })
    }

    /// Decides whether to check for a duplicate. `None` if the batch has to wait for those in flight.
    fn choose_shape(&mut self, at: usize, limits: &BatchLimits) -> Option<()> {
        let entry = &mut self.queue[at];
        if entry.base.is_none() {
            entry.resend = Resend::AnySize;
        }
        let wants_check = entry.resend == Resend::WholeOrCheck
            && limits.is_measured
            && entry.batch.size() / 2 > limits.batch_max
            && entry.batch.count() > 1
            && !self.broken;
        if at > 0 && (wants_check || entry.resend == Resend::Pieces) {
            self.window = at;
            return None;
        }
        if wants_check {
            (entry.resend, self.window) = (Resend::DuplicateCheck, 1);
        }
        Some(())
    }

    /// Cuts a batch down to what the leader accepts, or marks it as failed. Returns whether that
    /// took optional headers out.
    fn fit(&mut self, at: usize, limits: &BatchLimits) -> bool {
        if let Some(error) = &limits.unsupported {
            self.queue[at].failure = Some(error.clone());
            return false;
        }
        if matches!(self.queue[at].resend, Resend::AnySize | Resend::Pieces) {
            self.split(at, self.queue[at].batch.count_within(limits.batch_max));
            if let Some((growth, room)) = limits.growth {
                self.split(at, count_within_grown(&self.queue[at].batch, growth, room));
            }
        }
        let features = match &limits.lacks {
            Some((features, _)) => *features,
            None if limits.has_failed_on_headers && limits.first_sequence.is_none() => {
                RecordFeatures {
                    headers: true,
                    ..RecordFeatures::default()
                }
            }
            None => return false,
        };
        let count = self.queue[at].batch.count_without(features);
        if count == 0 {
            self.split(at, self.queue[at].batch.first_run().1);
            if let Some((_, error)) = &limits.lacks {
                self.queue[at].failure = Some(error.clone());
            }
            return false;
        }
        self.split(at, count);
        let entry = &mut self.queue[at];
        (entry.batch.remove_optional_headers()).unwrap_or_else(|error| {
            entry.failure = Some(error);
            false
        })
    }
}

/// How many records fit in `room` if each grows by `growth`, and at least one.
fn count_within_grown(batch: &Batch, growth: usize, room: usize) -> u32 {
    let count = batch.count() as usize;
    let grown = batch.size() + growth * count;
    if grown <= room {
        return batch.count();
    }
    // This many records of the mean size would fit. Fewer do if the first ones are larger.
    let most = room / grown.div_ceil(count);
    (batch.count_within(room - growth * most)).min(most.max(1) as u32)
}
