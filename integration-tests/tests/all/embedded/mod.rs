//! Tests against the embedded cluster, mostly on paused time.
mod witnesses;
