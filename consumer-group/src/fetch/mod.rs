//! Getting batches from brokers into the inbox.
//!
//! The `planner` decides what to ask whom, within the `sizing` that the link and the budget allow.
//! `ingest` applies a reply as it streams in, and `lookup` finds offsets. The `driver` does their I/O.

mod cursor;
mod driver;
mod ends;
mod gap;
mod ingest;
mod isolation;
mod lookup;
mod offsets;
mod open_transaction;
mod planner;
mod session;
mod sizing;
mod source;

pub(crate) use cursor::{Cursor, Phase};
pub(crate) use driver::Fetcher;
pub(crate) use ends::log_ranges;
pub(crate) use open_transaction::warn_if_hiding;

use crate::OnGap;

/// What a consumer or reader chose about fetching, beyond its settings.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Policy {
    pub(crate) on_gap: OnGap,
    /// Whether each partition ends where its log did when it was first fetched.
    pub(crate) stop_at_end: bool,
}
