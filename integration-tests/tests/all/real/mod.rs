//! Tests against real brokers.

mod admin;
mod codec;
mod compatibility;
mod compose;
mod consumer;
mod fidelity;
mod groups;
mod harness;
mod kfake;
mod leader_hints;
mod logs;
mod networks;
mod other_clients;
mod outages;
mod pipe_handover;
mod positions;
mod producer;
mod producer_limits;
mod producer_quota;
mod relay;
mod security;
mod share;
mod share_retries;
mod share_setup;
mod throttling;
mod transactions;
