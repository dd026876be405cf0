//! The batches of one partition that have been fetched and not yet decoded.
//!
//! The queue is full from when it reaches the high mark, or loses a batch for lack of memory, until
//! it is below half of that mark and its partition can deliver. A full queue is not fetched for, so
//! a partition that is stuck never fetches again what it has had to drop.

use std::collections::VecDeque;

use steady_kafka_protocol::record::RawBatch;

use crate::position::OffsetAndEpoch;

pub(super) struct QueuedBatch {
    pub(super) raw: RawBatch,
    /// The fetch position before this batch.
    pub(super) from: OffsetAndEpoch,
    /// Whether that position was the end of another batch.
    pub(super) follows_a_batch: bool,
}

#[derive(Default)]
pub(super) struct BatchQueue {
    batches: VecDeque<QueuedBatch>,
    bytes: usize,
    is_full: bool,
}

impl BatchQueue {
    #[inline]
    pub(super) fn front(&self) -> Option<&QueuedBatch> {
        self.batches.front()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    pub(super) fn push(&mut self, batch: QueuedBatch) {
        self.bytes += batch.raw.size();
        self.batches.push_back(batch);
    }

    pub(super) fn pop(&mut self) -> Option<QueuedBatch> {
        let batch = self.batches.pop_front()?;
        self.bytes -= batch.raw.size();
        Some(batch)
    }

    /// Drops batches from the back until `wanted` bytes are freed, while at least `keep` bytes stay.
    /// Returns the first of those that it has dropped.
    pub(super) fn trim(&mut self, wanted: usize, keep: usize) -> Option<QueuedBatch> {
        let (enough, mut first) = (self.bytes.saturating_sub(wanted), None);
        while self.bytes > enough
            && let Some(last) = (self.batches).pop_back_if(|b| self.bytes - b.raw.size() >= keep)
        {
            self.bytes -= last.raw.size();
            (self.is_full, first) = (true, Some(last));
        }
        first
    }

    #[inline]
    pub(super) fn apply_marks(&mut self, high_mark: impl FnOnce() -> usize, can_deliver: bool) {
        if self.is_full || self.bytes > 0 {
            let high_mark = high_mark();
            self.is_full = match self.is_full {
                true => self.bytes >= high_mark.div_ceil(2) || !can_deliver,
                false => self.bytes >= high_mark,
            };
        }
    }
}
