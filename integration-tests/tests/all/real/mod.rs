//! Tests against real brokers.

mod fidelity;
mod harness;
mod relay;
