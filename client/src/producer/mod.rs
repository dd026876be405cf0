//! Sending records.
//!
//! A caller's [`Record`] is copied once, into an open batch of the `accumulator`, in memory that
//! `budget` lends. The `sender` moves batches to their `partition`, which keeps them in order and
//! decides what became of them, and gathers them into a `request` for the `line` to their leader.
//! The `driver` is the task around the sender. Each [`Receipt`] reads the result from its batch's
//! cell, and the `ledger` knows which cells are still open.

mod accumulator;
mod backlog;
mod batch;
mod budget;
mod builder;
mod clock;
mod drain;
mod driver;
mod encoders;
mod guarantees;
mod handle;
mod health;
mod identity;
pub(crate) mod key_sample;
mod ledger;
mod line;
mod linger;
mod lookup;
mod metrics;
mod partition;
mod partitioner;
mod receipt;
mod record;
mod request;
mod sender;
mod shared;
mod slot;
mod transaction;
mod verdict;

pub use builder::ProducerBuilder;
pub use guarantees::{Guarantee, Guarantees};
pub use handle::Producer;
pub use health::ProducerHealth;
pub use metrics::ProducerMetrics;
pub use partitioner::{PartitionContext, Partitioner};
pub use receipt::{Receipt, Stored};
pub use record::Record;
pub use transaction::{
    FromMember, GroupOffsets, Transaction, TransactionalProducer, producer_drain_time,
    require_member_fencing, transaction_drain_time,
};

/// A partition of a topic that this producer has been given a record for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// Topics are numbered in the order in which they were first used.
    topic: usize,
    partition: i32,
}
