//! Sends a producer's or consumer's metrics to a cluster that subscribes to them (KIP-714).
//!
//! Each producer and consumer is a client instance of its own, as in Java. Its `reporter` task
//! carries requests and time for the `session`, which decides what to send and when. `collector`
//! has the KIP's standard metrics, and `otlp` writes them.

mod collector;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod otlp;
mod reporter;
mod session;
#[cfg(test)]
mod tests;

pub use collector::{MemberStatus, MetricsSource};
pub use reporter::MetricsReporter;
