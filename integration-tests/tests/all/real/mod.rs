//! Tests against real brokers.

mod admin;
mod codec;
mod compatibility;
mod consumer;
mod fidelity;
mod groups;
mod harness;
mod outages;
mod producer;
mod relay;
mod security;
mod share;
mod transactions;
