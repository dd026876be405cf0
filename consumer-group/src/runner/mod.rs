//! Handling records side by side without breaking their order, with batches, state and retries.
//!
//! ```text
//! intake  ->  scheduler  ->  call  ->  acknowledgement
//!                 ^            |
//!                 +-- blame <--+-->  forward, to a retry topic or the dead-letter topic
//! ```
//!
//! The `scheduler`, the `pace` and `blame` decide what runs when, and do no I/O. The `dispatcher`
//! carries that out, and the `engine` feeds it. The `driver` starts `worker`s, which make the calls.

mod blame;
mod call;
mod context;
mod dispatcher;
mod driver;
mod engine;
mod forward;
mod handler_error;
mod intake;
mod interceptor;
mod pace;
mod plan;
mod rate;
mod retry;
mod retry_topics;
mod scheduler;
mod source;
mod start;
mod state;
mod streak;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use context::HandlerContext;
pub use handler_error::HandlerError;
pub use interceptor::{HandlerCall, HandlerInterceptor};
pub use plan::Order;
pub use retry::Retry;
#[cfg(feature = "testing")]
pub use retry_topics::read_retry;
pub use state::{Flush, FlushReason};
use steady_kafka_client::internal::FAR;
use steady_kafka_client::{ProducerBuilder, Result, TopicPartition};

use self::call::{Batched, Plain, WithContext};
use self::plan::{Batches, Destinations, Plan};
use self::rate::RateLimit;
use self::retry_topics::Tier;
use self::source::Source;
use self::state::{ResumeFrom, StateHooks, StateSource};
use crate::{Consumer, Control, Message, Position, Reader};

/// Calls a handler for each record, many at a time, and acknowledges those that succeed.
///
/// A record that fails is tried again, and holds up only the records that are ordered after it.
/// None is ever skipped. At a rebalance or a shutdown the runner finishes every record below the
/// highest one begun and gives back the rest, so the next owner repeats nothing.
///
/// [Batches](Self::batches), [state for each partition](Self::partition_state), whose type is `S`,
/// and [retry topics](Self::retry_topics) are options, and they combine.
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
pub struct Runner<S = ()> {
    settings: Settings,
    state: StateSource<S>,
    resume_from: Option<ResumeFrom<S>>,
}

/// All that does not depend on the type of the state.
struct Settings {
    source: Source,
    plan: Plan,
    destinations: Destinations,
    producer: Option<ProducerBuilder>,
    interceptors: Vec<Arc<dyn HandlerInterceptor>>,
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
        let settings = Settings {
            source,
            plan: Plan::default(),
            destinations: Destinations::default(),
            producer: None,
            interceptors: Vec::new(),
        };
        Self {
            settings,
            state: StateSource::None(()),
            resume_from: None,
        }
    }

    /// Keeps a state for each partition, which handlers reach through their [context](HandlerContext::state).
    ///
    /// `open` is called when a partition is assigned, before any of its records is handled. `flush`
    /// makes the state durable. It is called every [`flush_interval`](Self::flush_interval) while
    /// there are records, and once more before the partition is released. No record is committed
    /// before a flush has covered it. The state of a lost partition is dropped without a flush, and
    /// its records since the last one are handled again.
    ///
    /// Both are retried as handlers are, while health shows the error. A
    /// [permanent](HandlerError::permanent) one stops the runner.
    ///
    /// ```no_run
    /// # use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    /// # use steady_kafka_client::{Result, TopicPartition};
    /// # use steady_kafka_consumer_group::{Consumer, Runner};
    /// # async fn load(partition: &TopicPartition) -> std::io::Result<u64> { Ok(0) }
    /// # async fn save(partition: &TopicPartition, count: u64) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(consumer: Consumer) -> Result<()> {
    /// Runner::new(consumer)
    ///     .partition_state(
    ///         |partition| async move { Ok(AtomicU64::new(load(&partition).await?)) },
    ///         |count, flush| async move { Ok(save(flush.partition(), count.load(Relaxed)).await?) },
    ///     )
    ///     .run_with(|_message, context| async move {
    ///         context.state().fetch_add(1, Relaxed);
    ///         Ok(())
    ///     })
    ///     .await
    /// # }
    /// ```
    pub fn partition_state<S, O, F>(
        self,
        open: impl Fn(TopicPartition) -> O + Send + Sync + 'static,
        flush: impl Fn(Arc<S>, Flush) -> F + Send + Sync + 'static,
    ) -> Runner<S>
    where
        S: Send + Sync + 'static,
        O: Future<Output = Result<S, HandlerError>> + Send + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let state = StateSource::Kept(StateHooks {
            open: Box::new(move |partition| Box::pin(open(partition))),
            flush: Box::new(move |state, request| Box::pin(flush(state, request))),
        });
        Runner {
            settings: self.settings,
            state,
            // One that was set before can have looked at no state, and says the same for all.
            resume_from: (self.resume_from)
                .map(|it| Box::new(move |_: &S| it(&())) as ResumeFrom<S>),
        }
    }
}

impl<S: Send + Sync + 'static> Runner<S> {
    /// A handle for health, pausing, seeking and shutting down.
    pub fn control(&self) -> Control {
        self.settings.source.control()
    }

    /// Which records wait for each other. By default, those of one partition.
    pub fn order(mut self, order: Order) -> Self {
        self.settings.plan.order = order;
        self
    }

    /// The most handlers that run at a time. The default is 16.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.settings.plan.concurrency = handlers;
        self
    }

    /// Gathers up to `records` for each call of [`run_batches`](Self::run_batches), and lets a record
    /// `wait` this long for its batch to fill. The defaults are 500 and 200 ms.
    ///
    /// A batch may span partitions. Records that are [ordered](Self::order) stand in it in order,
    /// and are never in two batches that run at the same time.
    pub fn batches(mut self, records: usize, wait: Duration) -> Self {
        self.settings.plan.batches = Some(Batches { records, wait });
        self
    }

    /// Hands at most this many records to handlers `per` this time, evenly spaced. Retries count.
    /// The limit is this runner's own, so a group of three members handles three times as many.
    pub fn rate_limit(mut self, records: u32, per: Duration) -> Self {
        self.settings.plan.rate = Some(RateLimit {
            records,
            per: per.min(FAR),
        });
        self
    }

    /// How long one attempt may take. Past it the handler is dropped, and the attempt has failed.
    /// It also bounds opening and flushing a state. By default there is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.plan.timeout = Some(timeout);
        self
    }

    pub(crate) fn attempt_timeout(&self) -> Option<Duration> {
        self.settings.plan.timeout
    }

    /// When a record that has failed is tried again. By default for ever, after 100 ms to 30 s.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.settings.plan.retry = retry;
        self
    }

    /// Topics in which a record that has failed waits for its next attempt, each with its delay.
    /// After the last it goes to the [dead-letter topic](Self::dead_letter).
    ///
    /// The record then holds up no other, and its attempts outlast a restart. The member subscribes
    /// to these topics itself, and the handler sees the record as it was in its first topic.
    /// Unless the order is [`Order::None`], this needs [`allow_reordering`](Self::allow_reordering).
    pub fn retry_topics<T: Into<String>>(
        mut self,
        tiers: impl IntoIterator<Item = (T, Duration)>,
    ) -> Self {
        let tier = |(topic, delay): (T, Duration)| Tier {
            topic: topic.into(),
            delay,
        };
        self.settings.destinations.tiers = tiers.into_iter().map(tier).collect();
        self
    }

    /// Accepts that later records overtake one that waits in a [retry topic](Self::retry_topics),
    /// also those of its own key, and that its retry may run beside them. The rest keep their order.
    pub fn allow_reordering(mut self) -> Self {
        self.settings.destinations.allows_reordering = true;
        self
    }

    /// The topic for records that fail permanently or on their last attempt. Without one, such a
    /// record stops the runner.
    ///
    /// Key, value and headers are kept, and headers named `dead-letter.*` are appended, which
    /// needs Kafka 0.11. The record is acknowledged once its copy is stored.
    pub fn dead_letter(mut self, topic: impl Into<String>) -> Self {
        self.settings.destinations.dead_letter = Some(topic.into());
        self
    }

    /// The settings, and the client, that dead letters and retries are sent with. By default the
    /// consumer's, but always with `acks=all`.
    pub fn dead_letter_producer(mut self, producer: ProducerBuilder) -> Self {
        self.settings.producer = Some(producer);
        self
    }

    /// How long after a record the [state](Runner::partition_state) of its partition is flushed.
    /// A crash repeats about this much work. The default is 5 s.
    pub fn flush_interval(mut self, interval: Duration) -> Self {
        self.settings.plan.flush_interval = interval.min(FAR);
        self
    }

    /// Starts each partition where its newly opened [state](Runner::partition_state) says. A
    /// consumer with [external offsets](crate::ConsumerBuilder::external_offsets) needs this, and
    /// a member that [stops at the end](crate::ConsumerBuilder::stop_at_end) cannot have it.
    ///
    /// A start such as [`Position::End`] is flushed before any record is handled, so that a crash
    /// does not move it. A partition of a retry topic starts at its beginning, unless it is given
    /// an offset.
    pub fn resume_from(
        mut self,
        position: impl Fn(&S) -> Position + Send + Sync + 'static,
    ) -> Self {
        self.resume_from = Some(Box::new(position));
        self
    }

    /// Adds a hook around each call of the handler, and on each retry and dead letter that is sent.
    /// The first that is added is the outermost.
    pub fn intercept(mut self, interceptor: impl HandlerInterceptor) -> Self {
        self.settings.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Shuts down once this many records are finished, counting those that went to a retry topic or
    /// the dead-letter topic. No more are begun.
    pub fn stop_after(mut self, records: u64) -> Self {
        self.settings.plan.stop_after = records;
        self
    }

    /// Runs until a [shutdown](Control::shutdown) or the consumer's end, and closes the consumer.
    ///
    /// Attempts that run at the same time are on different tasks, and a panic is a failure. Handlers
    /// that miss a shutdown's deadline are dropped, and their records come again.
    /// An outage of Kafka is waited out, and so are slow or failing handlers: they show in
    /// [health](Control::health).
    ///
    /// # Errors
    ///
    /// It first finishes and commits what it can, as for a shutdown.
    ///
    /// - A bad setting, or a retry or dead-letter topic that is missing or unfit.
    /// - [`Handler`](steady_kafka_client::ErrorKind::Handler): a record has failed for good and
    ///   there is no dead-letter topic, or a state has failed for good or at the shutdown.
    /// - [`Timeout`](steady_kafka_client::ErrorKind::Timeout): the shutdown has ended before a
    ///   state's last flush.
    /// - The producer's error, if Kafka refuses a retry or a dead letter.
    /// - Those of [`Consumer::recv`] and [`Consumer::close`]. A stall is one only if the member has
    ///   never worked, because it is denied, is not admitted, or finds no topic or position.
    ///
    /// # Cancellation
    ///
    /// The handlers and the states are dropped. What was finished and flushed is committed in the
    /// background.
    pub async fn run<H, F>(self, handler: H) -> Result<()>
    where
        H: Fn(Message) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        start::run(self, Plain(handler)).await
    }

    /// As [`run`](Self::run), with the same errors and cancellation, for a handler that also takes
    /// a [`HandlerContext`].
    pub async fn run_with<H, F>(self, handler: H) -> Result<()>
    where
        H: Fn(Message, HandlerContext<S>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        start::run(self, WithContext(handler)).await
    }

    /// As [`run`](Self::run), with the same errors and cancellation, for a handler that takes
    /// [batches](Self::batches). A batch is never empty, and is acknowledged only as a whole.
    ///
    /// After a failure the runner halves the batch until a record fails alone, unless the error
    /// [names that record](HandlerError::at). Only that one spends attempts and can be given up.
    /// The others are handled again, so a handler should store all of a batch or nothing.
    pub async fn run_batches<H, F>(mut self, handler: H) -> Result<()>
    where
        H: Fn(Vec<Message>, HandlerContext<S>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        self.settings.plan.batches.get_or_insert_default();
        start::run(self, Batched(handler)).await
    }
}

impl<S> fmt::Debug for Runner<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("plan", &self.settings.plan)
            .field("destinations", &self.settings.destinations)
            .finish_non_exhaustive()
    }
}
