//! Errors in properties that only one kind of client reads.
//!
//! One file often serves producers, consumers and tools. So the loader keeps such an error, with
//! its line, and it is returned when a client of that kind is built. A valid value that comes later
//! for the same property removes it.

use crate::error::{Error, Result};

/// A kind of client that has properties of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Producers, including those of a pipe and of a runner's dead letters.
    Producer,
    /// Consumers, readers and share consumers.
    Consumer,
}

/// The errors that are kept for one [`Role`], in the order of their sources.
#[derive(Clone, Debug, Default)]
pub struct Mistakes(Vec<(&'static str, Error)>);

impl Mistakes {
    /// Keeps the error of the property whose first name is `name`, in place of an earlier one.
    pub(crate) fn keep(&mut self, name: &'static str, error: Error) {
        self.forget(name);
        self.0.push((name, error));
    }

    /// Drops the error of a property, since something else has taken the place of its value.
    pub(crate) fn forget(&mut self, name: &str) {
        self.0.retain(|(kept, _)| *kept != name);
    }

    /// Returns the first error, if there is one.
    pub fn check(&self) -> Result<()> {
        self.0.first().map_or(Ok(()), |(_, e)| Err(e.clone()))
    }
}
