//! One transaction of a pipe in the caller's hands.

use std::fmt;

use steady_kafka_client::codec::Codec;
use steady_kafka_client::internal::{producer_drain_time, producer_of};
use steady_kafka_client::{Error, Record, Result, Transaction, TypedRecord};

use super::input::{Input, heals};
use crate::message::Message;

/// Some input records and the output for them, which take effect together or not at all.
///
/// Dropping it aborts it, and has its input read again.
///
/// ```no_run
/// # use steady_kafka_client::Result;
/// # use steady_kafka_consumer_group::{Ended, PipeTransaction};
/// async fn forward(mut transaction: PipeTransaction<'_>) -> Result<()> {
///     while let Some(order) = transaction.next().await? {
///         transaction.enqueue(order.to_record("invoices")).await?;
///     }
///     if transaction.commit().await? == Ended::Rewound {
///         println!("aborted, so these orders will be read again");
///     }
///     Ok(())
/// }
/// ```
#[must_use = "a transaction that is not committed is aborted"]
pub struct PipeTransaction<'a> {
    input: Rewinding<'a>,
    output: Transaction<'a>,
}

/// How a [`PipeTransaction`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// Its output is visible, and its input will not be read again.
    Committed,
    /// A retriable error or a rebalance aborted it. Its input will be read again,
    /// here or by another member.
    Rewound,
}

struct Rewinding<'a>(&'a mut Input);

impl Drop for Rewinding<'_> {
    fn drop(&mut self) {
        self.0.rewind();
    }
}

impl<'a> PipeTransaction<'a> {
    pub(super) fn new(input: &'a mut Input, output: Transaction<'a>) -> Self {
        let input = Rewinding(input);
        Self { input, output }
    }

    /// The next input record, or `None` once it is time to commit: the pipe's interval is over, its
    /// output is falling behind, or partitions are being revoked. A record that has been returned counts as handled, with
    /// or without output, if the transaction commits.
    ///
    /// # Errors
    ///
    /// If an output record has been refused for good, or the producer has stopped.
    ///
    /// # Cancellation
    ///
    /// Nothing is lost.
    pub async fn next(&mut self) -> Result<Option<Message>> {
        match self.output.check() {
            Ok(()) => Ok(self
                .input
                .0
                .next(producer_drain_time(producer_of(&self.output)))
                .await),
            Err(error) => unless_it_heals(error).map(|()| None),
        }
    }

    /// Adds an output record, waiting only for room in the producer's memory.
    ///
    /// # Errors
    ///
    /// If this record or an earlier one is refused for good, or the producer has stopped. The
    /// transaction is then aborted. A retriable error shows only in the commit's answer.
    ///
    /// # Cancellation
    ///
    /// Nothing was queued, and the input record still counts as handled if the transaction commits.
    pub async fn enqueue(&self, record: Record<'_>) -> Result<()> {
        let queued = self.output.enqueue(record).await;
        queued.map(drop).or_else(unless_it_heals)
    }

    /// Encodes an output record, and adds it as [`enqueue`](Self::enqueue) does.
    ///
    /// # Errors
    ///
    /// Those of `enqueue`, or if the record does not encode. The transaction is then aborted.
    /// A schema registry that stays unavailable shows only in the commit's answer.
    ///
    /// # Cancellation
    ///
    /// As for `enqueue`.
    pub async fn enqueue_typed<K: Codec, V: Codec>(
        &self,
        record: TypedRecord<'_, K, V>,
    ) -> Result<()> {
        let (producer, queued) = (producer_of(&self.output), self.output.enqueue_typed(record));
        let queued = self.input.0.watch_codec(producer, queued).await;
        queued.map(drop).or_else(unless_it_heals)
    }

    /// Commits the output, and the offsets of the records that [`next`](Self::next) has returned.
    ///
    /// # Errors
    ///
    /// If it was aborted for a reason that would recur; its input is then rewound. Or with the
    /// [outcome](Error::outcome) unknown, if the coordinator does not answer. The next
    /// [`begin`](crate::Pipe::begin) then waits to learn the outcome before it reads on.
    ///
    /// # Cancellation
    ///
    /// It either aborts, or goes on and is joined by the next `begin`.
    pub async fn commit(self) -> Result<Ended> {
        let Self { input, output } = self;
        let claim = tokio::select! {
            biased;
            error = output.aborted() => Err(error),
            claim = input.0.claim() => claim,
        };
        let outcome = match claim {
            Ok(offsets) => {
                output.add_offsets(offsets);
                let producer = producer_of(&output);
                input.0.watch_commit(producer, output.commit()).await
            }
            Err(error) => Err(error),
        };
        input.0.conclude(outcome)
    }

    /// Aborts, as dropping it does.
    pub fn abort(self) {}
}

fn unless_it_heals(error: Error) -> Result<()> {
    if heals(&error) { Ok(()) } else { Err(error) }
}

impl fmt::Debug for PipeTransaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PipeTransaction").finish_non_exhaustive()
    }
}
