//! Reading partitions without a group.

mod assignment;
mod event;
mod partitions;

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;
use steady_kafka_client::internal::check_topic_name;
use steady_kafka_client::{Client, Error, ErrorKind, Result, TopicPartition};
use steady_kafka_protocol::record::BatchError;

use self::assignment::ManualAssignment;
pub use self::event::ReaderEvent;
pub use self::partitions::ReaderPartitions;
use crate::buffer::{Attempt, ConsumerState, Phase, Receiver};
use crate::control::Control;
use crate::driver;
use crate::fetch::FetchPolicy;
use crate::message::{Message, Messages};
use crate::options::pattern::Patterns;
use crate::options::{Options, common_options};
use crate::position::Position;

/// Reads topics or partitions from a chosen position. It joins no group and commits nothing.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::Reader;
/// # async fn example(kafka: Client) -> Result<()> {
/// let mut reader = Reader::builder(&kafka).topic("prices").stop_at_end().open().await?;
/// while let Some(batch) = reader.next_batch().await? {
///     for record in &batch {
///         println!("{} {:?}", record.offset(), record.value());
///     }
/// }
/// # Ok(())
/// # }
/// ```
pub struct Reader {
    pub(crate) receiver: Receiver,
    control: Control,
    partitions: ReaderPartitions,
    batch_max_records: usize,
    /// Whether the stream has yielded a fatal error, after which it ends.
    has_failed: bool,
}

impl Reader {
    /// Prepares a reader.
    pub fn builder(client: &Client) -> ReaderBuilder {
        ReaderBuilder {
            options: Options::new(client),
            patterns: Vec::new(),
            partitions: BTreeMap::new(),
            from: Position::Beginning,
            stop_at_end: false,
        }
    }

    /// A handle for health, pausing, seeking and shutting down.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// A handle for adding and removing partitions.
    pub fn partitions(&self) -> ReaderPartitions {
        self.partitions.clone()
    }

    /// The next record, or `None` once the reader has been shut down or has reached its end.
    ///
    /// # Errors
    ///
    /// As for [`Consumer::recv`](crate::Consumer::recv).
    ///
    /// # Cancellation
    ///
    /// Nothing is lost.
    #[inline]
    pub async fn recv(&mut self) -> Result<Option<Message>> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// The next records of one partition. Otherwise it is like [`recv`](Self::recv), errors and
    /// cancellation included, and it costs less for each record.
    pub async fn next_batch(&mut self) -> Result<Option<Messages>> {
        poll_fn(|cx| self.poll_batch(cx)).await
    }

    /// The next records of one partition, or word that the reader has caught up. Otherwise it is
    /// like [`recv`](Self::recv), errors and cancellation included.
    pub async fn next_event(&mut self) -> Result<Option<ReaderEvent>> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<ReaderEvent>>> {
        if let Some(event) = self.next_caught_up() {
            return Poll::Ready(Ok(Some(event)));
        }
        match self.poll_batch(cx)? {
            Poll::Ready(Some(batch)) => Poll::Ready(Ok(Some(ReaderEvent::Batch(batch)))),
            // A partition may have caught up since the first look, with no waker to wake.
            Poll::Ready(None) => Poll::Ready(Ok(self.next_caught_up())),
            Poll::Pending => {
                (self.next_caught_up()).map_or(Poll::Pending, |it| Poll::Ready(Ok(Some(it))))
            }
        }
    }

    fn next_caught_up(&self) -> Option<ReaderEvent> {
        self.control.shared.with(|state| {
            // A shutdown removes the partitions, which is no catching up.
            let is_open =
                state.lifecycle.shutdown_by().is_none() && state.lifecycle.end().is_none();
            is_open.then(|| ReaderEvent::next_caught_up(&mut state.buffer))?
        })
    }

    #[inline(always)]
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Message>>> {
        self.receiver.poll_record(cx).map_ok(|record| {
            let (batch, slot, _) = record?;
            let message = Message { batch, slot };
            message.batch.origin.as_ref()?.acknowledge(message.offset());
            Some(message)
        })
    }

    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Messages>>> {
        self.receiver
            .poll_records(cx, self.batch_max_records)
            .map_ok(|attempt| {
                let Attempt { run, .. } = attempt?;
                (run.batch.origin.as_ref()?).acknowledge_under_lock(run.from, run.span.len());
                Some(Messages {
                    batch: run.batch,
                    span: run.span,
                })
            })
    }
}

/// The same as calling [`Reader::recv`] in a loop. It ends after a fatal error.
impl Stream for Reader {
    type Item = Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_failed {
            return Poll::Ready(None);
        }
        let received = std::task::ready!(self.poll_recv(cx));
        self.has_failed = received.as_ref().is_err_and(Error::is_fatal);
        Poll::Ready(received.transpose())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.control.abandon();
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

/// Settings for a [`Reader`]. They start from its client's.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::{Position, Reader};
/// # async fn example(kafka: Client) -> Result<()> {
/// let reader = Reader::builder(&kafka)
///     .partition_from("prices", 0, Position::Offset(1200))
///     .partition_from("prices", 1, Position::BeforeEnd(10))
///     .stop_at_end()
///     .open()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderBuilder {
    options: Options,
    patterns: Vec<String>,
    partitions: BTreeMap<TopicPartition, Option<Position>>,
    from: Position,
    stop_at_end: bool,
}

impl ReaderBuilder {
    common_options!();

    /// Adds every topic whose whole name matches a regular expression, Kafka's own excepted.
    ///
    /// A topic that is created later is found at the next metadata refresh and read from its
    /// beginning, unless the reader [stops at the end](Self::stop_at_end). A topic that is deleted
    /// is dropped with a warning.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// Adds one partition.
    pub fn partition(mut self, topic: impl AsRef<str>, partition: i32) -> Self {
        self.partitions
            .insert(TopicPartition::new(topic, partition), None);
        self
    }

    /// Adds one partition, with a position of its own.
    pub fn partition_from(
        mut self,
        topic: impl AsRef<str>,
        partition: i32,
        position: impl Into<Position>,
    ) -> Self {
        self.partitions
            .insert(TopicPartition::new(topic, partition), Some(position.into()));
        self
    }

    /// Where to begin each partition. The default is its beginning, which is also where a
    /// partition that is added later always begins.
    pub fn from(mut self, position: impl Into<Position>) -> Self {
        self.from = position.into();
        self
    }

    /// Ends once each partition has been read up to the high watermark of its first fetch.
    ///
    /// With `read_committed`, the reader waits for the transactions that were open then, since they
    /// hide every later record. Receiving returns [`ErrorKind::Stalled`] if one stays open for the
    /// stall timeout.
    pub fn stop_at_end(mut self) -> Self {
        self.stop_at_end = true;
        self
    }

    /// [Stops at the end](Self::stop_at_end), and in each of these partitions before its offset at
    /// the latest.
    ///
    /// Of a topic that has a partition here, the other partitions are not read at all.
    pub fn stop_before(mut self, offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Self {
        self.options.settings.stop_offsets.extend(offsets);
        self.stop_at_end()
    }

    /// Starts the reader. It returns once every position has been fixed, so a reader from
    /// [`Position::End`] sees all that is stored after that.
    ///
    /// # Errors
    ///
    /// A bad setting, a topic that stays missing for 10 s, a missing partition, or a denial.
    /// A partition whose leader is not reached within 5 s is no error yet: it goes on trying.
    ///
    /// # Cancellation
    ///
    /// Nothing is left running.
    pub async fn open(self) -> Result<Reader> {
        self.options.validate()?;
        self.partitions
            .keys()
            .try_for_each(|partition| check_topic_name(partition.topic()))?;
        let Self {
            options:
                Options {
                    cluster,
                    settings,
                    topics,
                    exceptions,
                    on_gap,
                },
            patterns,
            partitions,
            from,
            stop_at_end,
        } = self;
        let cluster = cluster.with_own_timings();
        let patterns = Patterns::compile(&patterns, exceptions)?;
        if topics.is_empty() && patterns.is_empty() && partitions.is_empty() {
            return Err(Error::new(
                ErrorKind::Config,
                "a reader needs a topic, a pattern or a partition",
            ));
        }
        let partitions = partitions
            .into_iter()
            .map(|(p, own)| (p, own.unwrap_or(from)))
            .collect();
        let assignment =
            ManualAssignment::open(&cluster, topics, patterns, partitions, from, stop_at_end)
                .await?;
        let policy = FetchPolicy {
            on_gap,
            stop_at_end,
        };
        let (control, receiver) = driver::spawn(&cluster, &settings, policy, assignment);
        let reader = Reader {
            receiver,
            batch_max_records: settings.batch_max_records,
            has_failed: false,
            partitions: ReaderPartitions::new(control.clone()),
            control,
        };
        let Control {
            shared, timeouts, ..
        } = &reader.control;
        let placed = shared.wait_for(|state| is_placed(state).then_some(()));
        let _ = tokio::time::timeout(timeouts.failure, placed).await;
        Ok(reader)
    }
}

/// Whether a reader's error is one that advises a seek: a gap, or a batch that cannot be read.
pub(crate) fn advises_seeking(error: &Error) -> bool {
    let source = std::error::Error::source(error);
    error.kind() == ErrorKind::Gap || source.is_some_and(|it| it.is::<BatchError>())
}

/// Whether the driver has taken up the first partitions, and no leader has still to say where one begins.
fn is_placed(state: &ConsumerState) -> bool {
    let partitions = state.buffer.partitions();
    let mut phases = partitions.active().map(|it| it.position.phase());
    state.lifecycle.end().is_some()
        || (state.buffer.catch_up.is_some()
            && !phases.any(|phase| matches!(phase, Phase::Locating(_))))
}
