//! Tests against real brokers.

mod codec;
mod fidelity;
mod harness;
mod producer;
mod relay;
mod security;
mod share;
