//! Getting batches from brokers into the buffer.
//!
//! The `router` sends each partition that has changed to a `lookup` of offsets, or into the fetch
//! `session` of a `broker`. The [window](crate::window) says when a broker is asked, and for how
//! much. `ingest` applies a reply as it streams in, and the `driver` does the I/O of them all.
//! None of this is behind the consumer's lock, and none of it looks at a partition that is idle.

mod broker;
mod driver;
mod ends;
mod gap;
mod ingest;
mod isolation;
mod lookup;
mod offsets;
mod router;
mod session;
mod state;

pub(crate) use driver::{FetchStatus, Fetcher};
pub(crate) use ends::log_ranges;
pub(crate) use isolation::Aborted;
pub(crate) use offsets::part_len;

use crate::position::OnGap;

/// What a consumer or reader chose about fetching, beyond its settings.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FetchPolicy {
    pub(crate) on_gap: OnGap,
    /// Whether each partition ends at the high watermark that its first fetch reports.
    pub(crate) stop_at_end: bool,
}

#[cfg(test)]
mod tests;
