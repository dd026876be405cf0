//! One partition's records on their way from the broker to a commit.
//!
//! They pass from the `cursor` to the `queue`, are opened into `current`, and stand in the
//! `ledger` until they are acknowledged. [`Slot::finished`] is the first offset at any of these stages.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use steady_kafka_client::ProblemKind;
use steady_kafka_protocol::LeaderEpoch;
use steady_kafka_protocol::record::RawBatch;
use tokio::time::Instant;

use super::charges::Charges;
use super::ledger::Ledger;
use super::{Budget, Failures, Handed, Piece, SlotId, Ticket};
use crate::fetch::{Cursor, Phase};
use crate::group::commit::Stored;
use crate::position::OffsetAndEpoch;
use crate::{Position, TopicPartition};

const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(10);

/// This consumer's right to a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
    Owned,
    /// Being handed over. Only records that would leave a hole are still delivered.
    Revoking,
    /// Gone, with work that was not committed. It counts if the partition comes back.
    Lost,
}

/// A fetched batch, and where the cursor stood before it.
pub(super) struct Queued {
    pub(super) raw: RawBatch,
    pub(super) from: OffsetAndEpoch,
}

pub(crate) struct Slot {
    pub(crate) id: SlotId,
    pub(crate) partition: TopicPartition,
    pub(crate) tenure: Tenure,
    pub(crate) paused: bool,
    pub(crate) cursor: Cursor,
    /// The offset after the last batch that was fetched.
    pub(crate) batch_end: Option<i64>,
    pub(crate) ledger: Ledger,
    pub(crate) stored: Stored,
    /// What the watchdog last found to be in its way.
    pub(crate) stuck: Option<ProblemKind>,
    pub(crate) failures: Failures,
    /// Whether the caller has seen to its holes itself, as far as they can be filled.
    leaves_holes: bool,
    generation: u32,
    pub(super) queue: VecDeque<Queued>,
    queued_bytes: usize,
    current: Option<(Piece, LeaderEpoch)>,
    /// Given back by the caller, by first offset.
    returned: BTreeMap<i64, Piece>,
    /// Until when the returned records back off.
    pub(super) retry_at: Option<Instant>,
    pub(super) charges: Charges,
    /// Whether it stands in the inbox's line of slots that may have something to deliver.
    pub(super) in_line: bool,
    /// Whether it is listed in `Inbox::starved`.
    pub(super) is_starved: bool,
}

impl Slot {
    pub(super) fn new(id: SlotId, partition: TopicPartition, cursor: Cursor, paused: bool) -> Self {
        Self {
            id,
            partition,
            tenure: Tenure::Owned,
            paused,
            cursor,
            batch_end: None,
            ledger: Ledger::default(),
            stored: Stored::default(),
            stuck: None,
            failures: Failures::new(),
            leaves_holes: false,
            generation: 0,
            queue: VecDeque::new(),
            queued_bytes: 0,
            current: None,
            returned: BTreeMap::new(),
            retry_at: None,
            charges: Charges::default(),
            in_line: false,
            is_starved: false,
        }
    }

    #[inline]
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket {
            slot: self.id,
            generation: self.generation,
        }
    }

    /// The offset to commit: every record below it is acknowledged.
    pub(crate) fn finished(&self) -> Option<OffsetAndEpoch> {
        self.ledger
            .first_unfinished()
            .or_else(|| self.undelivered())
    }

    /// The first offset that has never been delivered.
    pub(crate) fn undelivered(&self) -> Option<OffsetAndEpoch> {
        let current = self.current.as_ref().map(|(p, epoch)| OffsetAndEpoch {
            offset: p.from,
            epoch: *epoch,
        });
        current
            .or(self.queue.front().map(|queued| queued.from))
            .or(self.cursor.at())
    }

    /// Whether a seek has yet to find its offset, which must then replace the committed one.
    pub(crate) fn is_seeking(&self) -> bool {
        let is_locating = matches!(self.cursor.phase, Phase::Locating(_));
        is_locating && self.stored.offset.is_some() && self.tenure != Tenure::Lost
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// Whether it holds records that are not in the caller's hands and not finished.
    #[inline]
    pub(crate) fn has_records(&self) -> bool {
        self.current.is_some() || !self.queue.is_empty() || !self.returned.is_empty()
    }

    /// Whether new records could not be delivered now, even if it had some.
    #[inline]
    pub(crate) fn is_held_up(&self, run_ahead: usize) -> bool {
        self.paused
            || self.tenure != Tenure::Owned
            || !self.returned.is_empty()
            || (self.stored.awaits_start && (self.has_records() || self.stored.was_evicted))
            || self.is_too_far_ahead(run_ahead)
    }

    #[inline]
    pub(crate) fn is_too_far_ahead(&self, run_ahead: usize) -> bool {
        self.ledger.run_ahead() >= run_ahead
    }

    /// Whether a record that was given back lies below one that is finished.
    pub(super) fn has_hole(&self) -> bool {
        self.returned
            .first_key_value()
            .is_some_and(|(&from, _)| self.ledger.is_hole(from) && !self.leaves_holes)
    }

    pub(crate) fn enqueue(&mut self, raw: RawBatch, from: OffsetAndEpoch, budget: &mut Budget) {
        self.queued_bytes += raw.size();
        budget.queued += raw.size();
        self.queue.push_back(Queued { raw, from });
    }

    /// Replaces the first queued batch with those of its records that are still wanted.
    pub(super) fn open_first(&mut self, piece: Piece, budget: &mut Budget) {
        let Some(Queued { raw, from }) = self.queue.pop_front() else {
            return;
        };
        self.queued_bytes -= raw.size();
        budget.queued -= raw.size();
        if let Some(piece) = piece.starting_at(from.offset) {
            self.charges.add(&piece, budget);
            self.current = Some((piece, raw.leader_epoch()));
        }
    }

    /// Up to `count` records that were given back, if their back-off is over.
    #[inline]
    pub(super) fn take_returned(&mut self, count: usize) -> Option<Handed> {
        let allowed = || match self.tenure {
            Tenure::Owned => !self.paused,
            Tenure::Revoking => self.has_hole(),
            Tenure::Lost => false,
        };
        if self.returned.is_empty() || self.retry_at.is_some() || !allowed() {
            return None;
        }
        let (_, mut piece) = self.returned.pop_first()?;
        let mut rest = None;
        if let Some(front) = piece.split_off_front(count) {
            rest = Some(piece.from);
            self.returned
                .insert(piece.from, std::mem::replace(&mut piece, front));
        }
        let attempt = self
            .ledger
            .hand_out_again(piece.from, piece.span.len(), rest);
        Some(Handed { piece, attempt })
    }

    /// What has not been delivered of the opened batch.
    pub(super) fn current(&self) -> Option<&Piece> {
        self.current.as_ref().map(|(piece, _)| piece)
    }

    /// Up to `count` records of the opened batch.
    #[inline]
    pub(super) fn take_new(&mut self, count: usize) -> Option<Handed> {
        let (current, epoch) = self
            .current
            .as_mut()
            .map(|(piece, epoch)| (piece, *epoch))?;
        let piece = current
            .split_off_front(count)
            .or_else(|| Some(self.current.take()?.0))?;
        self.ledger.hand_out(
            OffsetAndEpoch {
                offset: piece.from,
                epoch,
            },
            piece.span.len(),
        );
        Some(Handed { piece, attempt: 1 })
    }

    #[inline]
    pub(super) fn is_between_batches(&self) -> bool {
        self.current.is_none()
    }

    /// Takes back what is unfinished of `piece`. Returns how many records that is.
    pub(super) fn give_back(&mut self, piece: Piece, now: Instant) -> usize {
        let key = piece.from;
        let unfinished = self.ledger.unfinished_in(key);
        let Some(rest) = unfinished.and_then(|offset| piece.starting_at(offset)) else {
            self.ledger.acknowledge(key);
            return 0;
        };
        let failures = self.ledger.give_back(key, rest.from);
        let delay = RETRY_MIN
            .saturating_mul(1 << (failures - 1).min(10))
            .min(RETRY_MAX);
        self.retry_at = self.retry_at.max(Some(now + delay));
        let count = rest.span.len();
        self.returned.insert(rest.from, rest);
        count
    }

    /// Takes back a record that may come again at once.
    pub(super) fn put_back(&mut self, piece: Piece) {
        self.ledger.put_back(piece.from);
        self.failures.remove(&piece.from);
        self.returned.insert(piece.from, piece);
        self.leaves_holes = true;
    }

    pub(super) fn is_charged(&self) -> bool {
        !self.charges.is_empty()
    }

    /// Drops the queued batches. They will be fetched again.
    pub(super) fn evict(&mut self, budget: &mut Budget) {
        let Some(first) = self.queue.front() else {
            return;
        };
        self.cursor.rewind(first.from);
        self.queue.clear();
        self.stored.was_evicted = self.stored.awaits_start;
        budget.queued -= std::mem::take(&mut self.queued_bytes);
    }

    /// Drops every record that has never been delivered, and what is being fetched.
    pub(crate) fn drop_undelivered(&mut self, budget: &mut Budget) {
        let undelivered = self.undelivered();
        self.evict(budget);
        if let Some((rest, _)) = self.current.take() {
            self.charges.cut(rest.from, rest.span.len(), budget);
        }
        self.cursor.cancel_request();
        if let Some(mark) = undelivered.filter(|&mark| Some(mark) != self.cursor.at()) {
            self.cursor.rewind(mark);
        }
    }

    /// Charges nothing more for the records that are still out or returned.
    pub(super) fn release_all(&mut self, budget: &mut Budget) {
        self.drop_undelivered(budget);
        self.charges.clear(budget);
    }

    /// Starts again at `position`. Records delivered before no longer count.
    pub(crate) fn seek(&mut self, position: Position, budget: &mut Budget) {
        self.forget(budget);
        self.cursor.seek(position);
    }

    /// Drops every record, delivered or not. The cursor must then be told where to go on.
    pub(super) fn forget(&mut self, budget: &mut Budget) {
        self.release_all(budget);
        self.generation = self.generation.wrapping_add(1);
        self.ledger = Ledger::default();
        self.returned.clear();
        self.failures.clear();
        self.retry_at = None;
    }
}
