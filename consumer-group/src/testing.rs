//! Hooks for the testkit, the simulation, the fuzz targets and the benchmark.
//!
//! Only the `testing` feature compiles them, and no feature of `steady-kafka` turns it on.

use std::sync::Arc;

use steady_kafka_client::TopicPartition;
use steady_kafka_protocol::record::Records;

use crate::Message;
use crate::buffer::DecodedBatch;
pub use crate::runner::read_retry;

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

/// The assignors, which the testkit's foreign members run and the tests compare with Java's.
pub mod assignor {
    pub use crate::group::assignor::*;
}

/// The bytes that count against a share consumer's memory budget.
pub fn share_bytes(consumer: &crate::ShareConsumer) -> usize {
    consumer.buffered_bytes()
}

/// Adds topics as a runner adds its retry topics.
pub async fn subscribe_from_earliest(
    control: &crate::Control,
    topics: Vec<String>,
) -> steady_kafka_client::Result<()> {
    control.subscribe_from_earliest(topics).await
}
