//! The producer that writes only inside transactions.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::client::TxnClient;
use super::{Transaction, driver};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::ProblemBoard;
use crate::pause::Stopwatch;
use crate::producer::transaction::offsets::cannot_fence;
use crate::producer::transaction::{Transactions, TxnMachine};
use crate::task::{DEFAULT_SHUTDOWN, FAR, Task, lock};
use crate::{Producer, ProducerBuilder, ProducerHealth, ProducerMetrics};

/// Writes records to any partitions so that readers see all of them or none.
///
/// It has one [`Transaction`] at a time, and no way to send outside one. A later producer with the
/// same id aborts what this one left open, and stops it with [`ErrorKind::Fenced`]. Dropping it
/// never blocks: a commit or abort that is under way goes on for up to 25 s.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Producer, Record};
/// # async fn run(kafka: Client) -> steady_kafka_client::Result<()> {
/// let mut producer = Producer::builder(&kafka).transactional("ledger-1").await?;
/// let transaction = producer.begin().await?;
/// transaction.enqueue(Record::to("debits").key("ann").value("5")).await?;
/// transaction.enqueue(Record::to("credits").key("bob").value("5")).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
pub struct TransactionalProducer {
    pub(in crate::producer) producer: Producer,
    pub(super) shared: Arc<Transactions>,
    board: Arc<Mutex<ProblemBoard>>,
    /// How long a caller waits. A transaction is decided within its timeout, and that takes a request.
    wait_timeout: Duration,
}

impl ProducerBuilder {
    /// How long a transaction may be open, from its first record. The default is 60 s.
    ///
    /// It is then aborted, before Kafka 4.0 up to 3 s sooner. Readers of its partitions wait this
    /// long for one whose producer has died and has no successor.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.settings.transaction_timeout = timeout;
        self
    }

    /// Whether a pipe, and the offsets of a group's member, are allowed on brokers before 2.5. By
    /// default they are refused.
    ///
    /// Those brokers take the offsets of a member that was replaced. Records can then be doubled,
    /// unless the group only ever has one member, with one transactional id.
    pub fn allow_unfenced_offsets(mut self, allow: bool) -> Self {
        self.settings.allow_unfenced_offsets = allow;
        self
    }

    /// Starts a producer that writes in transactions. It fences any earlier one with this `id`, and
    /// returns once that one's last transaction has ended. Needs brokers from 0.11.
    ///
    /// Give each process an id of its own, and the same one when it is restarted.
    ///
    /// # Errors
    ///
    /// Those of [`build`](Self::build), brokers that are too old, a denial, or a coordinator that
    /// is not reached within the connect timeout.
    ///
    /// # Cancellation
    ///
    /// The earlier producer may have been fenced.
    pub async fn transactional(mut self, id: impl AsRef<str>) -> Result<TransactionalProducer> {
        let id = Arc::<str>::from(id.as_ref());
        if id.is_empty() || id.len() > i16::MAX as usize {
            let message = "a transactional id must have 1 to 32,767 bytes";
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.settings.mistakes.forget("transactional.id");
        let (cluster, limit) = (self.cluster.clone(), self.settings.transaction_timeout);
        let machine = TxnMachine::new(limit, cluster.environment().seed());
        let shared = Transactions::new(id.clone(), machine);
        // A failure aborts the whole transaction, so there is no gap to guard against.
        let producer = self.gapless(false).start(Some(shared.clone()))?;
        let board = Arc::new(Mutex::new(ProblemBoard::new(format!(
            "transactional id {id}"
        ))));
        let client = TxnClient::new(
            id,
            &producer.shared.settings,
            producer.shared.cluster.clone(),
        );
        let (coordinator, heir) = (client.coordinator().clone(), shared.clone());
        let work = driver::run(shared.clone(), board.clone(), producer.clone(), client);
        let task = Task::spawn("transaction", work, move |error| {
            heir.with(|machine| machine.stop(error, Instant::now()));
            heir.wake_callers();
        });
        let settings = &cluster.settings().client;
        // From here on, an error or a cancellation closes the producer in good order.
        let started = TransactionalProducer {
            producer,
            shared,
            board,
            wait_timeout: limit + settings.request_timeout,
        };
        let ready = started.shared.wait_for(|machine| machine.readiness());
        match Stopwatch::start()
            .timeout(settings.connect_timeout, ready)
            .await
        {
            Some(ready) => ready?,
            None => {
                return Err(coordinator
                    .explain(started.shared.with(|m| m.delay()))
                    .await);
            }
        }
        task.detach();
        Ok(started)
    }
}

impl TransactionalProducer {
    /// Begins a transaction, once the last one has ended. No broker hears of it before its first
    /// record, and its timeout runs from then.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Fenced`] or another fatal error if the producer has stopped.
    /// [`ErrorKind::Timeout`] if the last transaction has not ended yet; calling again waits on.
    ///
    /// # Cancellation
    ///
    /// Nothing has begun.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        self.shared
            .with(|machine| machine.abort_if_open("it was leaked", Instant::now()));
        self.ready(self.wait_timeout).await?;
        // A record that was taken while the last one was being aborted must not join this one.
        if let Err(error) = self.producer.flush().await
            && let Some(Some(_)) = self.producer.shared.ended.get()
        {
            return Err(error.fatal());
        }
        self.shared.with(TxnMachine::begin);
        Ok(Transaction::new(self))
    }

    /// Waits for the last transaction to end, and answers as [`Transaction::commit`] does.
    ///
    /// This joins a commit that was cancelled, or whose outcome was unknown.
    ///
    /// # Errors
    ///
    /// As for `commit`. A transaction that was dropped or aborted is an error here.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn outcome(&self) -> Result<()> {
        let ended = self.shared.wait_for(|machine| machine.outcome());
        let ended = Stopwatch::start().timeout(self.wait_timeout, ended).await;
        ended.unwrap_or_else(|| self.outcome_so_far())
    }

    /// As [`outcome`](Self::outcome) without waiting: unknown for a commit that is under way.
    pub fn outcome_so_far(&self) -> Result<()> {
        self.shared.with(|machine| machine.outcome_so_far())
    }

    pub(super) async fn idle(&self) -> Result<()> {
        self.ready(self.wait_timeout).await
    }

    async fn ready(&self, wait_timeout: Duration) -> Result<()> {
        let ready = self.shared.wait_for(|machine| machine.readiness());
        Stopwatch::start()
            .timeout(wait_timeout, ready)
            .await
            .unwrap_or_else(|| {
                let cause = self.shared.with(|machine| machine.delay());
                Err(cause.context("the last transaction has not ended"))
            })
    }

    /// Waits, for at most `deadline`, until a commit or abort that is under way has ended.
    ///
    /// # Errors
    ///
    /// If it has not, with the outcome unknown for a commit. Or the error that stopped the producer.
    ///
    /// # Cancellation
    ///
    /// Closing goes on.
    pub async fn close(self, deadline: Duration) -> Result<()> {
        let (now, deadline) = (Instant::now(), deadline.min(FAR));
        self.shared
            .with(|machine| machine.close_by(now + deadline, now));
        let ready = self.ready(deadline).await;
        // Any record that it reports belongs to a transaction that has its answer.
        let _ = self.producer.close(Duration::ZERO).await;
        ready.or_else(|error| match self.outcome_so_far() {
            // All that is left undone is to prepare for another transaction.
            Ok(()) if !error.is_fatal() => Ok(()),
            Ok(()) => Err(error),
            Err(last) => Err(error.with_outcome(last.outcome())),
        })
    }

    /// The id of the cluster that it writes to.
    pub fn cluster_id(&self) -> Option<&str> {
        self.producer.shared.cluster.cluster_id()
    }

    /// How long a transaction may be open.
    pub fn transaction_timeout(&self) -> Duration {
        self.producer.shared.settings.transaction_timeout
    }

    /// What has kept transactions or records from moving for more than a few seconds. Does no I/O.
    pub fn health(&self) -> ProducerHealth {
        let own = lock(&self.board).problems(Instant::now());
        let mut health = self.producer.health();
        health.problems.splice(..0, own);
        health
    }

    /// The counters as they stand. Records count as stored whether or not they were then committed.
    pub fn metrics(&self) -> ProducerMetrics {
        self.producer.metrics()
    }
}

/// Refuses a producer whose brokers cannot fence a group's member, unless that was allowed.
pub fn require_member_fencing(producer: &TransactionalProducer) -> Result<()> {
    let can_fence = producer.shared.with(|m| m.features().stable_offsets);
    let is_allowed = can_fence || producer.producer.shared.settings.allow_unfenced_offsets;
    is_allowed.then_some(()).ok_or_else(cannot_fence)
}

/// A cautious estimate of how long the records that are buffered or in flight will take to be
/// acknowledged, from the bytes that were acknowledged in about the last 10 s. It is cheap.
pub fn producer_drain_time(producer: &TransactionalProducer) -> Duration {
    let estimate = producer.producer.shared.accumulator.drain_estimate();
    estimate.map_or(Duration::ZERO, |estimate| estimate.time(Instant::now()))
}

impl Drop for TransactionalProducer {
    fn drop(&mut self) {
        let now = Instant::now();
        self.shared
            .with(|machine| machine.close_by(now + DEFAULT_SHUTDOWN, now));
        // No record can follow, and those of a commit that is under way keep their time.
        self.producer.shared.close_within(DEFAULT_SHUTDOWN);
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionalProducer")
            .field("id", self.shared.id())
            .finish_non_exhaustive()
    }
}
