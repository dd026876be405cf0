//! Handling records side by side without breaking their order, with retries and a dead letter.
//!
//! The `scheduler` decides what runs when. The `driver` feeds it from the consumer, and starts a
//! task for each `attempt`, which ends in `dead_letter` if it was the last.

mod attempt;
mod dead_letter;
mod driver;
mod handler_error;
mod retry;
mod scheduler;
mod source;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use handler_error::HandlerError;
pub use retry::Retry;
use steady_kafka_client::internal::{self, Annotate};
use steady_kafka_client::{Error, ErrorKind, Producer, ProducerBuilder, Result};

use self::attempt::Work;
use self::dead_letter::DeadLetter;
use self::driver::Driver;
use self::source::Source;
use crate::{Consumer, Control, Message, Reader};

/// Which records a [`Runner`] handles one after the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Those of one partition.
    #[default]
    Partition,
    /// Those of one partition that have the same key. The null key is a key like any other.
    Key,
    /// None: any two records may be handled at the same time.
    None,
}

/// Calls a handler for each record, many at a time, and acknowledges those that succeed.
///
/// A record that fails is tried again, and holds up only the records that are ordered after it.
/// None is ever skipped. At a rebalance or a shutdown the runner finishes every record below the
/// highest one begun and gives back the rest, so the next owner repeats nothing.
///
/// ```no_run
/// # use std::time::Duration;
/// # use steady_kafka_client::Result;
/// # use steady_kafka_consumer_group::{Consumer, HandlerError, Order, Retry, Runner};
/// # async fn charge(order: &str) -> std::io::Result<()> { Ok(()) }
/// # async fn example(consumer: Consumer) -> Result<()> {
/// Runner::new(consumer)
///     .order(Order::Key)
///     .concurrency(64)
///     .retry(Retry::exponential(Duration::from_millis(100), Duration::from_secs(30)))
///     .dead_letter("orders.dead")
///     .run(|message| async move {
///         let value = message.value().unwrap_or_default();
///         let order = str::from_utf8(value).map_err(HandlerError::permanent)?;
///         charge(order).await?;
///         Ok(())
///     })
///     .await
/// # }
/// ```
#[must_use]
pub struct Runner {
    source: Source,
    plan: Plan,
    timeout: Option<Duration>,
    dead_letter: Option<String>,
    producer: Option<ProducerBuilder>,
}

/// The settings that decide what runs when.
#[derive(Clone, Copy, Debug)]
struct Plan {
    order: Order,
    concurrency: usize,
    retry: Retry,
    stop_after: u64,
}

impl Runner {
    /// Prepares to handle the records of a group's member.
    pub fn new(consumer: Consumer) -> Self {
        Self::on(Source::Member(consumer))
    }

    /// Prepares to handle the records of a reader, so that nothing is committed.
    pub fn from_reader(reader: Reader) -> Self {
        Self::on(Source::Reader(reader))
    }

    fn on(source: Source) -> Self {
        Self {
            source,
            plan: Plan {
                order: Order::default(),
                concurrency: 16,
                retry: Retry::default(),
                stop_after: u64::MAX,
            },
            timeout: None,
            dead_letter: None,
            producer: None,
        }
    }

    /// A handle for health, pausing, seeking and shutting down.
    pub fn control(&self) -> Control {
        self.source.control()
    }

    /// Which records wait for each other. By default, those of one partition.
    pub fn order(mut self, order: Order) -> Self {
        self.plan.order = order;
        self
    }

    /// The most handlers that run at a time. The default is 16.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.plan.concurrency = handlers;
        self
    }

    /// How long one attempt may take. Past it the handler is dropped, and the attempt has failed.
    /// By default there is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// When a record that has failed is tried again. By default for ever, after 100 ms to 30 s.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.plan.retry = retry;
        self
    }

    /// The topic for records that fail permanently or on their last attempt. Without one, such a
    /// record stops the runner.
    ///
    /// Key, value and headers are kept, and headers named `dead-letter.*` are appended, which
    /// needs Kafka 0.11. The record is acknowledged once its copy is stored.
    pub fn dead_letter(mut self, topic: impl Into<String>) -> Self {
        self.dead_letter = Some(topic.into());
        self
    }

    /// The settings, and the client, that dead letters are sent with. By default the consumer's,
    /// but always with `acks=all`.
    pub fn dead_letter_producer(mut self, producer: ProducerBuilder) -> Self {
        self.producer = Some(producer);
        self
    }

    /// Shuts down once this many records are finished, dead letters included. No more are begun.
    pub fn stop_after(mut self, records: u64) -> Self {
        self.plan.stop_after = records;
        self
    }

    /// Runs until a [shutdown](Control::shutdown) or the consumer's end, and closes the consumer.
    ///
    /// Each attempt is a task of its own, and a panic in it is a failure. Handlers that have not
    /// finished in time for a shutdown's deadline are dropped, and their records come again.
    ///
    /// # Errors
    ///
    /// It first finishes and commits what it can, as for a shutdown.
    ///
    /// - A bad setting, or a dead-letter topic that is missing or cannot hold headers.
    /// - [`ErrorKind::Handler`]: a record has failed for good, and there is no dead-letter topic.
    /// - The producer's error, if a dead letter was not stored.
    /// - Those of [`Consumer::recv`] and [`Consumer::close`]. Slow or failing handlers are never
    ///   a stall: they show in [health](Control::health).
    ///
    /// # Cancellation
    ///
    /// The handlers are dropped. What was finished is committed in the background.
    pub async fn run<H, F>(mut self, handler: H) -> Result<()>
    where
        H: Fn(Message) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let control = self.control();
        let result = match self.prepare(&control).await {
            Ok(dead_letter) => {
                let work = Work {
                    handler,
                    timeout: self.timeout,
                    retry: self.plan.retry,
                    dead_letter,
                };
                Driver::new(self.source, self.plan, Arc::new(work))
                    .run_apart()
                    .await
            }
            Err(error) => Err(error),
        };
        control.abandon();
        let closed = control.ended().await;
        result.map_err(Error::fatal).and(closed)
    }

    async fn prepare(&mut self, control: &Control) -> Result<Option<DeadLetter>> {
        self.plan.retry.validate()?;
        let mistake = |message| Err(Error::new(ErrorKind::Config, message));
        if self.plan.concurrency == 0 {
            return mistake("a runner's concurrency must be at least 1");
        }
        if self.timeout == Some(Duration::ZERO) {
            return mistake("a handler's timeout must be above zero. For no limit, leave it out");
        }
        let (topic, producer) = match (self.dead_letter.take(), self.producer.take()) {
            (None, None) => return Ok(None),
            (None, Some(_)) => return mistake("a dead-letter producer needs a dead-letter topic"),
            (Some(topic), Some(producer)) => (topic, producer),
            // The original is acknowledged once its copy is stored, so that copy must not be lost.
            (Some(topic), None) => {
                let producer = Producer::builder(&internal::client(&control.cluster));
                (topic, producer.unsafe_leader_only_acks(false))
            }
        };
        DeadLetter::open(topic, producer, self.source.group())
            .await
            .map(Some)
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("plan", &self.plan)
            .field("timeout", &self.timeout)
            .field("dead_letter", &self.dead_letter)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
