//! Tests against real brokers.

mod harness;
mod relay;
