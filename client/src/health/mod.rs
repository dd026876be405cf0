//! Problems that keep work from moving, what is known of the links to brokers, and metrics.

mod board;
mod histogram;
mod link;
mod meter;
mod problem;
mod timings;

pub use board::{Finding, ProblemBoard};
pub(crate) use histogram::Sizes;
pub use histogram::{Durations, Histogram};
pub use link::LinkHealth;
pub use meter::{Meter, Readings};
pub use problem::{Problem, ProblemKind};
pub(crate) use timings::{RecentTimings, Summary};
pub use timings::{TimingTotals, Timings};
