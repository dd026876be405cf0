//! The decoded batches of one partition that count against the memory budget: those with a record
//! that is not yet finished.

use std::collections::VecDeque;
use std::ops::Range;

use super::RecordRun;

struct Charge {
    offsets: Range<i64>,
    unfinished: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Charges {
    /// In order of offset.
    batches: VecDeque<Charge>,
    bytes: usize,
}

impl Charges {
    pub(super) const NONE: Self = Self {
        batches: VecDeque::new(),
        bytes: 0,
    };

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn add(&mut self, whole: &RecordRun) {
        let bytes = whole.batch.records.size();
        self.bytes += bytes;
        self.batches.push_back(Charge {
            offsets: whole.from..whole.end,
            unfinished: whole.span.len(),
            bytes,
        });
    }

    /// `count` records of the batch at `offset` are no longer needed. Says if that freed the batch.
    #[inline]
    pub(super) fn finish(&mut self, offset: i64, count: usize) -> bool {
        let index = (self.batches).partition_point(|charge| charge.offsets.end <= offset);
        let charge = self.batches.get_mut(index);
        let Some(charge) = charge.filter(|charge| charge.offsets.contains(&offset)) else {
            return false;
        };
        charge.unfinished = charge.unfinished.saturating_sub(count);
        if charge.unfinished > 0 {
            return false;
        }
        self.bytes -= charge.bytes;
        self.batches.remove(index);
        true
    }

    /// The batch at `offset` gives up its `count` records from there on, to fetch them again.
    pub(super) fn cut(&mut self, offset: i64, count: usize) {
        if !self.finish(offset, count)
            && let Some(last) = self.batches.back_mut()
        {
            last.offsets.end = last.offsets.end.min(offset);
        }
    }
}
