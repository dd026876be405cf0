//! What a pipe reports besides transactions.

use super::PipeTransaction;
use crate::consumer::{Assigned, Lost, PartitionChange, Revoked};

/// What [`Pipe::next_event`](crate::Pipe::next_event) returns.
///
/// No transaction is open when partitions change. The events name what changed, not the whole
/// assignment.
#[derive(Debug)]
#[non_exhaustive]
pub enum PipeEvent<'a> {
    /// A transaction that has begun, as from [`Pipe::begin`](crate::Pipe::begin).
    Transaction(PipeTransaction<'a>),
    /// Partitions that are now this pipe's. It comes before any of their records.
    Assigned(Assigned),
    /// Partitions that are about to be handed over. The last transaction that read them has ended.
    Revoked(Revoked),
    /// Partitions that another member may be reading already.
    Lost(Lost),
}

impl From<PartitionChange> for PipeEvent<'_> {
    fn from(change: PartitionChange) -> Self {
        match change {
            PartitionChange::Assigned(assigned) => Self::Assigned(assigned),
            PartitionChange::Revoked(revoked) => Self::Revoked(revoked),
            PartitionChange::Lost(lost) => Self::Lost(lost),
        }
    }
}
