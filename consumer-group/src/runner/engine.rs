//! The way from the consumer to the next call. The runner's driver and the worker of a streak share
//! it behind a lock.
//!
//! It asks for a record only when the next call has room for one and no held record can fill it, so
//! the queue grows only behind keys that are busy.

use std::task::{Context, Poll, Waker};

use steady_kafka_client::{Error, Result};
use tokio::time::Instant;

use super::Plan;
use super::call::{Call, Ticket, drop_elsewhere};
use super::context::CallContext;
use super::dispatcher::Dispatcher;
use super::intake::Intake;
use super::scheduler::DispatchMode;
use super::state::States;
use super::streak::{Streak, StreakId};
use crate::Control;
use crate::buffer::{Approach, AssignmentId, ConsumerState, Ownership};

/// Whatever it waits for wakes the driver, whoever was the last to look.
pub(super) struct Engine<S> {
    pub(super) dispatcher: Dispatcher<S>,
    states: States<S>,
    intake: Intake,
    control: Control,
    plan: Plan,
    streak: Streak,
    driver: Waker,
    /// How many of the consumer's changes it has acted on.
    changes: Option<u64>,
    /// Whether the source has said that there is no more. Records that go back change that.
    is_dry: bool,
    approach: Approach,
    shutdown_by: Option<Instant>,
    has_ended: bool,
    error: Option<Error>,
}

/// What a worker leaves to the driver.
pub(super) struct WorkerEnd {
    /// That of its last call, unless it has settled that call itself.
    pub(super) ticket: Option<Ticket>,
    pub(super) streak: Option<StreakId>,
    pub(super) was_quick: bool,
}

impl<S: Send + Sync + 'static> Engine<S> {
    pub(super) fn new(
        intake: Intake,
        states: States<S>,
        dispatcher: Dispatcher<S>,
        plan: Plan,
        control: Control,
    ) -> Self {
        Self {
            dispatcher,
            states,
            intake,
            control,
            plan,
            streak: Streak::default(),
            driver: Waker::noop().clone(),
            changes: None,
            is_dry: false,
            approach: Approach::default(),
            shutdown_by: None,
            has_ended: false,
            error: None,
        }
    }

    pub(super) fn set_driver(&mut self, waker: &Waker) {
        self.driver.clone_from(waker);
    }

    /// For the driver, which has this many `workers`: the first call of another, and its streak.
    pub(super) fn first_call<C: CallContext<S>>(
        &mut self,
        workers: usize,
    ) -> Option<(Call<C>, Option<StreakId>)> {
        let is_free = workers < self.plan.concurrency && !self.streak.is_on();
        let mut call = Call::default();
        (self.next_call(is_free, &mut call)).then(|| (call, self.streak.try_begin()))
    }

    /// Makes `call` the next one of a streak. If there is none, its worker must end.
    #[inline(always)]
    pub(super) fn further_call<C: CallContext<S>>(
        &mut self,
        id: StreakId,
        call: &mut Call<C>,
    ) -> bool {
        self.streak.go_on(id) && self.next_call(true, call)
    }

    /// A call of the streak has to wait, so the driver is to start the next ones.
    pub(super) fn end_streak(&mut self, id: StreakId) {
        self.streak.end(id);
        self.driver.wake_by_ref();
    }

    pub(super) fn handle_end(&mut self, end: WorkerEnd) {
        self.streak.handle_end(end.streak, end.was_quick);
        if let Some(mut ticket) = end.ticket {
            self.dispatcher.handle_end(&mut ticket);
        }
    }

    /// Takes records until there is a call for a task that `is_free`, or no more are to be had now.
    #[inline(always)]
    fn next_call<C: CallContext<S>>(&mut self, is_free: bool, call: &mut Call<C>) -> bool {
        loop {
            // A handler's own seek or shutdown must stop the very next record.
            let changes = Some(self.control.shared.changes());
            if std::mem::replace(&mut self.changes, changes) != changes {
                self.handle_change();
            }
            let may_be_more = self.may_take_more() && self.approach != Approach::Delivered;
            let is_due = self.dispatcher.is_call_due(is_free, may_be_more);
            if is_due {
                self.dispatcher.start_call(call);
            }
            self.is_dry &= !self.dispatcher.tidy();
            self.states.release_settled();
            if is_due {
                return true;
            }
            let waiting = self.dispatcher.scheduler.len() - self.dispatcher.running();
            self.intake.limit_read_ahead(waiting);
            if !self.wants_more(is_free) || self.poll_record().is_pending() {
                return false;
            }
        }
    }

    #[inline(always)]
    fn may_take_more(&self) -> bool {
        let taken = self.dispatcher.finished() + self.dispatcher.scheduler.len() as u64;
        taken < self.plan.stop_after && !self.is_dry && self.shutdown_by.is_none()
    }

    /// A batch is gathered even while every handler is busy, so that it is ready when one is free.
    #[inline(always)]
    fn wants_more(&mut self, is_free: bool) -> bool {
        self.may_take_more()
            && (self.plan.batches.is_some() || is_free)
            && !self.dispatcher.scheduler.is_call_full()
    }

    #[inline(always)]
    fn poll_record(&mut self) -> Poll<()> {
        let cx = &mut Context::from_waker(&self.driver);
        match self.intake.poll_recv(cx) {
            Poll::Pending => return Poll::Pending,
            Poll::Ready(Ok(Some(delivery))) => {
                if let Some((place, held)) = self.intake.admit(delivery, &self.states) {
                    let lingers_until = self.plan.batches.map(|it| Instant::now() + it.wait);
                    self.dispatcher.scheduler.admit(place, held, lingers_until);
                }
            }
            Poll::Ready(Ok(None)) => self.is_dry = true,
            Poll::Ready(Err(error)) if self.intake.ends_the_runner(&error) => self.stop(error),
            Poll::Ready(Err(_)) => {}
        }
        Poll::Ready(())
    }

    /// Ready when a record's way to another topic has ended, or the keeper of a state.
    pub(super) fn poll_other_tasks(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let ended = match self.dispatcher.poll_forwarded(cx) {
            Poll::Pending => self.states.poll_end(cx),
            ended => ended,
        };
        ended.map(|ended| ended.unwrap_or_else(|error| self.stop(error)))
    }

    /// When the driver is to call [`handle_timeout`](Self::handle_timeout). A streak may bring an
    /// earlier time, which the driver then learns of at the streak's next check.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let times = [
            self.dispatcher.poll_timeout(),
            self.streak.poll_timeout(),
            self.shutdown_by,
        ];
        times.into_iter().flatten().min()
    }

    /// Returns whether the time for the shutdown is over.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> bool {
        self.dispatcher.scheduler.handle_timeout(now);
        self.streak.handle_timeout(now);
        self.shutdown_by.is_some_and(|by| by <= now)
    }

    pub(super) fn is_over(&self) -> bool {
        // Once a member has left, its handlers could only run beside those of the next owner.
        if self.has_ended && self.control.store.is_some() {
            return true;
        }
        let is_last = (self.is_dry && self.states.have_chosen_positions())
            || self.shutdown_by.is_some()
            || self.dispatcher.finished() >= self.plan.stop_after;
        let is_done = is_last && self.dispatcher.scheduler.len() == 0;
        if is_done && self.shutdown_by.is_none() {
            // This has the states flushed.
            self.control.abandon();
        }
        is_done && !self.states.is_busy()
    }

    #[cold]
    fn handle_change(&mut self) {
        let now = Instant::now();
        self.is_dry = false;
        self.control.shared.with(|state| {
            self.shutdown_by = state.lifecycle.shutdown_by();
            self.approach = state.lifecycle.approach;
            self.has_ended = state.lifecycle.end().is_some();
            let mode_of = |assignment| dispatch_mode(state, assignment);
            self.dispatcher.scheduler.handle_change(mode_of, now);
        });
        self.states.handle_change();
    }

    /// Shuts down, and keeps `error` for the end.
    #[cold]
    pub(super) fn stop(&mut self, error: Error) {
        match self.error {
            None => self.error = Some(error),
            // Its source may be the program's own error.
            Some(_) => drop_elsewhere(error),
        }
        self.control.abandon();
    }

    /// How the runner has ended.
    pub(super) fn result(&self) -> Result<()> {
        match &self.error {
            Some(error) => Err(error.clone()),
            None if self.shutdown_by.is_some() => self.states.check_flushed(),
            None => Ok(()),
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
