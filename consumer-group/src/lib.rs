//! The consumer, its groups and the reader of steady-kafka.
//!
//! This crate is internal. Programs use its types through the `steady-kafka` crate.

mod buffer;
mod consumer;
mod control;
mod custom_assignor;
mod dead_letter;
mod driver;
mod fetch;
mod group;
mod header_set;
mod health;
mod message;
mod mirror;
mod options;
mod pipe;
mod position;
mod reader;
mod runner;
mod settings;
mod share;
mod stop_offsets;
mod support;
mod table;
mod typed;
mod window;

#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;

pub use buffer::MemberIdentity;
pub use consumer::{Assigned, Batch, Consumer, ConsumerBuilder, Delivery, Event, Lost, Revoked};
pub use control::Control;
pub use custom_assignor::{
    GroupAssignment, GroupSubscription, MemberSubscription, PartitionAssignor,
};
pub use dead_letter::{
    DeadLetter, DeadLetterReason, Redrive, RedriveBuilder, RedriveRoute, RedriveSummary,
};
pub use health::{ConsumerMetrics, Health, PartitionHealth, PartitionState};
pub use message::{Message, MessageIter, MessageRef, Messages};
pub use mirror::{Mirror, MirrorBuilder, MirrorTransaction, RetentionCheck};
pub use pipe::{Ended, Pipe, PipeEvent, PipeTransaction};
pub use position::{OnGap, Position, Start};
pub use reader::{Reader, ReaderBuilder, ReaderEvent, ReaderPartitions};
pub use runner::{
    Flush, FlushReason, HandlerCall, HandlerContext, HandlerError, HandlerInterceptor, Order,
    Retry, Runner,
};
pub use settings::{Assignor, GroupProtocol};
pub use share::{ShareConsumer, ShareConsumerBuilder, ShareDelivery};
pub use table::{Change, Changes, Table, TableBuilder, TableSnapshot, TypedChanges, TypedTable};
pub use typed::Decoded;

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
