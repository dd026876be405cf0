//! The consumer, its groups and the reader of steady-kafka.
//!
//! This crate is internal. Programs use its types through the `steady-kafka` crate.

mod alarm;
mod assignor;
mod builder;
mod commit;
mod consumer;
mod control;
mod delivery;
mod driver;
mod event;
mod fetch;
mod group;
mod health;
mod inbox;
mod membership;
mod message;
mod open_transaction;
mod opener;
mod options;
mod pattern;
mod pending;
mod pipe;
mod position;
mod reader;
mod receiver;
mod roster;
mod runner;
mod share;
mod topic_partition;
mod trouble;

#[doc(hidden)]
pub mod internal;

pub use builder::ConsumerBuilder;
pub use consumer::Consumer;
pub use control::Control;
pub use delivery::{Batch, Delivery};
pub use event::{Assigned, Event, Lost, Revoked};
pub use health::{ConsumerMetrics, Health, PartitionHealth, PartitionState};
pub use message::{Message, MessageIter, MessageRef, Messages};
pub use pipe::{Ended, Pipe, PipeTransaction};
pub use position::{OnGap, Position, Start};
pub use reader::{Reader, ReaderBuilder};
pub use runner::{HandlerError, Order, Retry, Runner};
pub use share::{ShareConsumer, ShareConsumerBuilder, ShareDelivery};

use steady_kafka_client::TopicPartition;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
