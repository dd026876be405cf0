//! A task that calls the handler: once, or for as long as its [streak](super::streak) lasts.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Context;

use steady_kafka_client::internal::lock;
use tokio::time::Instant;

use super::call::{Call, FailedCall, Handle, Handler, use_states};
use super::context::CallContext;
use super::engine::{Engine, WorkerEnd};
use super::streak::{QUICK_CALL, QUICK_FIRST_CALL, StreakId};
use crate::health::CallTimer;

/// Reading the clock costs a tenth of the quickest call, so a streak reads it after this many.
const CALLS_PER_READING: u32 = 16;
/// A streak lets other tasks run after this many calls, which is before tokio's budget of 128 would
/// refuse it a record.
const CALLS_PER_TURN: u32 = 7 * CALLS_PER_READING;

/// What all tasks of a runner share.
pub(super) struct Workplace<S, H> {
    /// `None` once the runner has ended, so that no further call is begun.
    pub(super) engine: Mutex<Option<Engine<S>>>,
    pub(super) handler: Handler<H>,
}

impl<S: Send + Sync + 'static, H: Handle<S>> Workplace<S, H> {
    /// Makes `call`, and in a `streak` those that follow it.
    pub(super) async fn work(
        self: Arc<Self>,
        mut call: Call<H::Context>,
        streak: Option<StreakId>,
    ) -> WorkerEnd {
        let (mut began, mut calls) = (Instant::now(), 0);
        let end = |ticket, was_quick| WorkerEnd {
            ticket,
            streak,
            was_quick,
        };
        loop {
            let mut has_waited = false;
            {
                let mut making = pin!(self.make(&mut call));
                let watching = |cx: &mut Context<'_>| {
                    let made = making.as_mut().poll(cx);
                    if made.is_pending() && !std::mem::replace(&mut has_waited, true) {
                        self.end_streak(streak);
                    }
                    made
                };
                poll_fn(watching).await;
            }
            let may_go_on = !(has_waited || H::TAKES_BATCHES || call.ticket.failure.is_some());
            let Some(id) = streak.filter(|_| may_go_on) else {
                let was_quick = may_go_on && began.elapsed() < QUICK_FIRST_CALL;
                return end(Some(call.ticket), was_quick);
            };
            calls += 1;
            if calls % CALLS_PER_READING == 0 && began.elapsed() > QUICK_CALL * calls {
                return end(Some(call.ticket), false);
            }
            let is_turn_over = calls == CALLS_PER_TURN;
            let mut has_call = self.with(|engine| {
                engine.dispatcher.handle_end(&mut call.ticket);
                !is_turn_over && engine.further_call(id, &mut call)
            });
            if is_turn_over {
                tokio::task::yield_now().await;
                (began, calls) = (Instant::now(), 0);
                has_call = self.with(|engine| engine.further_call(id, &mut call));
            }
            if !has_call {
                return end(None, false);
            }
        }
    }

    /// False once the runner has ended.
    #[inline(always)]
    fn with(&self, step: impl FnOnce(&mut Engine<S>) -> bool) -> bool {
        lock(&self.engine).as_mut().is_some_and(step)
    }

    fn end_streak(&self, streak: Option<StreakId>) {
        if let Some(id) = streak
            && let Some(engine) = lock(&self.engine).as_mut()
        {
            engine.end_streak(id);
        }
    }

    #[inline(always)]
    async fn make(&self, call: &mut Call<H::Context>) {
        if !call.states.is_empty() {
            call.ticket.in_use = Box::pin(use_states(std::mem::take(&mut call.states))).await;
        }
        let Some(context) = call.context.take() else {
            return;
        };
        let _timer = call.timer.take().map(CallTimer::start);
        let handling = (self.handler).call(&mut call.messages, context.share(), call.attempt);
        if let Err(mut error) = handling.await {
            call.ticket.failure = Some(Box::new(FailedCall {
                cause: error.take_cause(),
                error,
                was_told_to_stop: context.was_told_to_stop(),
            }));
        }
        // An interceptor may have answered in the handler's place.
        call.messages.clear();
    }
}
