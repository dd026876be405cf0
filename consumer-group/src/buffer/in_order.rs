//! Records of one batch that are received and acknowledged in order, without the consumer's lock.
//!
//! Such a run is only two counts in an atomic word. Whoever takes the lock first ends the run, and
//! enters its deliveries and acknowledgements in the partition. So the buffer is never seen out of
//! date, and no record is delivered after a pause, a seek or a revocation.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use steady_kafka_protocol::record::{Slot, Span};

use super::{DecodedBatch, RecordRun};

/// How far a batch's run has come: the next record to deliver in the upper half of a word, and the
/// next to be acknowledged in the lower, both counted from the batch's first offset.
pub(super) struct InOrderCounts {
    first_offset: i64,
    word: AtomicU64,
}

const ENDED: u64 = u64::MAX;
const ONE_TAKEN: u64 = 1 << 32;

#[inline(always)]
fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

impl InOrderCounts {
    pub(super) fn new(first_offset: i64) -> Self {
        let word = AtomicU64::new(ENDED);
        Self { first_offset, word }
    }

    /// Begins with the record at `offset` delivered.
    fn begin(&self, offset: i64) {
        let place = (offset - self.first_offset) as u64;
        self.word.store((place + 1) * ONE_TAKEN + place, Release);
    }

    #[inline(always)]
    fn take(&self, run_ahead: usize) -> bool {
        self.advance(|word| {
            let (taken, acknowledged) = halves(word);
            let has_room = || ((taken - acknowledged) as usize) < run_ahead;
            (word != ENDED && has_room()).then(|| word + ONE_TAKEN)
        })
    }

    /// Finishes the record at `offset`, if it is the oldest one of a run that has not ended.
    #[inline(always)]
    pub(super) fn acknowledge(&self, offset: i64) -> bool {
        let place = (offset - self.first_offset) as u32;
        self.advance(|word| (halves(word).1 == place).then(|| word + 1))
    }

    #[inline(always)]
    fn advance(&self, next: impl Fn(u64) -> Option<u64>) -> bool {
        self.word.try_update(AcqRel, Acquire, next).is_ok()
    }

    /// Ends the run, and returns the offsets that have been delivered and not acknowledged.
    pub(super) fn end(&self) -> Range<i64> {
        let (taken, acknowledged) = halves(self.word.swap(ENDED, AcqRel));
        let offset = |place| self.first_offset + i64::from(place);
        offset(acknowledged)..offset(taken)
    }
}

/// The receiver's end of a run.
pub(super) struct InOrderRun {
    batch: Arc<DecodedBatch>,
    rest: Span,
    run_ahead: usize,
}

impl InOrderRun {
    /// Begins a run over `records`, and delivers the first of them.
    pub(super) fn begin(records: &RecordRun, run_ahead: usize) -> Option<(RecordRun, Self)> {
        let batch = &records.batch;
        let (first, rest) = batch.records.split_first(records.span)?;
        batch.origin.as_ref()?.in_order.begin(records.from);
        let run = Self {
            batch: batch.clone(),
            rest,
            run_ahead,
        };
        Some((RecordRun::of(batch.clone(), first), run))
    }

    /// The next record, until the batch or the run ends.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Option<(Arc<DecodedBatch>, Slot)> {
        let (span, rest) = self.batch.records.split_first(self.rest)?;
        let counts = &self.batch.origin.as_ref()?.in_order;
        counts.take(self.run_ahead).then(|| {
            self.rest = rest;
            (self.batch.clone(), span.slot())
        })
    }
}
