//! A group's offsets: reading them, and committing what is finished.

mod committer;
mod metadata;
mod offsets;

pub(crate) use committer::{Committer, has_uncommitted, version_limit};
pub(crate) use metadata::CommitMetadata;
pub(crate) use offsets::{Committed, Offsets, fetch_offsets};
