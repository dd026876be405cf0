//! A member's dealings with its group, around the `membership` protocols and `commit`.

mod arrival;
mod coordinator;
mod driver;
mod ending;
mod findings;
mod handover;
mod progress;
mod subscription;

pub(crate) use coordinator::Coordinator;
pub(crate) use driver::{Group, Terms};
pub(crate) use subscription::Subscription;
