//! Makes up the calls that the scheduler and the pace allow, and acts on their results.
//!
//! A record is acknowledged here and nowhere else: when its call has succeeded, or its copy is stored.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use steady_kafka_client::internal::{Finding, inherit_gate};
use steady_kafka_client::{Error, ErrorKind, ProblemKind, Result};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::blame::{self, Fate};
use super::call::{Call, FailedCall, Ticket, abrupt, drop_elsewhere};
use super::context::CallContext;
use super::forward::{self, Forwarded, Forwarder};
use super::handler_error::FailureKind;
use super::intake::Held;
use super::pace::{Pace, Turn, Wait};
use super::scheduler::{Id, Scheduler};
use super::{HandlerError, Plan, Retry};
use crate::Control;
use crate::buffer::{AssignmentId, FailingRecord};
use crate::health::{CallSampler, Notice};

pub(super) struct Dispatcher<S> {
    pub(super) scheduler: Scheduler<AssignmentId, Held<S>>,
    pace: Pace,
    forwarder: Option<Arc<Forwarder>>,
    forwards: JoinSet<(Id, Forwarded)>,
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

impl<S: Send + Sync + 'static> Dispatcher<S> {
    pub(super) fn new(plan: Plan, forwarder: Option<Forwarder>, control: Control) -> Self {
        Self {
            scheduler: Scheduler::new(plan.batch_max()),
            pace: Pace::new(plan.rate, plan.retry, Instant::now()),
            forwarder: forwarder.map(Arc::new),
            forwards: JoinSet::new(),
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

    /// Whether a call may start now, which needs a task that `is_free`.
    #[inline(always)]
    pub(super) fn is_call_due(&mut self, is_free: bool, may_be_more: bool) -> bool {
        self.paced_until = None;
        if self.pace.outage().is_none() {
            self.scheduler.recall();
        }
        while (self.scheduler.has_call(may_be_more) || self.scheduler.has_set_aside()) && is_free {
            match self.pace.wait(self.scheduler.next_call_len(), Instant::now) {
                None if self.scheduler.has_call(false) => return true,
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
        false
    }

    /// Acts on a wait, and gives back what cannot wait. Returns whether any records went back.
    #[inline(always)]
    pub(super) fn tidy(&mut self) -> bool {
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
        let mut has_given_back = false;
        while let Some(held) = self.scheduler.poll_given_back() {
            held.delivery.put_back();
            has_given_back = true;
        }
        has_given_back
    }

    /// Makes `call` the one that [is due](Self::is_call_due). Its end must be [handled](Self::handle_end).
    #[inline(always)]
    pub(super) fn start_call<C: CallContext<S>>(&mut self, call: &mut Call<C>) {
        self.scheduler.start_call(&mut call.ticket.ids);
        let ids = &call.ticket.ids;
        let records = || ids.iter().filter_map(|&id| self.scheduler.get(id));
        call.attempt = 1;
        for (held, history) in records() {
            call.attempt = call.attempt.max(held.attempt(history));
            call.messages.push(held.original().clone());
            if let Some((partition, lock)) = held.state_lock() {
                call.states.insert(partition, lock);
            }
        }
        call.context = C::new(records().map(|(held, _)| held.for_call()), call.attempt);
        call.timer = self.sampler.next_call();
        call.ticket.turn = self.pace.start(ids.len(), Instant::now);
    }

    #[inline(always)]
    pub(super) fn handle_end(&mut self, call: &mut Ticket) {
        let had_outage = self.pace.outage().is_some();
        match call.failure.take() {
            None => {
                self.pace.succeed(call.turn);
                for &id in &call.ids {
                    self.finish(id);
                }
            }
            Some(failed) => {
                let now = Instant::now();
                match self.handle_failure(&call.ids, call.turn, &failed, now) {
                    Some(id) => self.give_up(id, *failed, now),
                    None => drop_elsewhere(failed),
                }
            }
        }
        call.in_use.clear();
        if had_outage && self.pace.outage().is_none() {
            self.outage.set(None);
        }
    }

    /// Ready when a record's way to another topic has ended. An error is a record that can be
    /// neither finished nor skipped.
    pub(super) fn poll_forwarded(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(ended) = ready!(self.forwards.poll_join_next(cx)) else {
            return Poll::Pending;
        };
        match ended.map_err(|error| abrupt("a dead letter's", &error))? {
            (id, Forwarded::Stored) => self.finish(id),
            (id, Forwarded::Abandoned) => self.scheduler.abandon(id, Instant::now()),
            (id, Forwarded::Stuck(error)) => {
                self.scheduler.abandon(id, Instant::now());
                return Poll::Ready(Err(error));
            }
        }
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn finish(&mut self, id: Id) {
        self.finished += 1;
        if let Some(held) = self.scheduler.finish(id) {
            held.delivery.ack();
        }
    }

    /// Returns the record that is to be given up, if there is one.
    fn handle_failure(
        &mut self,
        ids: &[Id],
        turn: Turn,
        failed: &FailedCall,
        now: Instant,
    ) -> Option<Id> {
        let error = &failed.error;
        let is_outage = self.pace.fail(turn, error.kind(), &mut self.rng, now);
        if failed.was_told_to_stop && !is_outage && !error.is_permanent() {
            ids.iter().for_each(|&id| self.scheduler.interrupt(id, now));
            return None;
        }
        let histories = ids.iter().filter_map(|&id| Some(self.scheduler.get(id)?.1));
        let mut histories = Vec::from_iter(histories);
        let fates = match self.pace.outage().filter(|_| is_outage) {
            Some(outage) => {
                self.report_outage(error, outage.since);
                // Its own records may be why it hangs, and would then make the outage last for ever.
                if turn.is_probe && error.kind() == FailureKind::TimedOut {
                    for (&id, history) in ids.iter().zip(&mut histories) {
                        history.batch_max = ids.len().div_ceil(2);
                        self.scheduler.set_aside(id);
                    }
                }
                histories.into_iter().map(Fate::Retry).collect()
            }
            None => blame::judge(error, &histories, self.retry, &mut self.rng, now),
        };
        let mut given_up = None;
        for (&id, fate) in ids.iter().zip(fates) {
            match fate {
                Fate::GiveUp => given_up = Some(id),
                Fate::Retry(history) => {
                    let retry_at = history.rests_until.or(Some(now));
                    self.note_failure(id, error, history.failures, retry_at, now);
                    self.scheduler.retry(id, history, now);
                }
            }
        }
        given_up
    }

    fn give_up(&mut self, id: Id, failed: FailedCall, now: Instant) {
        self.note_failure(id, &failed.error, 1, None, now);
        let Some((held, history)) = self.scheduler.get(id) else {
            return drop_elsewhere(failed);
        };
        let (record, attempt) = (held.for_call(), held.attempt(history));
        let forwarder = self.forwarder.clone();
        self.forwards.spawn(inherit_gate(async move {
            let FailedCall { error, cause, .. } = failed;
            let forwarded = match forwarder {
                Some(forwarder) => forwarder.forward(record, attempt, error, cause).await,
                None => forward::nowhere_to_go(
                    forward::describe(record.original(), attempt, &error),
                    cause,
                ),
            };
            (id, forwarded)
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
        let last_error = forward::describe(held.original(), held.attempt(history), error);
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

    /// How many calls are running, and how many records are on their way to another topic.
    pub(super) fn unfinished(&self) -> usize {
        self.pace.running() + self.forwards.len()
    }
}
