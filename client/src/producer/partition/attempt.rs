//! Which of a partition's batches goes next, and in what shape.
//!
//! A broker would not know the pieces of a batch that it has, so one in doubt is sent again whole.
//! If the link has become too thin for that, its first record goes alone, as a probe. The broker
//! takes that only if the whole has not landed, and then the whole never can.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Partition, Resend, Settled, Stamp, State};
use crate::error::Error;
use crate::producer::batch::{Features, Payload};

/// After this long the broker may have forgotten the producer, and then takes any number first.
pub(super) const LONG_IDLE: Duration = Duration::from_secs(30);

/// What the partition's leader accepts.
pub(in crate::producer) struct Terms {
    /// Where a new sequence begins, or `None` without idempotence.
    pub(in crate::producer) origin: Option<Stamp>,
    pub(in crate::producer) depth: usize,
    pub(in crate::producer) batch_max: usize,
    /// Whether `batch_max` rests on a measurement of the link.
    pub(in crate::producer) is_measured: bool,
    /// Features that records must not use, and the error for those that do.
    pub(in crate::producer) lacks: Option<(Features, Error)>,
    /// Why no record can be sent.
    pub(in crate::producer) refusal: Option<Error>,
}

/// A batch to put in a request.
pub(in crate::producer) struct Attempt {
    pub(in crate::producer) payload: Arc<Payload>,
    pub(in crate::producer) stamp: Option<Stamp>,
    pub(in crate::producer) is_retry: bool,
}

impl Partition {
    /// Puts the next batch in flight, in the request numbered `request`. If that batch fails
    /// instead, none is taken, so that the sender can halt the partition before the next leaves.
    pub(in crate::producer) fn take(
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
}
