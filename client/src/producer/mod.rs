//! Sending records.
//!
//! A caller's [`Record`] is copied once, into an open batch of the `accumulator`, in memory that the
//! `buffer_pool` lends. The `driver` collects batches and hands them to the `sender`, a state machine.
//! There each `partition` keeps its batches in order, and the `window` decides when they are gathered
//! into a `request`. The broker's answer becomes a `verdict`, and each [`Receipt`] reads the result
//! from its batch, which is `pending` until then.

mod accumulator;
mod backlog;
mod batch;
mod buffer_pool;
mod builder;
mod deadlines;
mod drain;
mod driver;
mod encoders;
mod guarantees;
mod handle;
mod health;
mod interceptor;
mod limits;
mod metrics;
mod owned_record;
mod partition;
mod partitioner;
mod pending;
mod receipt;
mod record;
mod request;
mod sender;
mod shared;
mod timeouts;
mod transaction;
mod transactional;
mod typed;
mod verdict;
mod window;

pub use builder::ProducerBuilder;
pub use guarantees::{Guarantee, Guarantees};
pub use handle::Producer;
pub use health::ProducerHealth;
pub use interceptor::{Interceptor, SendContext, SendState};
pub use metrics::ProducerMetrics;
pub use owned_record::OwnedRecord;
pub use partitioner::{PartitionContext, Partitioner};
pub use receipt::{Receipt, Stored};
pub use record::Record;
pub use transaction::{FromMember, GroupOffsets, taken_over};
pub use transactional::{
    Transaction, TransactionalProducer, producer_drain_time, producer_of, require_member_fencing,
};
pub use typed::{TypedProducer, TypedRecord, TypedTopic};

/// A partition of a topic that this producer has been given a record for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionKey {
    /// Topics are numbered in the order in which they were first used.
    topic: usize,
    partition: i32,
}
