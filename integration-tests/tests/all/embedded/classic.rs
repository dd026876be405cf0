//! The tests of a member's life once more, under the classic group protocol.

#![allow(clippy::duplicate_mod)]

#[path = "acknowledgement.rs"]
mod acknowledgement;
#[path = "runner.rs"]
mod runner;
#[path = "runner_services/mod.rs"]
mod runner_services;
#[path = "outages/stall.rs"]
mod stall;

use steady_kafka::{ConsumerBuilder, GroupProtocol};

fn speak(member: ConsumerBuilder) -> ConsumerBuilder {
    member.protocol(GroupProtocol::Classic)
}
