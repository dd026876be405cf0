//! What the other steady-kafka crates need beyond the public API.
//!
//! Nothing here is covered by the compatibility promise.

/// For the benchmark, and for the tests against Java's assignors.
pub mod assignor {
    pub use crate::assignor::*;
}
