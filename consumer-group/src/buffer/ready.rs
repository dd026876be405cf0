//! The partitions that may have something for the receiver, in turn.
//!
//! A turn lasts for one batch, or until the first tick after a delivery. So a fast receiver works
//! through whole batches, and a slow one gets a record of every partition before a second of any.

use std::collections::VecDeque;

use super::PartitionId;

#[derive(Debug, Default)]
pub(super) struct ReadyQueue {
    partitions: VecDeque<PartitionId>,
    /// Whether the first of them has delivered in this turn.
    is_first_served: bool,
    /// Whether it is in an in-order run, which ends before anything else in the buffer is used.
    has_in_order_run: bool,
}

impl ReadyQueue {
    #[inline]
    pub(super) fn front(&self) -> Option<PartitionId> {
        self.partitions.front().copied()
    }

    pub(super) fn push(&mut self, id: PartitionId) {
        self.partitions.push_back(id);
    }

    pub(super) fn pop(&mut self) {
        self.partitions.pop_front();
        self.is_first_served = false;
    }

    /// The first partition has delivered, and `ends_batch` says whether all of its batch.
    #[inline]
    pub(super) fn note_served(&mut self, ends_batch: bool) {
        self.is_first_served = true;
        if ends_batch {
            self.end_turn_if_served();
        }
    }

    pub(super) fn end_turn_if_served(&mut self) {
        if std::mem::take(&mut self.is_first_served) {
            self.partitions.rotate_left(1);
        }
    }

    pub(super) fn begin_in_order_run(&mut self) {
        self.has_in_order_run = true;
    }

    /// The partition whose in-order run must now be ended, if there is one.
    #[inline]
    pub(super) fn take_in_order_run(&mut self) -> Option<PartitionId> {
        std::mem::take(&mut self.has_in_order_run).then(|| self.front())?
    }
}
