//! A group's offsets: reading them, and committing what is finished.

mod batch;
mod committer;
mod offsets;
mod schedule;

pub(super) use self::batch::{CommitBatch, max_commit_version};
pub(super) use self::committer::Committer;
pub(super) use self::offsets::{FetchedOffsets, fetch_group_offsets, fetch_offsets};
