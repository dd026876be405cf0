//! Dead letters: copies of records that were given up, with headers that say where from and why.

mod headers;
mod letter;
mod redrive;
#[cfg(test)]
mod tests;

pub use letter::{DeadLetter, DeadLetterReason};
pub use redrive::{Redrive, RedriveBuilder, RedriveRoute, RedriveSummary};
