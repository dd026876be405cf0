//! A group's offsets: reading them, and committing what is finished.

mod committer;
mod offsets;

pub(crate) use crate::buffer::{CommitMetadata, StartAt};
pub(crate) use committer::{Committer, version_limit};
pub(crate) use offsets::{Offsets, fetch_group_offsets, fetch_offsets};
