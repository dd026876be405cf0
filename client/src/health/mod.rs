//! Problems that keep work from moving, and what is known of the links to brokers.

mod board;
mod link;
mod meter;
mod problem;

pub use board::{Finding, ProblemBoard};
pub use link::LinkHealth;
pub use meter::{Meter, Readings};
pub use problem::{Problem, ProblemKind};
