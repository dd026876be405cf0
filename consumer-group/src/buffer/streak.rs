//! Records of one batch that are received and acknowledged in order, without the inbox's lock.
//!
//! A streak is only two counts in an atomic word. Whoever takes the lock first ends it, and enters
//! what it did in the slot. So the inbox is never seen out of date, and no record is handed out
//! after a pause, a seek or a revocation.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use steady_kafka_protocol::record::Span;

use super::{Handed, Inbox, Piece, Slot, SlotId, Take};
use crate::message::{DecodedBatch, Message};

/// How far a batch's streak has come: the next record to hand out in the upper half of a word, and
/// the next to be acknowledged in the lower, both counted from the batch's first offset.
pub(crate) struct Progress {
    first_offset: i64,
    word: AtomicU64,
}

const ENDED: u64 = u64::MAX;
const ONE_TAKEN: u64 = 1 << 32;

#[inline(always)]
fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

impl Progress {
    pub(crate) fn new(first_offset: i64) -> Self {
        let word = AtomicU64::new(ENDED);
        Self { first_offset, word }
    }

    /// Begins with the record at `offset` handed out.
    fn begin(&self, offset: i64) {
        let place = (offset - self.first_offset) as u64;
        self.word.store((place + 1) * ONE_TAKEN + place, Release);
    }

    #[inline(always)]
    fn take(&self, out_max: usize) -> bool {
        self.advance(|word| {
            let (taken, acknowledged) = halves(word);
            (word != ENDED && ((taken - acknowledged) as usize) < out_max).then(|| word + ONE_TAKEN)
        })
    }

    /// Finishes the record at `offset`, if it is the oldest one of a streak that lasts.
    #[inline(always)]
    pub(crate) fn acknowledge(&self, offset: i64) -> bool {
        let place = (offset - self.first_offset) as u32;
        self.advance(|word| (halves(word).1 == place).then(|| word + 1))
    }

    #[inline(always)]
    fn advance(&self, next: impl Fn(u64) -> Option<u64>) -> bool {
        self.word.try_update(AcqRel, Acquire, next).is_ok()
    }

    /// The offsets of the next record to hand out, and of the next to be acknowledged.
    fn end(&self) -> (i64, i64) {
        let (taken, acknowledged) = halves(self.word.swap(ENDED, AcqRel));
        let offset = |place| self.first_offset + i64::from(place);
        (offset(taken), offset(acknowledged))
    }
}

/// The receiver's end of a streak.
pub(crate) struct Streak {
    batch: Arc<DecodedBatch>,
    rest: Span,
    out_max: usize,
}

impl Streak {
    /// The next record, until the batch or the streak ends.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Option<Message> {
        let (span, rest) = self.batch.records.split_first(self.rest)?;
        let progress = &self.batch.origin.as_ref()?.progress;
        progress.take(self.out_max).then(|| {
            self.rest = rest;
            let batch = self.batch.clone();
            Message { batch, span }
        })
    }
}

impl Slot {
    /// A caller that still holds records would end a streak with its next acknowledgement.
    pub(super) fn suits_a_streak(&self) -> bool {
        self.ledger.run_ahead() == 0 && self.current().is_some_and(|piece| piece.is_dense())
    }
}

impl Inbox {
    /// `id` is the slot at the front of the line, which may deliver new records.
    pub(super) fn begin_streak(&mut self, id: SlotId) -> Option<Take> {
        let piece = self.slots.get(id)?.current()?;
        let (span, rest) = piece.batch.records.split_first(piece.span)?;
        piece.batch.origin.as_ref()?.progress.begin(piece.from);
        self.has_streak = true;
        let streak = Streak {
            batch: piece.batch.clone(),
            rest,
            out_max: self.run_ahead,
        };
        let piece = Piece::of(piece.batch.clone(), span);
        Some(Take::Streak(Handed { piece, attempt: 1 }, streak))
    }

    /// Nothing else has changed since it began, so its slot is still at the front of the line.
    #[inline(never)]
    pub(super) fn end_streak(&mut self) -> Option<()> {
        self.has_streak = false;
        let slot = self.slots.get(*self.line.front()?)?;
        let (ticket, piece) = (slot.ticket(), slot.current()?);
        let (from, (taken, acknowledged)) =
            (piece.from, piece.batch.origin.as_ref()?.progress.end());
        let finished = (acknowledged - from) as usize;
        if finished > 0 {
            slot.take_new(finished);
        }
        for _ in acknowledged..taken {
            slot.take_new(1);
        }
        if slot.is_between_batches() {
            self.rotate();
        }
        self.counters.delivered += (taken - from) as u64;
        (finished > 0).then(|| self.acknowledge(ticket, from, finished))
    }
}
