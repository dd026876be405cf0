//! The batches of one partition that have been fetched and not yet decoded.
//!
//! A queue that is full is not fetched for. It is full from when it reaches the high mark until it
//! is below half of that and its partition can deliver. One that had to drop batches for lack of
//! memory is full until its partition has nothing left. So what is dropped is fetched again only
//! after real progress, and never while the partition is stuck.

use std::collections::VecDeque;

use steady_kafka_protocol::record::RawBatch;

use super::NextStep;
use crate::position::OffsetAndEpoch;
use crate::support::Empty;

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
    level: Level,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Level {
    #[default]
    Filling,
    Full,
    Trimmed,
}

impl Empty for BatchQueue {
    const EMPTY: &'static Self = &Self {
        batches: VecDeque::new(),
        bytes: 0,
        level: Level::Filling,
    };

    fn is_empty(&self) -> bool {
        self.batches.is_empty() && !self.is_full()
    }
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
        self.level != Level::Filling
    }

    pub(super) fn push(&mut self, batch: QueuedBatch) {
        if self.batches.is_empty() {
            // One reply may bring a small batch for each of thousands of partitions.
            self.batches.reserve_exact(1);
        }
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
            (self.level, first) = (Level::Trimmed, Some(last));
        }
        first
    }

    #[inline]
    pub(super) fn apply_marks(&mut self, high_mark: impl Fn() -> usize, next: NextStep) {
        self.level = match self.level {
            Level::Filling if self.bytes > 0 && self.bytes >= high_mark() => Level::Full,
            Level::Full if !next.is_blocked() && self.bytes < high_mark().div_ceil(2) => {
                Level::Filling
            }
            Level::Trimmed if next == NextStep::AwaitRecords => Level::Filling,
            level => level,
        };
    }
}
