//! The calls that a program makes.
//!
//! They only put records into the accumulator and wait, so cancelling one breaks nothing.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use tokio::time::Instant;

use super::accumulator::{Declined, Extras, Mode};
use super::guarantees::ProduceFeatures;
use super::interceptor::intercept;
use super::receipt::Placed;
use super::shared::Shared;
use super::window::Claim;
use super::{
    Guarantees, OwnedRecord, ProducerHealth, ProducerMetrics, Receipt, Record, SendContext, Stored,
};
use crate::TopicPartition;
use crate::cluster::check_topic_name;
use crate::error::{Error, Result};
use crate::task::{DEFAULT_SHUTDOWN, FAR, lock};

/// Sends records, each of which ends as stored, not stored or unknown.
///
/// Records for one partition are stored in the order in which the producer took them, once each,
/// by default on every replica that is in sync. Clones are cheap and share everything, so make one producer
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
        self.0.close_within(DEFAULT_SHUTDOWN);
    }
}

impl Producer {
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
    /// Those of `enqueue`, a broker's error, or [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) once the partition has
    /// stored nothing for the delivery timeout or the record's [deadline](Record::deadline) has passed.
    /// [`Error::outcome`](crate::Error::outcome) says whether the record may
    /// have been stored all the same.
    ///
    /// # Cancellation
    ///
    /// The record may still be sent. If it then fails, the next flush says so.
    pub async fn send(&self, record: Record<'_>) -> Result<Stored> {
        let placed = match self.append(&record, Mode::Send) {
            Ok(placed) => placed,
            Err(declined) => self.append_later(&record, Mode::Send, declined).await?,
        };
        Receipt::new(placed).await
    }

    /// Copies a record into its partition's batch, and returns the promise of its result.
    ///
    /// It waits for room in the memory budget, and for the metadata and the
    /// [sample of keys](crate::ProducerBuilder::partitioning) of a topic that is new to it.
    /// Now and then it lets other tasks run, for up to 50 ms if it is megabytes ahead of the brokers.
    ///
    /// # Errors
    ///
    /// The record was not taken: its topic or partition does not exist, it is larger than the
    /// budget or than [a request](crate::ProducerBuilder::request_max_bytes), its partition is [stopped](crate::ProducerBuilder::gapless), its key would
    /// [move](crate::ProducerBuilder::partitioning), its [deadline](Record::deadline) has passed, or the producer is closed.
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
            let placed = match self.append(&record, Mode::Enqueue) {
                Ok(placed) => placed,
                Err(declined) => self.append_later(&record, Mode::Enqueue, declined).await?,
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
    /// [`ErrorKind::Full`](crate::ErrorKind::Full) if the memory budget has no room, and those of `enqueue`.
    pub fn try_enqueue(&self, record: Record<'_>) -> Result<Receipt> {
        match self.append(&record, Mode::Try) {
            Ok(placed) => Ok(Receipt::new(placed)),
            Err(Declined::NeedsExtras) => self.try_with_extras(&record).map(Receipt::new),
            Err(declined) => Err(declined.into_error()),
        }
    }

    fn append(&self, record: &Record<'_>, mode: Mode) -> Result<Placed, Declined> {
        if !self.shared.interceptors.is_empty() || record.time_allowed().is_some() {
            return Err(Declined::NeedsExtras);
        }
        (self.shared.accumulator).append(record, None, mode, Claim::Newcomer)
    }

    /// Boxed, so that the callers' futures are small and their usual path is short.
    #[cold]
    fn append_later<'a>(
        &'a self,
        record: &'a Record<'_>,
        mode: Mode,
        declined: Declined,
    ) -> BoxFuture<'a, Result<Placed>> {
        let accumulator = &self.shared.accumulator;
        if !matches!(declined, Declined::NeedsExtras) {
            return Box::pin(accumulator.append_later(record, None, mode, declined));
        }
        Box::pin(async move {
            let (changed, extras) = match self.prepare(record) {
                Ok(prepared) => prepared,
                Err(error) => {
                    return accumulator
                        .append_later(record, None, mode, error.into())
                        .await;
                }
            };
            let changed = changed.as_ref().map(OwnedRecord::as_record);
            let record = changed.as_ref().unwrap_or(record);
            let placed = match accumulator.append(record, Some(&extras), mode, Claim::Newcomer) {
                Ok(placed) => Ok(placed),
                Err(declined) => {
                    accumulator
                        .append_later(record, Some(&extras), mode, declined)
                        .await
                }
            };
            placed.inspect_err(|error| extras.refuse(error))
        })
    }

    #[cold]
    fn try_with_extras(&self, record: &Record<'_>) -> Result<Placed> {
        let (changed, extras) = self.prepare(record)?;
        let changed = changed.as_ref().map(OwnedRecord::as_record);
        let record = changed.as_ref().unwrap_or(record);
        (self.shared.accumulator)
            .append(record, Some(&extras), Mode::Try, Claim::Newcomer)
            .map_err(Declined::into_error)
            .inspect_err(|error| extras.refuse(error))
    }

    /// Runs the interceptors, and returns the record that they have made if there are any.
    fn prepare(&self, record: &Record<'_>) -> Result<(Option<OwnedRecord>, Extras)> {
        let (interceptors, start) = (&self.shared.interceptors, Instant::now());
        if interceptors.is_empty() {
            return Ok((
                None,
                Extras::new(record.time_allowed().map(|time| start + time), None),
            ));
        }
        let context = SendContext::new(&self.shared.cluster.settings().client.client_id);
        let (record, hooks) = intercept(interceptors, record, &context)?;
        let deadline = record.deadline().map(|time| start + time);
        Ok((Some(record), Extras::new(deadline, Some(hooks))))
    }

    /// Shows the interceptors a record that a transaction has refused with `error`.
    #[cold]
    pub(super) fn refuse(&self, record: &Record<'_>, error: &Error) {
        if let Ok((_, extras)) = self.prepare(record) {
            extras.refuse(error);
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
        let accumulator = &self.shared.accumulator;
        // A parked record has to be in a batch before that can be flushed.
        let mut unsettled = accumulator.pending().unsettled();
        if unsettled.iter().any(|batch| batch.is_parked()) {
            for parked in unsettled.iter().filter(|batch| batch.is_parked()) {
                parked.settled().await;
            }
            unsettled = accumulator.pending().unsettled();
        }
        accumulator
            .mailbox()
            .tell(|news| news.flushed_at = Some(Instant::now()));
        for batch in unsettled {
            batch.settled().await;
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
        self.shared.close_within(deadline.min(FAR));
        self.shared.ended.wait().await;
        self.report()
    }

    fn report(&self) -> Result<()> {
        self.shared.accumulator.pending().report()?;
        let fault = self.shared.ended.get().cloned().flatten();
        fault.map_or(Ok(()), Err)
    }

    /// Lets a partition that [`gapless`](crate::ProducerBuilder::gapless) has stopped take records again,
    /// and returns whether it was stopped. The records that failed are not sent again.
    pub fn resume(&self, partition: &TopicPartition) -> bool {
        self.shared
            .accumulator
            .resume(partition.topic(), partition.partition())
    }

    /// What holds for records sent to `topic`, going by the brokers that lead it now.
    ///
    /// A topic that is kept in an old format, and a principal that may not write idempotently,
    /// show here once a record has been sent. To be sure before that,
    /// [require](crate::ProducerBuilder::require) the guarantee.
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
        let downgrades = &lock(&shared.status).downgrades;
        let idempotence = !downgrades.lacks_producer_id;
        let mut all = Guarantees {
            idempotence,
            headers: true,
            timestamps: true,
            zstd: true,
        };
        for connection in &connections {
            all = all.and(ProduceFeatures::of(connection)?.guarantees);
        }
        Ok(if downgrades.old_format.contains(topic) {
            all.in_old_format()
        } else {
            all
        })
    }

    /// As [`Client::ping`](crate::Client::ping), for a readiness probe that has only the producer.
    ///
    /// # Errors
    ///
    /// Those of `Client::ping`, or why the producer takes no more records.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn ping(&self, deadline: Duration) -> Result<()> {
        self.shared.accumulator.pending().check_open()?;
        self.shared.cluster.ping(deadline).await
    }

    /// What has kept records from moving for more than a few seconds. Does no I/O.
    pub fn health(&self) -> ProducerHealth {
        let mut problems = lock(&self.shared.status).board.problems(Instant::now());
        problems.extend(self.shared.codec_outages.problems(Instant::now()));
        let links = self.shared.cluster.links();
        ProducerHealth { problems, links }
    }

    /// The counters as they stand. Does no I/O.
    pub fn metrics(&self) -> ProducerMetrics {
        self.shared.metrics()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("settings", &self.shared.settings)
            .finish_non_exhaustive()
    }
}
