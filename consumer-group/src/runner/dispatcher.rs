//! Starts the calls that the scheduler and the pace allow, each in a task, and acts on their results.
//!
//! A record is acknowledged here and nowhere else: when its call has succeeded, or its copy is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Finding, inherit_gate};
use steady_kafka_client::{Error, ErrorKind, ProblemKind, Result};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;

use super::blame::{self, Fate};
use super::call::{Handle, Handler, Messages};
use super::context::CallContext;
use super::forward::{self, Forwarded, Forwarder};
use super::handler_error::FailureKind;
use super::intake::Held;
use super::pace::{Pace, Turn, Wait};
use super::scheduler::{History, Id, Ids, Scheduler};
use super::{HandlerError, Plan, Retry};
use crate::Control;
use crate::buffer::{AssignmentId, FailingRecord, PartitionId};
use crate::health::{CallSampler, CallTimer, Notice};

/// How long handlers that are cut off get to be dropped. Only one that blocks its thread needs more.
const DROP_TIME: Duration = Duration::from_millis(250);

pub(super) enum TaskEnd {
    Called {
        ids: Ids,
        turn: Turn,
        /// The error, and whether the handler had learnt of a revocation or a shutdown from its context.
        failure: Option<Box<(HandlerError, bool)>>,
        /// Keeps the states from being flushed until the records are settled.
        in_use: Vec<OwnedRwLockReadGuard<()>>,
    },
    Forwarded(Id, Forwarded),
}

pub(super) struct Dispatcher<S, H> {
    tasks: JoinSet<TaskEnd>,
    pub(super) scheduler: Scheduler<AssignmentId, Held<S>>,
    pace: Pace,
    handler: Arc<Handler<H>>,
    forwarder: Option<Arc<Forwarder>>,
    retry: Retry,
    rng: fastrand::Rng,
    control: Control,
    outage: Notice,
    sampler: CallSampler,
    /// Until when the pace holds back a call that is due.
    paced_until: Option<Instant>,
    is_resting: bool,
    finished: u64,
}

impl<S: Send + Sync + 'static, H: Handle<S>> Dispatcher<S, H> {
    pub(super) fn new(
        plan: Plan,
        handler: Handler<H>,
        forwarder: Option<Forwarder>,
        control: Control,
    ) -> Self {
        Self {
            tasks: JoinSet::new(),
            scheduler: Scheduler::new(plan.batch_max()),
            pace: Pace::new(plan.concurrency, plan.rate, plan.retry, Instant::now()),
            handler: Arc::new(handler),
            forwarder: forwarder.map(Arc::new),
            retry: plan.retry,
            rng: fastrand::Rng::with_seed(control.cluster.environment().seed()),
            outage: control.notices.reserve(),
            sampler: control.handler_times.sampler(),
            control,
            paced_until: None,
            is_resting: false,
            finished: 0,
        }
    }

    /// How many calls are running.
    pub(super) fn running(&self) -> usize {
        self.pace.running()
    }

    /// How many records it has acknowledged.
    pub(super) fn finished(&self) -> u64 {
        self.finished
    }

    /// When there is next something to do, if no task ends and no record comes before.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let times = self.scheduler.poll_timeout().into_iter();
        times.chain(self.paced_until).min()
    }

    /// Starts every call that may start. Returns whether any records went back to the consumer.
    pub(super) fn dispatch(&mut self, may_be_more: bool) -> bool {
        self.paced_until = None;
        if self.pace.outage().is_none() {
            self.scheduler.recall();
        }
        while self.scheduler.has_call(may_be_more) || self.scheduler.has_set_aside() {
            match self.pace.wait(self.scheduler.next_call_len(), Instant::now) {
                None if self.scheduler.has_call(false) => self.start_call(),
                // Every record has had its turn as the probe.
                None => self.scheduler.recall(),
                Some(Wait::ForACall) => break,
                Some(Wait::Until(at)) => {
                    self.paced_until = Some(at);
                    self.scheduler.delay_batch(at);
                    break;
                }
            }
        }
        if let Some(outage) = self.pace.outage() {
            (self.scheduler).postpone(outage.probe_at.unwrap_or_else(Instant::now));
            if self.scheduler.len() == 0 {
                self.pace.forget_outage();
                self.outage.set(None);
            }
        }
        let is_resting = self.paced_until.is_some() && self.pace.running() == 0;
        if std::mem::replace(&mut self.is_resting, is_resting) != is_resting {
            (self.control.shared).with(|state| state.buffer.is_receiver_resting = is_resting);
        }
        let given_back = std::iter::from_fn(|| self.scheduler.poll_given_back());
        given_back.map(|held| held.delivery.put_back()).count() > 0
    }

    fn start_call(&mut self) {
        let ids = self.scheduler.start_call();
        let records = || ids.iter().filter_map(|&id| self.scheduler.get(id));
        let (mut messages, mut attempt) = (Messages::with_capacity(ids.len()), 1);
        // In the order of their partitions, so that no two calls deadlock.
        let mut locks = BTreeMap::new();
        for (held, history) in records() {
            attempt = attempt.max(attempts_of(held, history).saturating_add(1));
            messages.push(held.original().clone());
            locks.extend(held.state_lock());
        }
        let context = H::Context::new(records().map(|(held, _)| held.for_call()), attempt);
        let Some(context) = context.filter(|_| !messages.is_empty()) else {
            return;
        };
        let locks = (!locks.is_empty()).then(|| Box::pin(use_states(locks)));
        let turn = self.pace.start(ids.len(), Instant::now);
        let (handler, timer) = (self.handler.clone(), self.sampler.next_call());
        self.tasks.spawn(inherit_gate(async move {
            let in_use = match locks {
                Some(locks) => locks.await,
                None => Vec::new(),
            };
            let timer = timer.map(CallTimer::start);
            let result = handler.call(messages, context.share(), attempt).await;
            drop(timer);
            let failure = result
                .err()
                .map(|it| Box::new((it, context.was_told_to_stop())));
            TaskEnd::Called {
                ids,
                turn,
                failure,
                in_use,
            }
        }));
    }

    /// The next task that ends, if any runs. Cancelling it loses nothing.
    pub(super) async fn next_end(&mut self) -> Option<Result<TaskEnd, JoinError>> {
        self.tasks.join_next().await
    }

    pub(super) fn try_next_end(&mut self) -> Option<Result<TaskEnd, JoinError>> {
        self.tasks.try_join_next()
    }

    /// An error is a record that can be neither finished nor skipped.
    pub(super) fn handle_end(&mut self, end: TaskEnd) -> Result<()> {
        match end {
            TaskEnd::Called {
                ids,
                turn,
                failure,
                in_use,
            } => {
                let had_outage = self.pace.outage().is_some();
                match failure.map(|it| *it) {
                    None => {
                        self.pace.succeed(turn);
                        ids.iter().for_each(|&id| self.finish(id));
                    }
                    Some((error, was_told_to_stop)) => {
                        self.handle_failure(&ids, turn, error, was_told_to_stop)
                    }
                }
                drop(in_use);
                if had_outage && self.pace.outage().is_none() {
                    self.outage.set(None);
                }
            }
            TaskEnd::Forwarded(id, Forwarded::Stored) => self.finish(id),
            TaskEnd::Forwarded(id, Forwarded::Abandoned) => {
                self.scheduler.abandon(id, Instant::now())
            }
            TaskEnd::Forwarded(id, Forwarded::Stuck(error)) => {
                self.scheduler.abandon(id, Instant::now());
                return Err(error);
            }
        }
        Ok(())
    }

    fn finish(&mut self, id: Id) {
        self.finished += 1;
        if let Some(held) = self.scheduler.finish(id) {
            held.delivery.ack();
        }
    }

    fn handle_failure(
        &mut self,
        ids: &[Id],
        turn: Turn,
        error: HandlerError,
        was_told_to_stop: bool,
    ) {
        let now = Instant::now();
        let is_outage = self.pace.fail(turn, error.kind(), &mut self.rng, now);
        if was_told_to_stop && !is_outage && !error.is_permanent() {
            return ids.iter().for_each(|&id| self.scheduler.interrupt(id, now));
        }
        let histories = ids.iter().filter_map(|&id| Some(self.scheduler.get(id)?.1));
        let mut histories = Vec::from_iter(histories);
        let fates = match self.pace.outage().filter(|_| is_outage) {
            Some(outage) => {
                self.report_outage(&error, outage.since);
                // Its own records may be why it hangs, and would then make the outage last for ever.
                if turn.is_probe && error.kind() == FailureKind::TimedOut {
                    for (&id, history) in ids.iter().zip(&mut histories) {
                        history.batch_max = ids.len().div_ceil(2);
                        self.scheduler.set_aside(id);
                    }
                }
                histories.into_iter().map(Fate::Retry).collect()
            }
            None => blame::judge(&error, &histories, self.retry, &mut self.rng, now),
        };
        let mut given_up = None;
        for (&id, fate) in ids.iter().zip(fates) {
            match fate {
                Fate::GiveUp => given_up = Some(id),
                Fate::Retry(history) => {
                    let retry_at = history.rests_until.or(Some(now));
                    self.note_failure(id, &error, history.failures, retry_at, now);
                    self.scheduler.retry(id, history, now);
                }
            }
        }
        if let Some(id) = given_up {
            self.give_up(id, error, now);
        }
    }

    fn give_up(&mut self, id: Id, error: HandlerError, now: Instant) {
        self.note_failure(id, &error, 1, None, now);
        let Some((held, history)) = self.scheduler.get(id) else {
            return;
        };
        let (record, attempt) = (
            held.for_call(),
            attempts_of(held, history).saturating_add(1),
        );
        let forwarder = self.forwarder.clone();
        self.tasks.spawn(inherit_gate(async move {
            let forwarded = match forwarder {
                Some(forwarder) => forwarder.forward(record, attempt, error).await,
                None => forward::nowhere_to_go(
                    forward::describe(record.original(), attempt, &error),
                    error,
                ),
            };
            TaskEnd::Forwarded(id, forwarded)
        }));
    }

    /// Tells health and the poll timer that a record has come back from its handler.
    fn note_failure(
        &self,
        id: Id,
        error: &HandlerError,
        attempts: u32,
        retry_at: Option<Instant>,
        now: Instant,
    ) {
        let Some((held, history)) = self.scheduler.get(id) else {
            return;
        };
        let attempt = attempts_of(held, history).saturating_add(1);
        let last_error = forward::describe(held.original(), attempt, error);
        if attempts > history.failures {
            tracing::debug!(target: "steady_kafka::runner", event = "retry", "{last_error}");
        }
        let failing = FailingRecord {
            attempts,
            last_error,
            since: now,
            retry_at,
        };
        if let Some(assignment) = held.delivery.assignment() {
            let offset = held.delivery.offset();
            (self.control.shared)
                .with(|state| state.buffer.note_failure(assignment, offset, failing));
        }
    }

    fn report_outage(&self, error: &HandlerError, since: Instant) {
        let message = format!(
            "the runner is paused until something that its handler depends on is back: {}",
            error.summary()
        );
        self.outage.set(Some(Finding {
            kind: ProblemKind::DependencyUnavailable,
            cause: Error::new(ErrorKind::Handler, message),
            since,
        }));
    }

    pub(super) async fn cut_off(&mut self) {
        let handlers = self.tasks.len();
        if handlers > 0 {
            tracing::warn!(
                target: "steady_kafka::runner",
                event = "handlers_cut_off",
                handlers,
                "{handlers} handlers were still running at the end, and have been stopped. \
                 Their records are not acknowledged",
            );
            let _ = tokio::time::timeout(DROP_TIME, self.tasks.shutdown()).await;
        }
    }
}

async fn use_states(
    locks: BTreeMap<PartitionId, Arc<RwLock<()>>>,
) -> Vec<OwnedRwLockReadGuard<()>> {
    let mut in_use = Vec::with_capacity(locks.len());
    for lock in locks.into_values() {
        in_use.push(lock.read_owned().await);
    }
    in_use
}

/// The attempts that a record has spent, in all topics.
fn attempts_of<S>(held: &Held<S>, history: History) -> u32 {
    held.earlier_attempts().saturating_add(history.failures)
}
