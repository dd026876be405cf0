//! The opened batches of one partition that count against the budget: those with a record that is
//! not yet finished.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Budget, Piece};

struct Charge {
    offsets: Range<i64>,
    unfinished: usize,
    bytes: usize,
}

/// In order of offset.
#[derive(Default)]
pub(super) struct Charges(VecDeque<Charge>);

impl Charges {
    pub(super) fn add(&mut self, whole: &Piece, budget: &mut Budget) {
        let bytes = whole.batch.records.size();
        budget.open += bytes;
        self.0.push_back(Charge {
            offsets: whole.from..whole.end,
            unfinished: whole.span.len(),
            bytes,
        });
    }

    /// `count` records of the batch at `offset` are no longer needed. Says if that freed it.
    #[inline]
    pub(super) fn finish(&mut self, offset: i64, count: usize, budget: &mut Budget) -> bool {
        let index = self
            .0
            .partition_point(|charge| charge.offsets.end <= offset);
        let Some(charge) = self
            .0
            .get_mut(index)
            .filter(|c| c.offsets.contains(&offset))
        else {
            return false;
        };
        charge.unfinished = charge.unfinished.saturating_sub(count);
        if charge.unfinished > 0 {
            return false;
        }
        budget.open -= charge.bytes;
        self.0.remove(index);
        true
    }

    /// The batch at `offset` gives up its `count` records from there on, to fetch them again.
    pub(super) fn cut(&mut self, offset: i64, count: usize, budget: &mut Budget) {
        if !self.finish(offset, count, budget)
            && let Some(last) = self.0.back_mut()
        {
            last.offsets.end = last.offsets.end.min(offset);
        }
    }

    pub(super) fn clear(&mut self, budget: &mut Budget) {
        budget.open -= self.0.drain(..).map(|charge| charge.bytes).sum::<usize>();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
