//! The runner's loop, which runs in a task of its own.
//!
//! It asks for a record only when the next call has room for one and no held record can fill it, so
//! the queue grows only behind keys that are busy.

use std::pin::pin;

use futures::future::poll_immediate;
use steady_kafka_client::internal::{inherit_gate, sleep_until_some};
use steady_kafka_client::{Error, Result};
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;

use super::Plan;
use super::call::{Handle, abrupt};
use super::dispatcher::{Dispatcher, TaskEnd};
use super::intake::Intake;
use super::scheduler::DispatchMode;
use super::state::States;
use crate::buffer::{Approach, AssignmentId, ConsumerState, Ownership};
use crate::{Control, Delivery};

pub(super) struct Driver<S, H> {
    dispatcher: Dispatcher<S, H>,
    states: States<S>,
    intake: Intake,
    control: Control,
    plan: Plan,
    /// Whether the source has said that there is no more. Records that go back change that.
    is_dry: bool,
    approach: Approach,
    shutdown_by: Option<Instant>,
    has_ended: bool,
    error: Option<Error>,
}

impl<S: Send + Sync + 'static, H: Handle<S>> Driver<S, H> {
    pub(super) fn new(
        intake: Intake,
        states: States<S>,
        dispatcher: Dispatcher<S, H>,
        plan: Plan,
        control: Control,
    ) -> Self {
        Self {
            dispatcher,
            states,
            intake,
            control,
            plan,
            is_dry: false,
            approach: Approach::default(),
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
        let (mut timer, mut wake_at) = (pin!(sleep_until_some(None)), None);
        loop {
            if std::mem::take(&mut is_changed) {
                changed.set(shared.changed());
                self.handle_change();
            }
            let may_be_more = self.may_take_more() && self.approach != Approach::Delivered;
            self.is_dry &= !self.dispatcher.dispatch(may_be_more);
            self.states.release_settled();
            let waiting = self.dispatcher.scheduler.len() - self.dispatcher.running();
            self.intake.limit_read_ahead(waiting);
            if self.is_over() {
                break;
            }
            let next = self
                .dispatcher
                .poll_timeout()
                .into_iter()
                .chain(self.shutdown_by)
                .min();
            if std::mem::replace(&mut wake_at, next) != next {
                timer.set(sleep_until_some(next));
            }
            let wants_more = self.wants_more();
            tokio::select! {
                biased;
                () = &mut changed => is_changed = true,
                () = &mut timer, if wake_at.is_some() => {
                    let now = Instant::now();
                    if self.shutdown_by.is_some_and(|by| by <= now) {
                        break;
                    }
                    wake_at = None;
                    self.dispatcher.scheduler.handle_timeout(now);
                }
                Some(ended) = self.dispatcher.next_end() => {
                    if let Err(error) = self.handle_ends(ended) {
                        self.stop(abrupt("a handler's", &error));
                        break;
                    }
                    // A handler's own seek or shutdown must stop the very next record.
                    is_changed = poll_immediate(&mut changed).await.is_some();
                }
                ended = self.states.next_end() => ended.unwrap_or_else(|error| self.stop(error)),
                received = self.intake.recv(), if wants_more => match received {
                    Ok(Some(delivery)) => self.admit(delivery),
                    Ok(None) => self.is_dry = true,
                    Err(error) => self.stop(error),
                },
            }
        }
        self.dispatcher.cut_off().await;
        match self.error {
            Some(error) => Err(error),
            None if self.shutdown_by.is_some() => self.states.check_flushed(),
            None => Ok(()),
        }
    }

    /// Takes this task's end and all others that are there, which saves a turn of the loop for each.
    fn handle_ends(&mut self, first: Result<TaskEnd, JoinError>) -> Result<(), JoinError> {
        let mut next = Some(first);
        while let Some(end) = next {
            if let Err(error) = self.dispatcher.handle_end(end?) {
                self.stop(error);
            }
            next = self.dispatcher.try_next_end();
        }
        Ok(())
    }

    fn may_take_more(&self) -> bool {
        let taken = self.dispatcher.finished() + self.dispatcher.scheduler.len() as u64;
        taken < self.plan.stop_after && !self.is_dry && self.shutdown_by.is_none()
    }

    /// A batch is gathered even while every handler is busy, so that it is ready when one is free.
    fn wants_more(&mut self) -> bool {
        self.may_take_more()
            && (self.plan.batches.is_some() || self.dispatcher.running() < self.plan.concurrency)
            && !self.dispatcher.scheduler.is_call_full()
    }

    fn is_over(&self) -> bool {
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

    fn admit(&mut self, delivery: Delivery) {
        if let Some((place, held)) = self.intake.admit(delivery, &self.states) {
            let lingers_until = self.plan.batches.map(|it| Instant::now() + it.wait);
            self.dispatcher.scheduler.admit(place, held, lingers_until);
        }
    }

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

    /// Shuts down, and returns `error` at the end.
    fn stop(&mut self, error: Error) {
        self.error.get_or_insert(error);
        self.control.abandon();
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
