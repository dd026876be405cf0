//! A group's offsets: reading them, and committing what is finished.

mod batch;
mod committer;
mod offsets;
mod schedule;

pub(super) use self::batch::max_commit_version;
pub(super) use self::committer::Committer;
pub(super) use self::offsets::{FetchedOffsets, fetch_offsets};
