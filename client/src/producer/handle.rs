//! The calls that a program makes.
//!
//! They only put records into the accumulator and wait, so cancelling one breaks nothing.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use tokio::time::Instant;

use super::accumulator::{Claim, Declined, Manner, Offer};
use super::guarantees::Dialect;
use super::receipt::Placed;
use super::shared::Shared;
use super::{
    Guarantees, ProducerBuilder, ProducerHealth, ProducerMetrics, Receipt, Record, Stored,
};
use crate::Client;
use crate::TopicPartition;
use crate::cluster::check_topic_name;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::task::{DEFAULT_SHUTDOWN, FAR, lock};

/// Sends records, each of which ends as stored, not stored or unknown.
///
/// Records for one partition are stored in the order in which the producer took them, once each,
/// on every replica that is in sync. Clones are cheap and share everything, so make one producer
/// and clone it.
///
/// [`close`](Self::close) it before the program ends. Dropping the last clone never blocks: what is
/// left is sent in the background for up to 25 s, if the runtime lasts, and failures are logged.
///
/// ```no_run
/// # use std::time::Duration;
/// # use steady_kafka_client::{Client, Producer, Record};
/// # async fn run(kafka: Client) -> steady_kafka_client::Result<()> {
/// let producer = Producer::builder(&kafka).build()?;
/// let stored = producer.send(Record::to("orders").key("o-17").value("paid")).await?;
/// println!("in partition {}", stored.partition());
///
/// for line in ["one", "two", "three"] {
///     producer.enqueue(Record::to("log").value(line)).await?;
/// }
/// producer.close(Duration::from_secs(25)).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Producer {
    pub(super) shared: Arc<Shared>,
    _owner: Arc<Owner>,
}

/// Closes the producer when the last handle is gone.
struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close_by(Instant::now() + DEFAULT_SHUTDOWN, closed());
    }
}

/// A place in the line for memory.
struct Waiter<'a>(&'a Shared);

impl<'a> Waiter<'a> {
    fn join(shared: &'a Shared) -> Self {
        lock(&shared.accumulator).waiting_for_room += 1;
        Self(shared)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        lock(&self.0.accumulator).waiting_for_room -= 1;
    }
}

impl Producer {
    /// Starts from the client's settings.
    pub fn builder(client: &Client) -> ProducerBuilder {
        ProducerBuilder::new(client)
    }

    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            _owner: Arc::new(Owner(shared.clone())),
            shared,
        }
    }

    /// Sends a record and waits until it is stored.
    ///
    /// One call at a time costs a round trip each. For throughput, call it from many tasks, or use
    /// [`enqueue`](Self::enqueue).
    ///
    /// # Errors
    ///
    /// Those of `enqueue`, a broker's refusal, or [`ErrorKind::Timeout`] once the partition has
    /// stored nothing for the delivery timeout. [`Error::outcome`] says whether the record may
    /// have been stored all the same.
    ///
    /// # Cancellation
    ///
    /// The record may still be sent. If it then fails, the next flush says so.
    pub async fn send(&self, record: Record<'_>) -> Result<Stored> {
        let placed = match self.offer(&record, Manner::Send, Claim::Newcomer) {
            Ok(placed) => placed,
            Err(declined) => self.persist(&record, Manner::Send, declined).await?,
        };
        Receipt::new(placed).await
    }

    /// Copies a record into its partition's batch, and returns the promise of its result.
    ///
    /// It waits for room in the memory budget, and for the metadata and the
    /// [sample of keys](ProducerBuilder::partitioning) of a topic that is new to it.
    /// Now and then it lets other tasks run, for up to 50 ms if it is megabytes ahead of the brokers.
    ///
    /// # Errors
    ///
    /// The record was not taken: its topic or partition does not exist, it is larger than the
    /// budget, its partition is [stopped](ProducerBuilder::gapless), its key would
    /// [move](ProducerBuilder::partitioning), or the producer is closed.
    ///
    /// # Cancellation
    ///
    /// Nothing was queued.
    #[inline]
    #[expect(
        clippy::manual_async_fn,
        reason = "that would copy the record once more"
    )]
    pub fn enqueue(&self, record: Record<'_>) -> impl Future<Output = Result<Receipt>> + Send {
        async move {
            let placed = match self.offer(&record, Manner::Enqueue, Claim::Newcomer) {
                Ok(placed) => placed,
                Err(declined) => self.persist(&record, Manner::Enqueue, declined).await?,
            };
            Ok(Receipt::new(placed))
        }
    }

    /// As [`enqueue`](Self::enqueue), from any thread and without waiting.
    ///
    /// If the topic turns out not to exist, or to have another partitioner, the receipt says so.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Full`] if the memory budget has no room, and those of `enqueue`.
    pub fn try_enqueue(&self, record: Record<'_>) -> Result<Receipt> {
        self.offer(&record, Manner::Try, Claim::Newcomer)
            .map(Receipt::new)
            .map_err(Declined::into_error)
    }

    fn offer(&self, record: &Record<'_>, manner: Manner, claim: Claim) -> Result<Placed, Declined> {
        if let Some(millis @ ..0) = record.timestamp
            && !record.is_original_timestamp
        {
            let message =
                format!("the timestamp {millis} is before 1970, which Kafka does not support");
            return Err(Declined::Failed(Error::new(ErrorKind::Config, message)));
        }
        let offer = Offer {
            claim,
            ..self.shared.offer(record, manner)
        };
        lock(&self.shared.accumulator).offer(&offer, &self.shared)
    }

    /// Boxed, so that the callers' futures are small and their usual path is short.
    #[cold]
    fn persist<'a>(
        &'a self,
        record: &'a Record<'_>,
        manner: Manner,
        declined: Declined,
    ) -> BoxFuture<'a, Result<Placed>> {
        Box::pin(self.offer_again(record, manner, declined))
    }

    /// Offers a record again whenever what it lacked may have come.
    async fn offer_again(
        &self,
        record: &Record<'_>,
        manner: Manner,
        declined: Declined,
    ) -> Result<Placed> {
        let shared = &*self.shared;
        match declined {
            Declined::Failed(error) => {
                // A caller that goes on after errors must not starve the task that could end them.
                tokio::task::coop::consume_budget().await;
                return Err(error);
            }
            Declined::Yield => shared.backlog.give_way().await,
            Declined::NoRoom | Declined::NoMetadata => {}
        }
        let manner = match manner {
            Manner::Enqueue => Manner::EnqueueAgain,
            other => other,
        };
        let mut place = None;
        loop {
            let (changed, freed) = (shared.changed.notified(), shared.budget.freed.notified());
            let claim = if place.is_some() {
                Claim::FirstInLine
            } else {
                Claim::Newcomer
            };
            match self.offer(record, manner, claim) {
                Ok(placed) => return Ok(placed),
                Err(Declined::Failed(error)) => return Err(error),
                Err(Declined::Yield) => {}
                Err(Declined::NoMetadata) => {
                    place = None;
                    changed.await;
                }
                Err(Declined::NoRoom) if place.is_some() => freed.await,
                Err(Declined::NoRoom) => {
                    place = Some((Waiter::join(shared), shared.turnstile.lock().await))
                }
            }
        }
    }

    /// Sends at once what has been enqueued so far, and waits until all of it is settled.
    ///
    /// # Errors
    ///
    /// If records have failed since the last flush, and their receipts have not been read. The
    /// error counts them and gives the first one's reason. Its outcome is unknown if that of any is.
    ///
    /// # Cancellation
    ///
    /// Sending goes on, and the next flush reports what this one would have.
    pub async fn flush(&self) -> Result<()> {
        let shared = &*self.shared;
        let parked = lock(&shared.accumulator).parked();
        for cell in parked {
            cell.settled().await;
        }
        let unsettled = shared.ledger.unsettled();
        lock(&shared.accumulator).hurry(shared);
        for cell in unsettled {
            cell.settled().await;
        }
        self.report()
    }

    /// Takes no more records from any clone, and sends what it has for at most `deadline`.
    ///
    /// What is left then fails, as unknown if it was on its way. Calling this again can only bring
    /// the deadline forward.
    ///
    /// # Errors
    ///
    /// As [`flush`](Self::flush).
    ///
    /// # Cancellation
    ///
    /// Closing goes on, and the next call reports how it ended.
    pub async fn close(&self, deadline: Duration) -> Result<()> {
        self.shared
            .close_by(Instant::now() + deadline.min(FAR), closed());
        loop {
            let changed = self.shared.changed.notified();
            if self.shared.ended.get().is_some() {
                return self.report();
            }
            changed.await;
        }
    }

    fn report(&self) -> Result<()> {
        self.shared.ledger.report()?;
        self.shared
            .ended
            .get()
            .cloned()
            .flatten()
            .map_or(Ok(()), Err)
    }

    /// Lets a partition that [`gapless`](ProducerBuilder::gapless) has stopped take records again,
    /// and returns whether it was stopped. The records that failed are not sent again.
    pub fn resume(&self, partition: &TopicPartition) -> bool {
        lock(&self.shared.accumulator)
            .resume(partition.topic(), partition.partition())
            .is_some()
    }

    /// What holds for records sent to `topic`, going by the brokers that lead it now.
    ///
    /// A topic that is kept in an old format, and a principal that may not write idempotently,
    /// show here once a record has been sent. To be sure before that,
    /// [require](ProducerBuilder::require) the guarantee.
    ///
    /// # Errors
    ///
    /// If the topic does not exist, or one of its leaders is missing or cannot be reached.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn guarantees(&self, topic: &str) -> Result<Guarantees> {
        check_topic_name(topic)?;
        let shared = &*self.shared;
        let _interest = shared.cluster.track(topic.into());
        let partitions = shared.cluster.wait_for_topic(topic).await?.partitions.len();
        let (view, mut seen, mut dials) = (shared.cluster.view(), BTreeSet::new(), Vec::new());
        for index in 0..partitions as i32 {
            let (leader, _) = view.leader(topic, index)?;
            dials.extend(seen.insert(leader.id).then(|| shared.pool.connect(leader)));
        }
        let connections = try_join_all(dials).await?;
        let status = lock(&shared.status);
        let idempotence = !status.lacks_identity;
        let mut all = Guarantees {
            idempotence,
            headers: true,
            timestamps: true,
            zstd: true,
        };
        for connection in &connections {
            all = all.and(Dialect::of(connection)?.guarantees);
        }
        Ok(if status.old_format.contains(topic) {
            all.in_old_format()
        } else {
            all
        })
    }

    /// What has kept records from moving for more than a few seconds. Does no I/O.
    pub fn health(&self) -> ProducerHealth {
        let problems = lock(&self.shared.status).board.problems(Instant::now());
        let links = self.shared.cluster.links();
        ProducerHealth { problems, links }
    }

    /// The counters as they stand. Does no I/O.
    pub fn metrics(&self) -> ProducerMetrics {
        ProducerMetrics::of(&self.shared)
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer has been closed").fatal()
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("settings", &self.shared.settings)
            .finish_non_exhaustive()
    }
}
