//! A group's offsets: reading them, and committing what is finished.

mod committer;
mod offsets;
mod stored;

pub(crate) use crate::buffer::commit_metadata::{CommitMetadata, StartAt};
pub(crate) use committer::{Committer, version_limit};
pub(crate) use offsets::{Offsets, fetch_group_offsets, fetch_offsets};
pub(crate) use stored::Stored;
