//! Dead letters: copies of records that were given up, with headers that say where from and why.

mod headers;
mod letter;
#[cfg(test)]
mod tests;

pub use letter::{DeadLetter, DeadLetterReason};
