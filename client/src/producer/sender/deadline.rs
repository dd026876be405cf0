//! When each partition next has a record whose own deadline passes.
//!
//! A partition has one entry, however many of its records have deadlines. The entry may be too early,
//! because its record has been stored, and is never too late.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::producer::PartitionKey;

#[derive(Default)]
pub(super) struct DeadlineTimers {
    by_time: BTreeSet<(Instant, PartitionKey)>,
    by_partition: BTreeMap<PartitionKey, Instant>,
}

impl DeadlineTimers {
    /// Has the partition looked at by `deadline`, if there is one.
    pub(super) fn arm(&mut self, key: PartitionKey, deadline: Option<Instant>) {
        let Some(deadline) = deadline else {
            return;
        };
        let at = self.by_partition.entry(key).or_insert(deadline);
        self.by_time.remove(&(*at, key));
        *at = deadline.min(*at);
        self.by_time.insert((*at, key));
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<PartitionKey> {
        self.next().filter(|at| *at <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_partition.remove(&key);
        Some(key)
    }
}
