//! A record as one line of JSON, which `consume --json` writes and `produce --json` reads.
//!
//! People store these lines, so a member never changes its meaning. A reader passes over members
//! that it does not know, but refuses a form of bytes that it does not know.

mod as_written;
mod contents;
mod read;
mod syntax;
#[cfg(test)]
mod tests;
mod write;

pub use self::contents::Contents;
pub use self::read::{Origin, Parsed};
#[cfg(unix)]
pub use self::write::write_headers;
pub use self::write::{Line, write_number};
