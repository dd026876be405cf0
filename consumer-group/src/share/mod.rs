//! Share groups (KIP-932), whose members take single records from the same partitions.
//!
//! The broker locks each record for the member that acquired it, and counts its deliveries.
//! [`member::ShareMember`] makes every decision, behind one mutex. The driver sends its requests,
//! and the callers of `recv` decode its batches. Both do that outside the mutex.

mod ack;
mod acquired;
mod batch;
mod builder;
mod configs;
mod consumer;
mod delivery;
mod delivery_limit;
mod driver;
mod health;
mod losses;
mod member;
mod membership;
mod memory;
mod pace;
mod record;
mod retries;
mod routing;
mod session;
mod sessions;
mod setup;
mod shared;
mod shutdown;
mod stable_log;
#[cfg(test)]
mod tests;
mod transactions;
mod window;

use std::time::Duration;

use steady_kafka_protocol::TopicId;

pub use builder::ShareConsumerBuilder;
pub use consumer::ShareConsumer;
pub use delivery::ShareDelivery;

/// A partition, as share requests name it.
type PartitionId = (TopicId, i32);
/// A partition and an offset.
type RecordId = (PartitionId, i64);

/// How long a failure that is over still counts as a problem, unless a success follows it.
const PROBLEM_MEMORY: Duration = Duration::from_secs(60);
