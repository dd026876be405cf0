//! Copying a topic to another cluster, exactly once.
//!
//! No transaction spans two clusters. So the source is only read, without a group, and the `place`
//! that has been reached there is committed on the target, in the transaction of the copies. The
//! `store` holds it and keeps two mirrors apart, and `resume` checks that it still means something.

mod builder;
mod endpoint;
mod input;
mod ledger;
mod place;
mod resume;
mod retention;
mod store;
mod transaction;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use steady_kafka_client::{Client, Result, TopicPartition, TransactionalProducer};
use tokio::time::{Instant, sleep};

pub use self::builder::MirrorBuilder;
use self::ledger::Ledger;
pub use self::retention::RetentionCheck;
pub use self::transaction::MirrorTransaction;
use crate::control::Control;

/// Copies a topic to a topic of another cluster, each record exactly once.
///
/// The source may be of any version, and nothing is written there. One mirror runs at a time for a
/// group and a target topic: a later one takes over, and stops the earlier.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::Mirror;
/// # async fn example(old: Client, new: Client) -> Result<()> {
/// let mut mirror = Mirror::builder((&old, "orders"), (&new, "orders"), "moving").open("moving-1").await?;
/// while let Some(mut transaction) = mirror.begin().await? {
///     while let Some(order) = transaction.next_message() {
///         let copy = order.to_record("orders").partition(order.partition());
///         transaction.enqueue(copy.original_timestamp_millis(order.timestamp_millis())).await?;
///     }
///     transaction.commit().await?;
/// }
/// mirror.close(std::time::Duration::from_secs(25)).await
/// # }
/// ```
pub struct Mirror {
    ledger: Ledger,
    producer: TransactionalProducer,
}

impl Mirror {
    /// Prepares to copy `source` to `target`, each a client and a topic that exists. The place is
    /// kept on the target, in groups whose names start with `group` and `.steady-copy.`.
    pub fn builder(
        source: (&Client, &str),
        target: (&Client, &str),
        group: impl AsRef<str>,
    ) -> MirrorBuilder {
        MirrorBuilder::new(source, target, group.as_ref())
    }

    /// A handle for the health and lag of the source's reader, pausing, and shutting down.
    /// A seek through it would double or skip records. The lag leaves out the records that have
    /// been read and not yet committed, which are a few megabytes at most.
    pub fn control(&self) -> Control {
        self.ledger.input.control()
    }

    /// The next offset to copy in each partition of the source.
    pub fn offsets(&self) -> BTreeMap<TopicPartition, i64> {
        let place = &self.ledger.place;
        let partitions = (0..).map(|index| TopicPartition::new(&place.identity.source, index));
        (partitions.zip(place.partitions.iter().map(|it| it.next))).collect()
    }

    /// Waits for records and begins a transaction, or returns `None` once the mirror has been shut
    /// down or has reached its end. While it waits, it keeps the place from expiring.
    ///
    /// # Errors
    ///
    /// Those of [`Reader::recv`](crate::Reader::recv) and [`MirrorTransaction::commit`], or
    /// [`ErrorKind::Config`](steady_kafka_client::ErrorKind::Config) for a record that the target
    /// would delete or restamp. The records before it have been copied, and none is skipped.
    ///
    /// # Cancellation
    ///
    /// Nothing is lost.
    pub async fn begin(&mut self) -> Result<Option<MirrorTransaction<'_>>> {
        self.join_commit().await?;
        let available = loop {
            let ledger = &mut self.ledger;
            let wait = ledger.retry.remaining(Instant::now());
            if !wait.is_zero() {
                sleep(wait).await;
            }
            if ledger.input.is_shut_down() {
                return Ok(None);
            } else if ledger.input.is_exhausted() {
                return self.renew().await.map(|()| None);
            } else if Instant::now() >= ledger.renew_at {
                self.renew().await?;
            } else if let count @ 1.. = ledger
                .input
                .wait(&mut ledger.place, ledger.renew_at)
                .await?
            {
                break count;
            }
        };
        let output = self.producer.begin().await?;
        Ok(Some(MirrorTransaction::new(
            &mut self.ledger,
            output,
            available,
        )))
    }

    /// No record may be sent before it is known where the place is.
    async fn join_commit(&mut self) -> Result<()> {
        if self.ledger.committing.is_some() {
            self.ledger.conclude(self.producer.outcome().await)?;
        }
        Ok(())
    }

    /// Stores the whole place again, in a transaction without records.
    async fn renew(&mut self) -> Result<()> {
        let ledger = &mut self.ledger;
        ledger.store.follow_end().await;
        ledger.input.pass_markers(&mut ledger.place);
        let output = self.producer.begin().await?;
        let transaction = MirrorTransaction::new(ledger, output, 0);
        transaction.commit().await.map(drop)
    }

    /// Waits, for at most `deadline`, until a commit or abort that is under way has ended.
    ///
    /// # Errors
    ///
    /// Those of [`TransactionalProducer::close`].
    ///
    /// # Cancellation
    ///
    /// Closing goes on in the background.
    pub async fn close(self, deadline: Duration) -> Result<()> {
        drop(self.ledger);
        self.producer.close(deadline).await
    }
}

impl fmt::Debug for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mirror").field(&self.producer).finish()
    }
}
