//! What the other steady-kafka crates need beyond the public API.
//!
//! Nothing here is covered by the compatibility promise.

use std::sync::Arc;

use steady_kafka_client::TopicPartition;
use steady_kafka_protocol::record::Records;

use crate::Message;
use crate::message::DecodedBatch;

/// The first of `records`, as if it had been read from `partition`.
pub fn message(partition: TopicPartition, records: Records) -> Option<Message> {
    let span = records.all();
    let batch = DecodedBatch {
        records,
        partition,
        origin: None,
    };
    Message::first_of(Arc::new(batch), span)
}

/// For the benchmark, and for the tests against Java's assignors.
pub mod assignor {
    pub use crate::group::assignor::*;
}
