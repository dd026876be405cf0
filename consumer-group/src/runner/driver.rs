//! The loop around the scheduler. It runs in a task of its own, and so does each attempt.
//!
//! It asks for a record only when a handler is free and no held record can run, so the queue
//! grows only behind keys that are busy.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use steady_kafka_client::internal::{inherit_gate, sleep_until_some};
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;

use super::attempt::{AttemptResult, Work};
use super::scheduler::{DispatchMode, Id, Place, Scheduler};
use super::source::Source;
use super::{HandlerError, Order, Plan};
use crate::buffer::{AssignmentId, ConsumerState, FailingRecord, Ownership};
use crate::consumer::Delivery;
use crate::control::Control;
use crate::message::Message;

/// Once this many records wait in a runner, it takes more only from partitions that have fewer in
/// it than there are handlers. The memory budget counts their bytes, and this bounds their bookkeeping.
const WAITING_MAX: usize = 100_000;
/// How long handlers that are cut off get to be dropped. Only one that blocks its thread needs more.
const DROP_TIME: Duration = Duration::from_millis(250);

pub(super) struct Driver<H> {
    attempts: JoinSet<(Id, AttemptResult)>,
    scheduler: Scheduler<AssignmentId, Delivery>,
    source: Source,
    control: Control,
    plan: Plan,
    work: Arc<Work<H>>,
    rng: fastrand::Rng,
    /// How many records of one partition the buffer has been told to hand over at a time.
    outstanding_max: usize,
    finished: u64,
    /// Whether the source has said that there is no more. Records that go back change that.
    is_dry: bool,
    shutdown_by: Option<Instant>,
    has_ended: bool,
    error: Option<Error>,
}

impl<H, F> Driver<H>
where
    H: Fn(Message) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send + 'static,
{
    pub(super) fn new(source: Source, plan: Plan, work: Arc<Work<H>>) -> Self {
        let control = source.control();
        Self {
            attempts: JoinSet::new(),
            scheduler: Scheduler::new(plan.concurrency),
            rng: fastrand::Rng::with_seed(control.cluster.environment().seed()),
            source,
            control,
            plan,
            work,
            outstanding_max: 0,
            finished: 0,
            is_dry: false,
            shutdown_by: None,
            has_ended: false,
            error: None,
        }
    }

    /// Returns once it holds nothing more, or can wait no longer. The consumer is yet to be closed.
    ///
    /// The caller is often `main`, which is on no worker, and so would wake a thread for each record.
    pub(super) async fn run_apart(self) -> Result<()> {
        let mut task = JoinSet::from_iter([inherit_gate(self.run())]);
        let ended = task.join_next().await;
        ended.map_or(Ok(()), |ended| {
            ended.map_err(|error| abrupt("the runner's", &error))?
        })
    }

    async fn run(mut self) -> Result<()> {
        let shared = self.control.shared.clone();
        let mut changed = pin!(shared.changed());
        let mut is_changed = true;
        loop {
            // Asked again here, so that a handler's own seek or shutdown stops the very next record.
            if std::mem::take(&mut is_changed) || changed.as_mut().now_or_never().is_some() {
                changed.set(shared.changed());
                self.handle_change();
            }
            self.dispatch();
            self.limit_read_ahead();
            if self.is_over() {
                break;
            }
            let (wants_more, retry_at) = (self.wants_more(), self.scheduler.poll_timeout());
            tokio::select! {
                biased;
                () = &mut changed => is_changed = true,
                () = sleep_until_some(self.shutdown_by) => break,
                () = sleep_until_some(retry_at) => self.scheduler.handle_timeout(Instant::now()),
                Some(ended) = self.attempts.join_next() => match ended {
                    Ok((id, result)) => self.handle_result(id, result),
                    Err(error) => {
                        self.stop(abrupt("a handler's", &error));
                        break;
                    }
                },
                received = self.source.recv(), if wants_more => match received {
                    Ok(Some(delivery)) => self.admit(delivery),
                    Ok(None) => self.is_dry = true,
                    Err(error) => self.stop(error),
                },
            }
        }
        self.cut_off().await;
        self.error.map_or(Ok(()), Err)
    }

    fn limit_read_ahead(&mut self) {
        let waiting = self.scheduler.len() - self.scheduler.running();
        let was_crowded = self.outstanding_max == self.plan.concurrency;
        let max = match self.plan.order {
            Order::Partition => 1,
            _ if waiting >= WAITING_MAX || (was_crowded && waiting >= WAITING_MAX / 2) => {
                self.plan.concurrency
            }
            Order::Key | Order::None => usize::MAX,
        };
        if std::mem::replace(&mut self.outstanding_max, max) != max {
            self.control
                .shared
                .with(|state| state.buffer.read_ahead(max));
        }
    }

    fn wants_more(&self) -> bool {
        self.scheduler.running() < self.plan.concurrency
            && self.finished + (self.scheduler.len() as u64) < self.plan.stop_after
            && !self.is_dry
            && self.shutdown_by.is_none()
    }

    fn is_over(&self) -> bool {
        let is_last =
            self.is_dry || self.shutdown_by.is_some() || self.finished >= self.plan.stop_after;
        // Once a member has left, its handlers could only run beside those of the next owner.
        let has_left = self.has_ended && matches!(self.source, Source::Member(_));
        (is_last && self.scheduler.len() == 0) || has_left
    }

    fn admit(&mut self, delivery: Delivery) {
        let Some(partition) = delivery.assignment() else {
            return;
        };
        let place = Place {
            partition,
            offset: delivery.offset(),
            lane: lane(self.plan.order, &delivery),
        };
        self.scheduler.admit(place, delivery);
    }

    fn dispatch(&mut self) {
        while let Some(delivery) = self.scheduler.poll_given_back() {
            delivery.put_back();
            self.is_dry = false;
        }
        while let Some((id, delivery, attempt)) = self.scheduler.poll_start() {
            let (work, message) = (self.work.clone(), delivery.message().clone());
            self.attempts.spawn(inherit_gate(async move {
                (id, work.attempt(message, attempt).await)
            }));
        }
    }

    fn handle_result(&mut self, id: Id, result: AttemptResult) {
        match result {
            AttemptResult::Finished => {
                self.finished += 1;
                if let Some(delivery) = self.scheduler.handle_finish(id) {
                    delivery.ack();
                }
            }
            AttemptResult::Again { attempt, error } => {
                tracing::debug!(target: "steady_kafka::runner", event = "retry", "{error}");
                let now = Instant::now();
                let retry_at = now + self.plan.retry.delay(attempt, &mut self.rng);
                if let Some(delivery) = self.scheduler.get(id)
                    && let Some(assignment) = delivery.assignment()
                {
                    let failing = FailingRecord {
                        attempts: attempt,
                        last_error: error,
                        since: now,
                        retry_at,
                    };
                    self.control.shared.with(|state| {
                        state
                            .buffer
                            .note_failure(assignment, delivery.offset(), failing)
                    });
                }
                self.scheduler.handle_failure(id, Some(retry_at), now);
            }
            AttemptResult::Stuck(error) => {
                self.scheduler.handle_failure(id, None, Instant::now());
                self.stop(error);
            }
        }
    }

    fn handle_change(&mut self) {
        let now = Instant::now();
        self.is_dry = false;
        self.control.shared.with(|state| {
            (self.shutdown_by, self.has_ended) = (
                state.lifecycle.shutdown_by(),
                state.lifecycle.end().is_some(),
            );
            self.scheduler
                .handle_change(|assignment| dispatch_mode(state, assignment), now);
        });
    }

    /// Shuts down, and returns `error` at the end.
    fn stop(&mut self, error: Error) {
        self.error.get_or_insert(error);
        self.control.abandon();
    }

    async fn cut_off(&mut self) {
        let handlers = self.attempts.len();
        if handlers > 0 {
            tracing::warn!(
                target: "steady_kafka::runner",
                event = "handlers_cut_off",
                handlers,
                "{handlers} handlers were still running at the end, and have been stopped. \
                 Their records are not acknowledged",
            );
            let _ = tokio::time::timeout(DROP_TIME, self.attempts.shutdown()).await;
        }
    }
}

fn dispatch_mode(state: &ConsumerState, assignment: AssignmentId) -> DispatchMode {
    let partition = state.buffer.partitions().assigned(assignment);
    match partition.map(|it| (it.ownership(), it.is_paused())) {
        None => DispatchMode::Void,
        Some((Ownership::Lost, _) | (_, true)) => DispatchMode::Stop,
        Some((Ownership::Owned, _)) if state.lifecycle.shutdown_by().is_none() => {
            DispatchMode::Flow
        }
        Some(_) => DispatchMode::Drain,
    }
}

fn abrupt(whose: &str, error: &JoinError) -> Error {
    let message = format!("{whose} task has ended abruptly: {error}");
    Error::new(ErrorKind::Handler, message)
}

/// Two keys with the same hash would only wait for each other, so the key itself need not be kept.
fn lane(order: Order, message: &Message) -> Option<u64> {
    let key = match order {
        Order::Partition => None,
        Order::Key => message.key(),
        Order::None => return None,
    };
    let mut hasher = DefaultHasher::new();
    (&message.batch.partition, key).hash(&mut hasher);
    Some(hasher.finish())
}
