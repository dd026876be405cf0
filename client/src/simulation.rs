//! Hooks that replace a client's network, wall clock and random seed, or freeze its tasks, for the
//! testkit and the simulation.
//!
//! Only the `simulation` feature compiles them, and no feature of `steady-kafka` turns it on.

use std::sync::Arc;

pub use crate::address::Address;
pub use crate::environment::{Environment, Network, Stream};
pub use crate::gate::{Gate, behind_gate};
#[cfg(feature = "aws-msk-iam")]
pub use crate::sasl::sign_for_msk;

use crate::ClientBuilder;

/// Replaces a client's network, wall clock and random seed.
pub fn with_environment(mut builder: ClientBuilder, environment: Environment) -> ClientBuilder {
    builder.environment = environment;
    builder
}

/// Puts another network in front of a client's.
pub fn wrap_network<C: Network>(
    mut builder: ClientBuilder,
    wrap: impl FnOnce(Arc<dyn Network>) -> C,
) -> ClientBuilder {
    builder.environment.network = Arc::new(wrap(builder.environment.network));
    builder
}
