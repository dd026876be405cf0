//! Which of a reader's partitions have yet to catch up, and what the reader has yet to hear of that.
//!
//! A partition's goal is the high watermark that its leader first reports after it was added or
//! moved. So a busy partition catches up too. The last stable offset would not do: an open
//! transaction holds it below records that other producers have already committed.

use std::collections::{BTreeMap, BTreeSet};

use super::{AssignedPartition, PartitionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CaughtUp {
    Partition(PartitionId),
    All,
}

#[derive(Debug, Default)]
pub(crate) struct CatchUp {
    /// The goal of each partition that is behind, once that is known.
    behind: BTreeMap<PartitionId, Option<i64>>,
    /// The partitions that have caught up, until the reader hears of it.
    unreported: BTreeSet<PartitionId>,
    is_all_reported: bool,
}

impl CatchUp {
    /// Has a partition catch up anew: to `goal`, or else to what its leader reports next.
    pub(crate) fn restart(&mut self, id: PartitionId, goal: Option<i64>) {
        self.behind.insert(id, goal);
        self.unreported.remove(&id);
        self.is_all_reported = false;
    }

    pub(super) fn remove(&mut self, id: PartitionId) {
        self.behind.remove(&id);
        self.unreported.remove(&id);
    }

    /// A leader has reported its high watermark. One below the goal means a truncated log, which
    /// may never grow that long again.
    pub(crate) fn handle_high_watermark(&mut self, id: PartitionId, offset: i64) {
        if let Some(goal) = self.behind.get_mut(&id) {
            *goal = Some(goal.map_or(offset, |goal| goal.min(offset)));
        }
    }

    /// Looks at a partition that has changed. Returns whether it has just caught up.
    pub(super) fn follow(&mut self, partition: &AssignedPartition) -> bool {
        let id = partition.id();
        let goal = self.behind.get(&id).copied().flatten();
        let has_caught_up = goal.is_some_and(|goal| partition.has_finished(goal));
        if has_caught_up {
            self.behind.remove(&id);
            self.unreported.insert(id);
        }
        has_caught_up
    }

    /// What the reader is to hear next.
    pub(crate) fn pop(&mut self) -> Option<CaughtUp> {
        if let Some(id) = self.unreported.pop_first() {
            return Some(CaughtUp::Partition(id));
        }
        let is_due = self.behind.is_empty() && !std::mem::replace(&mut self.is_all_reported, true);
        is_due.then_some(CaughtUp::All)
    }
}
