//! Tests against the embedded cluster, mostly on paused time.
mod producer;
mod producer_faults;
mod producer_links;
mod witnesses;
