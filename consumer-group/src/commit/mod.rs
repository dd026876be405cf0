//! A group's offsets: reading them, and committing what is finished.

mod committer;
mod metadata;
mod offsets;

pub(crate) use committer::{Committer, LAST_COMMIT_BY_NAME, has_uncommitted};
pub(crate) use metadata::CommitMetadata;
pub(crate) use offsets::{Committed, Offsets, fetch_offsets};
