//! The consumer, its groups and the reader of steady-kafka.

// For the benchmark and the tests against Java. Outside the compatibility promise.
#[doc(hidden)]
pub mod assignor;
mod topic_partition;

pub use topic_partition::TopicPartition;
