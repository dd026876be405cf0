//! The producer that writes in transactions.
//!
//! A [`TransactionalProducer`] is an ordinary producer whose driver asks the transaction machine
//! before it writes to a partition. The machine decides every request to the coordinators, the
//! `client` puts it on the wire, and the `driver` is the task around the two.

mod client;
mod driver;
mod handle;
mod open;

pub use handle::{TransactionalProducer, producer_drain_time, require_member_fencing};
pub use open::{Transaction, producer_of};
