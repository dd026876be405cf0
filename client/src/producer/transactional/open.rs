//! An open transaction. It commits only if it is told to.

use std::fmt;

use tokio::time::Instant;

use super::TransactionalProducer;
use crate::error::{Error, Result};
use crate::producer::transaction::{GroupOffsets, TxnMachine};
use crate::{Receipt, Record, Stored};

/// Records and offsets that take effect together. Dropping it aborts it.
///
/// Any record that fails aborts it too, whether or not its receipt is read, and so does the
/// [transaction timeout](crate::ProducerBuilder::transaction_timeout).
///
/// ```no_run
/// # use steady_kafka_client::{Outcome, Record, Result, TransactionalProducer};
/// # async fn example(mut producer: TransactionalProducer) -> Result<()> {
/// let transaction = producer.begin().await?;
/// transaction.enqueue(Record::to("debits").value("5")).await?;
/// transaction.enqueue(Record::to("credits").value("5")).await?;
/// match transaction.commit().await {
///     Ok(()) => println!("committed"),
///     Err(error) if error.outcome() == Outcome::NotStored => println!("aborted: {error}"),
///     Err(error) => println!("the outcome is not known yet: {error}"),
/// }
/// # Ok(()) }
/// ```
#[must_use = "a transaction that is not committed is aborted"]
pub struct Transaction<'a> {
    owner: &'a TransactionalProducer,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(owner: &'a TransactionalProducer) -> Self {
        Self { owner }
    }

    /// Adds a record, as [`Producer::enqueue`](crate::Producer::enqueue) does. Its receipt tells
    /// where it is stored; readers of committed records see it only after the commit.
    ///
    /// # Errors
    ///
    /// Those of `Producer::enqueue`, or why the transaction is aborted. Either way it is aborted.
    ///
    /// # Cancellation
    ///
    /// Nothing was queued.
    pub async fn enqueue(&self, record: Record<'_>) -> Result<Receipt> {
        self.admit(&record)?;
        let queued = self.owner.producer.enqueue(record).await;
        queued.inspect_err(|error| self.fail(error))
    }

    /// Adds a record, and waits until it is stored.
    ///
    /// # Errors
    ///
    /// Those of [`Producer::send`](crate::Producer::send), or why the transaction is aborted.
    /// Either way it is aborted.
    ///
    /// # Cancellation
    ///
    /// The record may still be part of the transaction.
    pub async fn send(&self, record: Record<'_>) -> Result<Stored> {
        self.admit(&record)?;
        let stored = self.owner.producer.send(record).await;
        stored.inspect_err(|error| self.fail(error))
    }

    /// Commits these offsets with the records. A later one for the same partition replaces an earlier.
    ///
    /// The commit aborts instead if the member that they name has been replaced, or if they name
    /// none and the group has members. See [`GroupOffsets`].
    pub fn add_offsets(&self, offsets: GroupOffsets) {
        self.with(|machine| machine.add_offsets(offsets));
    }

    /// Whether it can still be committed, as far as is known. Does no I/O.
    ///
    /// # Errors
    ///
    /// Why it is aborted.
    pub fn check(&self) -> Result<()> {
        self.with(|machine| {
            machine
                .abort_cause()
                .map_or(Ok(()), |(why, _)| Err(why.clone()))
        })
    }

    /// Waits until it is aborted by a failed record or its timeout, and says why.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn aborted(&self) -> Error {
        let abort_cause =
            |machine: &mut TxnMachine| machine.abort_cause().map(|(why, _)| why.clone());
        self.owner.shared.wait_for(abort_cause).await
    }

    /// Waits for every record to be stored, and commits.
    ///
    /// # Errors
    ///
    /// [`Error::outcome`] says what became of the transaction:
    ///
    /// - `NotStored`: it is aborted, and no reader of committed records will see any of it.
    /// - `Unknown`: the coordinator has not answered within the transaction timeout and a request
    ///   timeout. The commit goes on, and [`TransactionalProducer::outcome`] waits for it again.
    ///
    /// Unless the error is fatal, the producer can begin another.
    ///
    /// # Cancellation
    ///
    /// The commit begins with this call, and goes on without its future.
    pub fn commit(self) -> impl Future<Output = Result<()>> + Send + use<'a> {
        self.with(TxnMachine::commit);
        self.owner.outcome()
    }

    /// Aborts, and waits until the coordinator has confirmed that, which frees waiting readers.
    ///
    /// # Errors
    ///
    /// If that takes too long or the producer has stopped. The transaction never commits either way.
    ///
    /// # Cancellation
    ///
    /// The abort begins with this call, and goes on without its future.
    pub fn abort(self) -> impl Future<Output = Result<()>> + Send + use<'a> {
        self.with(|machine| machine.abort_if_open("that was asked for", Instant::now()));
        self.owner.idle()
    }

    fn admit(&self, record: &Record<'_>) -> Result<()> {
        (self.check()).inspect_err(|error| self.owner.producer.refuse(record, error))
    }

    pub(in crate::producer) fn fail(&self, error: &Error) {
        self.with(|machine| machine.abort(error.clone(), Instant::now()));
    }

    fn with<T>(&self, change: impl FnOnce(&mut TxnMachine) -> T) -> T {
        self.owner.shared.with(change)
    }
}

/// The producer that a transaction borrows, which a pipe watches while the transaction commits.
pub fn producer_of<'a>(transaction: &Transaction<'a>) -> &'a TransactionalProducer {
    transaction.owner
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.with(|machine| machine.abort_if_open("it was dropped", Instant::now()));
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(self.owner).finish()
    }
}
