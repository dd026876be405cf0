//! Exactly-once processing from Kafka to Kafka.
//!
//! The pipe owns the consumer and the producer, so nothing else can move the input or commit its
//! offsets. The `input` is always either where the open `transaction` has read to, or where the
//! last committed one had.

mod event;
mod input;
mod offsets;
mod renewal;
mod transaction;

use std::fmt;
use std::time::Duration;

pub use event::PipeEvent;
pub(crate) use input::heals;
use input::{Input, Work};
use steady_kafka_client::codec::Codec;
use steady_kafka_client::internal::{FAR, require_member_fencing};
use steady_kafka_client::{Error, ErrorKind, Producer, Result, TransactionalProducer, TypedTopic};
use tokio::time::{Instant, timeout_at};
pub use transaction::{Ended, PipeTransaction};

use crate::consumer::ConsumerBuilder;
use crate::control::Control;

const DEFAULT_INTERVAL: Duration = Duration::from_millis(100);

/// Reads records as a member of a group and writes records, each input taking effect exactly once.
///
/// Offsets commit in the same transaction as the output. Whatever ends a transaction otherwise
/// (an error, a `?`, a panic, a rebalance, a crash) has its input read again.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Record, Result};
/// # use steady_kafka_consumer_group::{Consumer, Pipe, Start};
/// # async fn example(kafka: Client) -> Result<()> {
/// let input = Consumer::builder(&kafka, "shouting", Start::Earliest).topic("words");
/// let mut pipe = Pipe::new(input, "shouting-1").await?;
/// while let Some(mut transaction) = pipe.begin().await? {
///     while let Some(word) = transaction.next().await? {
///         let loud = word.value().unwrap_or_default().to_ascii_uppercase();
///         transaction.enqueue(Record::to("shouts").value(&loud)).await?;
///     }
///     transaction.commit().await?;
/// }
/// pipe.close(std::time::Duration::from_secs(25)).await
/// # }
/// ```
pub struct Pipe {
    input: Input,
    producer: TransactionalProducer,
    interval: Duration,
    /// Leaves most of either limit to the last record and the commit.
    longest_interval: Duration,
}

impl Pipe {
    /// Fences any earlier pipe with this id, waits for its last transaction to end, and then joins
    /// the group. That order is why it takes the consumer's builder: offsets read sooner may be stale.
    ///
    /// # Errors
    ///
    /// Those of [`ProducerBuilder::transactional`](steady_kafka_client::ProducerBuilder::transactional)
    /// and [`ConsumerBuilder::join`]. [`ErrorKind::Config`] for external offsets or uncommitted reads.
    /// [`ErrorKind::Unsupported`] on brokers before 2.5, unless `allow.unfenced.offsets` is set.
    ///
    /// # Cancellation
    ///
    /// The earlier pipe may have been fenced. The group has not been joined.
    pub async fn new(consumer: ConsumerBuilder, transactional_id: impl AsRef<str>) -> Result<Self> {
        let consumer = consumer.piped()?;
        let producer = Producer::builder(&consumer.client()).transactional(transactional_id);
        Self::with_producer(consumer, producer.await?).await
    }

    /// As [`new`](Self::new), with a producer that has settings of its own. It must be of the same
    /// cluster as the consumer.
    ///
    /// # Errors
    ///
    /// As for `new`, and [`ErrorKind::WrongCluster`].
    ///
    /// # Cancellation
    ///
    /// The group has not been joined.
    pub async fn with_producer(
        consumer: ConsumerBuilder,
        producer: TransactionalProducer,
    ) -> Result<Self> {
        let consumer = consumer.piped()?;
        if consumer.client().cluster_id() != producer.cluster_id() {
            let message = "a pipe must read and write in one cluster, as no transaction spans two";
            return Err(Error::new(ErrorKind::WrongCluster, message));
        }
        require_member_fencing(&producer)?;
        let timeout = producer.transaction_timeout();
        let longest_interval = timeout.min(consumer.settings().max_poll_interval) / 4;
        Ok(Self {
            input: Input::new(consumer.join().await?, timeout),
            producer,
            interval: DEFAULT_INTERVAL.min(longest_interval),
            longest_interval,
        })
    }

    /// For how long a transaction takes records. Its output is hidden that long. The default is
    /// 100 ms, and the most is a quarter of the transaction timeout or of the maximum poll interval.
    /// A transaction ends sooner if its output would take longer than that quarter to be acknowledged.
    #[must_use]
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval.min(self.longest_interval);
        self
    }

    /// Checks that the codecs can write to `topic`, for [`PipeTransaction::enqueue_typed`].
    ///
    /// # Errors
    ///
    /// Those of [`Producer::typed`].
    ///
    /// # Cancellation
    ///
    /// A codec that was told to register its schema may have done so.
    pub fn typed<K: Codec, V: Codec>(
        &self,
        topic: &str,
        key: K,
        value: V,
    ) -> impl Future<Output = Result<TypedTopic<K, V>>> + Send {
        self.producer.typed(topic, key, value)
    }

    /// A handle for health, pausing, seeking and shutting down. It cannot commit.
    pub fn control(&self) -> Control {
        self.input.control()
    }

    /// Waits for a record and begins a transaction, or returns `None` once the pipe has been shut
    /// down or has reached its end. No transaction is open while it waits.
    ///
    /// # Errors
    ///
    /// Those of [`Consumer::recv`](crate::Consumer::recv), [`ErrorKind::Fenced`] once another pipe
    /// has this id, or the last commit's if that was cancelled or its outcome is still unknown.
    /// Unless the error is fatal, calling again goes on.
    ///
    /// # Cancellation
    ///
    /// Nothing is lost.
    pub async fn begin(&mut self) -> Result<Option<PipeTransaction<'_>>> {
        Ok(match self.advance(false).await? {
            Some(PipeEvent::Transaction(transaction)) => Some(transaction),
            _ => None,
        })
    }

    /// As [`begin`](Self::begin), and also reports the changes of partitions between transactions.
    /// A change ends the transaction that is open. A revocation waits until its event is dropped,
    /// and a shutdown has a last one.
    ///
    /// # Errors
    ///
    /// As for `begin`.
    ///
    /// # Cancellation
    ///
    /// Nothing is lost.
    pub async fn next_event(&mut self) -> Result<Option<PipeEvent<'_>>> {
        self.advance(true).await
    }

    async fn advance(&mut self, wants_events: bool) -> Result<Option<PipeEvent<'_>>> {
        self.join_commit().await?;
        let first = loop {
            match self.input.wait(self.interval, wants_events).await? {
                Work::Record(first) => break first,
                Work::Change(change) => return Ok(Some(change.into())),
                Work::Positions => self.commit_positions().await?,
                Work::End => return self.commit_positions().await.map(|()| None),
            }
        };
        let output = self.producer.begin().await?;
        self.input.open(first, self.interval, self.longest_interval);
        let transaction = PipeTransaction::new(&mut self.input, output);
        Ok(Some(PipeEvent::Transaction(transaction)))
    }

    /// The input may not be read on before it is known where it stands.
    async fn join_commit(&mut self) -> Result<()> {
        if self.input.is_committing() {
            let outcome = self.producer.outcome();
            let outcome = self.input.watch_commit(&self.producer, outcome).await;
            self.input.conclude(outcome)?;
        }
        Ok(())
    }

    /// Commits positions that have moved without a record, in a transaction like any other, so
    /// that they can neither pass one that is aborted nor be overtaken by one that is late.
    async fn commit_positions(&mut self) -> Result<()> {
        if self.input.has_idle_progress() {
            let output = self.producer.begin().await?;
            PipeTransaction::new(&mut self.input, output)
                .commit()
                .await?;
        }
        Ok(())
    }

    /// Waits for a commit that is under way and leaves the group, all within `deadline`.
    ///
    /// # Errors
    ///
    /// If that commit fails or its outcome stays unknown, or the pipe had failed before.
    ///
    /// # Cancellation
    ///
    /// Closing goes on in the background.
    pub async fn close(mut self, deadline: Duration) -> Result<()> {
        let (control, end) = (self.control(), Instant::now() + deadline.min(FAR));
        control.shutdown(deadline);
        let last = async {
            self.join_commit().await?;
            self.input.renew_offsets();
            self.commit_positions().await
        };
        // The producer says below what is left undone.
        let committed = timeout_at(end, last).await.unwrap_or(Ok(()));
        drop(self.input);
        let left = end.saturating_duration_since(Instant::now());
        let closed = self.producer.close(left).await;
        committed.and(closed).and(control.ended().await)
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipe").field(&self.producer).finish()
    }
}
