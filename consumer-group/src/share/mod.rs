//! Share groups (KIP-932), whose members take single records from the same partitions.
//!
//! The broker locks each record for the member that acquired it, and keeps the count of
//! deliveries. [`state::State`] decides everything; the driver only carries its requests.

mod ack;
mod builder;
mod consumer;
mod delivery;
mod delivery_limit;
mod driver;
mod entry;
mod findings;
mod ledger;
mod losses;
mod membership;
mod retries;
mod session;
mod setup;
mod shelf;
mod state;
#[cfg(test)]
mod tests;
mod window;

use steady_kafka_protocol::TopicId;

pub use builder::ShareConsumerBuilder;
pub use consumer::ShareConsumer;
pub use delivery::ShareDelivery;

/// A partition, as share requests name it.
type Part = (TopicId, i32);
/// A partition and an offset.
type RecordId = (Part, i64);
