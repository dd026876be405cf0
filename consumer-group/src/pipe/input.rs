//! The consumer's side of a pipe: what the open transaction has taken, and what becomes of that.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use steady_kafka_client::internal::{
    Annotate, Finding, OngoingError, RetryState, producer_drain_time,
};
use steady_kafka_client::{
    Error, ErrorKind, GroupOffsets, Outcome, ProblemKind, Result, TopicPartition,
    TransactionalProducer,
};
use steady_kafka_protocol::ErrorCode;
use tokio::time::{Instant, sleep_until, timeout};

use super::Ended;
use super::offsets::{self, Claim, Committing, Taken};
use crate::buffer::{Attempt, ConsumerState, Received, Shared};
use crate::consumer::{Consumer, Delivery, PartitionChange};
use crate::control::Control;
use crate::message::Message;

/// How often a commit that is under way looks at what it is waiting for.
const COMMIT_CHECK: Duration = Duration::from_secs(1);

/// What a pipe between transactions has to do next.
pub(super) enum Work {
    Record(Delivery),
    Change(PartitionChange),
    Positions,
    End,
}

pub(super) struct Input {
    consumer: Consumer,
    /// The record that began the transaction, until it is taken.
    first: Option<Delivery>,
    /// The record that is being handled.
    current: Option<Delivery>,
    taken: Taken,
    /// Until when the transaction takes records.
    ends_at: Instant,
    /// By when its output should have been acknowledged.
    drained_by: Instant,
    /// The factor on the producer's estimate of its drain time. It doubles when a transaction is
    /// late and fails, and halves when one commits in time, so a wrong estimate cannot fail them all.
    drain_factor: u32,
    /// The count of revocations when it began. Another one ends it.
    revocations: u64,
    /// The offsets in a commit whose outcome is not known yet.
    committing: Option<Committing>,
    /// The last record of a transaction. If that is rewound, the record may have been too slow for
    /// it, and so begins a transaction when it comes again.
    suspect: Option<(TopicPartition, i64)>,
    /// An error of the consumer's, which waits until the records before it are committed.
    deferred: Option<Error>,
    /// Whether the application asked for events when it last waited.
    wants_events: bool,
    /// A change of partitions that has ended a transaction, and waits until that is committed or rewound.
    change: Option<PartitionChange>,
    positions_due: Instant,
    /// After a commit fails, the next transaction waits. A member that the group has dropped would
    /// otherwise write and abort as fast as it can, until a heartbeat tells it.
    retry: RetryState,
    transaction_timeout: Duration,
}

impl Input {
    pub(super) fn new(consumer: Consumer, transaction_timeout: Duration) -> Self {
        let seed = consumer.control.cluster.environment().seed();
        Self {
            consumer,
            first: None,
            current: None,
            taken: Taken::new(),
            ends_at: Instant::now(),
            drained_by: Instant::now(),
            drain_factor: 1,
            revocations: 0,
            committing: None,
            suspect: None,
            deferred: None,
            wants_events: false,
            change: None,
            positions_due: Instant::now(),
            retry: RetryState::new(seed),
            transaction_timeout,
        }
    }

    pub(super) fn control(&self) -> Control {
        self.consumer.control()
    }

    fn shared(&self) -> &Shared {
        &self.consumer.control.shared
    }

    pub(super) fn has_idle_progress(&self) -> bool {
        self.shared()
            .with(|state| offsets::has_idle_progress(state))
    }

    pub(super) fn renew_offsets(&self) {
        (self.shared()).with(|state| state.buffer.renew_offsets(Instant::now()));
    }

    pub(super) fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    /// Waits between transactions. Positions alone are committed at most once an `interval`.
    pub(super) async fn wait(&mut self, interval: Duration, wants_events: bool) -> Result<Work> {
        self.wants_events = wants_events;
        if let Some(change) = self.change.take().filter(|_| wants_events) {
            return Ok(Work::Change(change));
        }
        if let Some(error) = self.deferred.take() {
            return Err(error);
        }
        if let Some(until) = self
            .retry
            .retry_at()
            .filter(|&until| Instant::now() < until)
        {
            sleep_until(until).await;
        }
        let (shared, due) = (self.consumer.control.shared.clone(), self.positions_due);
        let when = |check: fn(&ConsumerState) -> bool| {
            let shared = &shared;
            async move {
                if Instant::now() < due {
                    sleep_until(due).await;
                }
                shared.wait_for(|state| check(state).then_some(())).await
            }
        };
        tokio::select! {
            biased;
            () = when(offsets::has_fresh_start) => {}
            work = self.recv() => return work,
            () = when(offsets::has_idle_progress) => {}
        }
        self.positions_due = Instant::now() + interval.max(Duration::from_millis(20));
        Ok(Work::Positions)
    }

    /// The consumer's next record, event or end.
    async fn recv(&mut self) -> Result<Work> {
        if !self.wants_events {
            return Ok(self.consumer.recv().await?.map_or(Work::End, Work::Record));
        }
        let received = poll_fn(|cx| self.consumer.receiver.poll_event_or_record(cx)).await?;
        Ok(received.map_or(Work::End, |received| match received {
            Received::Records(Attempt { run, number }) => {
                Work::Record(Delivery::new((run.batch, run.span.slot(), number)))
            }
            Received::Event(event) => {
                Work::Change(PartitionChange::new(*event, &self.consumer.control.shared))
            }
        }))
    }

    /// Begins a transaction that takes records for `interval`, and at most as many as the output
    /// can carry in `longest`.
    pub(super) fn open(&mut self, first: Delivery, interval: Duration, longest: Duration) {
        let revocations = self.shared().with(|state| {
            // One that is under way already ends this transaction too.
            (state.events.revocations()).wrapping_sub(offsets::is_revoking(state).into())
        });
        (self.first, self.revocations) = (Some(first), revocations);
        let now = Instant::now();
        (self.ends_at, self.drained_by) = (now + interval, now + interval + longest);
    }

    /// The transaction's next record, or `None` once it is time to commit. The output so far
    /// will take `drain_time` to be acknowledged.
    pub(super) async fn next(&mut self, drain_time: Duration) -> Option<Message> {
        let delivery = match self.first.take() {
            Some(first) => first,
            None => {
                let received = self.receive(drain_time).await;
                self.ends_at = if received.is_some() {
                    self.ends_at
                } else {
                    Instant::now()
                };
                received?
            }
        };
        if let Some(assignment) = delivery.assignment()
            && !self.taken.contains_key(&assignment)
        {
            let from = self
                .shared()
                .with(|state| state.buffer.partitions().assigned(assignment)?.finished());
            self.taken.insert(assignment, from);
        }
        Some(self.current.insert(delivery).message().clone())
    }

    async fn receive(&mut self, drain_time: Duration) -> Option<Delivery> {
        let (revocations, ends_at) = (self.revocations, self.ends_at);
        let is_wanted = move |state: &mut ConsumerState| state.events.revocations() != revocations;
        let (now, drain_time) = (Instant::now(), drain_time.saturating_mul(self.drain_factor));
        if now >= ends_at || drain_time > self.drained_by - now || self.shared().with(is_wanted) {
            return None;
        }
        if let Some(handled) = self.current.take() {
            handled.ack();
        }
        let shared = self.consumer.control.shared.clone();
        let received = tokio::select! {
            biased;
            received = self.recv() => received,
            () = shared.wait_for(|state| is_wanted(state).then_some(())) => return None,
            () = async { sleep_until(ends_at).await } => return None,
        };
        let delivery = match received.map_err(|e| self.deferred = Some(e)).ok()? {
            Work::Record(delivery) => delivery,
            Work::Change(change) => {
                self.change = Some(change);
                return None;
            }
            Work::Positions | Work::End => return None,
        };
        let is_suspect = |(partition, offset): &(TopicPartition, i64)| {
            *offset == delivery.offset() && *partition == delivery.message().batch.partition
        };
        if self.suspect.as_ref().is_some_and(is_suspect) {
            delivery.put_back();
            return None;
        }
        Some(delivery)
    }

    /// Takes no more records, and counts the last one as handled.
    fn seal(&mut self) {
        if let Some(untaken) = self.first.take() {
            untaken.put_back();
        }
        if let Some(last) = self.current.take() {
            self.suspect = Some((last.message().batch.partition.clone(), last.offset()));
            last.ack();
        }
    }

    /// The offsets to commit, which from then on count as being committed.
    ///
    /// A handler that outlasts the maximum poll interval costs the member its place. It rejoins
    /// now, and if nobody has moved its offsets meanwhile, the work still counts.
    pub(super) async fn claim(&mut self) -> Result<GroupOffsets> {
        self.seal();
        let taken = &self.taken;
        let claim = self.shared().wait_for(|state| offsets::claim(state, taken));
        let Ok(Claim::Granted(offsets, committing)) =
            timeout(self.transaction_timeout, claim).await
        else {
            let message = "the transaction is aborted: a partition that it read was lost or moved";
            return Err(Error::new(ErrorKind::Timeout, message));
        };
        self.committing = Some(committing);
        Ok(offsets)
    }

    /// Waits for a `commit`, and meanwhile tells health why it has not ended. That is the
    /// producer's own problem if it has one, and nothing while its output drains.
    pub(super) async fn watch_commit(
        &self,
        producer: &TransactionalProducer,
        commit: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (mut commit, mut drained_at) = (pin!(commit), Instant::now());
        loop {
            if let Ok(outcome) = timeout(COMMIT_CHECK, &mut commit).await {
                return outcome;
            }
            let now = Instant::now();
            if !producer_drain_time(producer).is_zero() {
                drained_at = now;
            }
            let delay = commit_delay(producer, drained_at, now);
            (self.shared()).with(|state| state.group.transactional.delay = Some(delay));
        }
    }

    /// Waits for a typed record to be `queued`, and meanwhile tells health of an unavailable codec.
    pub(super) async fn watch_codec<T>(
        &self,
        producer: &TransactionalProducer,
        queued: impl Future<Output = T>,
    ) -> T {
        /// Ends the report, also if the caller is cancelled.
        struct Reported<'a>(&'a Input);
        impl Drop for Reported<'_> {
            fn drop(&mut self) {
                (self.0.shared()).with(|state| state.group.transactional.delay = None);
            }
        }
        let (mut queued, mut reported) = (pin!(queued), None);
        loop {
            if let Ok(queued) = timeout(COMMIT_CHECK, &mut queued).await {
                return queued;
            }
            let (health, kind) = (producer.health(), ProblemKind::RegistryUnavailable);
            let problem = health.problems().iter().find(|it| it.kind() == kind);
            let delay = problem.map(|problem| Finding {
                kind,
                cause: problem.cause().clone(),
                since: Instant::now() - problem.age(),
            });
            reported.get_or_insert_with(|| Reported(self));
            (self.shared()).with(|state| state.group.transactional.delay = delay);
        }
    }

    /// Moves the input to where the transaction's outcome leaves it, if that is known.
    pub(super) fn conclude(&mut self, outcome: Result<()>) -> Result<Ended> {
        let is_late = Instant::now() > self.drained_by;
        let delay = (self.shared()).with(|state| state.group.transactional.delay.take());
        let Err(error) = outcome else {
            if !is_late {
                self.drain_factor = self.drain_factor.div_ceil(2);
            }
            let committing = self.committing.take().unwrap_or_default();
            self.shared()
                .with(|state| offsets::note_committed(state, committing));
            self.taken.clear();
            self.retry.succeed();
            return Ok(Ended::Committed);
        };
        self.shared().with(|state| {
            state.counts.failed_commits += 1;
            let failing = delay.filter(|delay| delay.kind == ProblemKind::CommitFailing);
            OngoingError::note(
                &mut state.group.transactional.error,
                error.clone(),
                failing.map_or_else(Instant::now, |delay| delay.since),
            );
        });
        if error.outcome() == Outcome::Unknown {
            return Err(error);
        }
        let refused = self.committing.take().unwrap_or_default();
        if error.code() == Some(ErrorCode::OFFSET_METADATA_TOO_LARGE.0) {
            (self.shared()).with(|state| offsets::note_text_refused(state, &refused));
        }
        if is_late {
            self.drain_factor = self.drain_factor.saturating_mul(2);
        }
        self.retry.back_off(Instant::now());
        self.rewind();
        if !heals(&error) {
            return Err(error);
        }
        tracing::warn!(
            target: "steady_kafka::consumer",
            event = "transaction_rewound",
            group = &*self.consumer.group,
            "{}. Its records will be read again",
            error.to_string().trim_end_matches('.'),
        );
        Ok(Ended::Rewound)
    }

    /// Undoes what the open transaction has taken, unless it may have been committed.
    pub(super) fn rewind(&mut self) {
        if self.committing.is_none() {
            self.seal();
            let taken = std::mem::take(&mut self.taken);
            self.shared().with(|state| offsets::rewind(state, taken));
        }
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        self.shared()
            .with(|state| state.group.transactional.have_ended = true);
    }
}

/// Why a commit has not ended. Its output was last seen draining at `drained_at`.
fn commit_delay(producer: &TransactionalProducer, drained_at: Instant, now: Instant) -> Finding {
    let (health, what) = (producer.health(), "a transaction's commit has not ended");
    let Some(problem) = health.problems().first() else {
        let message = format!("{what}. Check the brokers and the output topics");
        return Finding {
            kind: ProblemKind::CommitFailing,
            cause: Error::new(ErrorKind::Timeout, message),
            since: drained_at,
        };
    };
    Finding {
        kind: match problem.kind() {
            slow @ (ProblemKind::Throttled | ProblemKind::SlowAcknowledgements) => slow,
            _ => ProblemKind::CommitFailing,
        },
        cause: problem.cause().clone().context(what),
        since: now - problem.age(),
    }
}

/// Whether the same records may well commit in another transaction.
pub(crate) fn heals(error: &Error) -> bool {
    let is_passing = match error.code().map(ErrorCode) {
        _ if matches!(
            error.kind(),
            ErrorKind::Timeout | ErrorKind::Network | ErrorKind::Unavailable
        ) =>
        {
            true
        }
        Some(code) => matches!(
            code,
            ErrorCode::ILLEGAL_GENERATION
                | ErrorCode::UNKNOWN_MEMBER_ID
                | ErrorCode::REBALANCE_IN_PROGRESS
                | ErrorCode::STALE_MEMBER_EPOCH
                | ErrorCode::FENCED_MEMBER_EPOCH
                | ErrorCode::TRANSACTION_ABORTABLE
                | ErrorCode::INVALID_TXN_STATE
                | ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
                | ErrorCode::UNKNOWN_PRODUCER_ID
                // A producer that is truly fenced finds that out when it aborts.
                | ErrorCode::INVALID_PRODUCER_EPOCH
                | ErrorCode::PRODUCER_FENCED
        ),
        None => false,
    };
    is_passing && !error.is_fatal()
}
