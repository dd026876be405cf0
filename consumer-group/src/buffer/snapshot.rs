//! The facts about a partition whose change somebody must hear of.

use super::{AssignedPartition, AssignmentId, FetchNeed, Ownership};
use crate::window::MemoryUsage;

#[derive(Clone, Copy)]
pub(super) struct Snapshot {
    pub(super) memory: MemoryUsage,
    pub(super) fetch: FetchDemand,
    /// What a seek, a revocation or a pause changes.
    pub(super) status: (AssignmentId, Ownership, bool),
    pub(super) outstanding: usize,
}

/// What the fetcher's requests for a partition depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FetchDemand {
    need: FetchNeed,
    generation: u32,
    offset: Option<i64>,
    is_caught_up: bool,
}

impl Snapshot {
    #[inline]
    pub(super) fn of(partition: &AssignedPartition) -> Self {
        let position = &partition.position;
        Self {
            memory: partition.memory(),
            fetch: FetchDemand {
                need: partition.fetch_need(),
                generation: position.generation(),
                offset: position.at().map(|at| at.offset),
                is_caught_up: position.is_caught_up(),
            },
            status: (
                partition.assignment(),
                partition.ownership,
                partition.is_paused,
            ),
            outstanding: partition.acks().outstanding(),
        }
    }
}

impl FetchDemand {
    /// Whether it differs by more than the progress of a fetch, which the driver has made itself.
    #[inline]
    pub(super) fn needs_other_requests_than(self, before: Self) -> bool {
        (self.need, self.generation) != (before.need, before.generation)
    }
}
