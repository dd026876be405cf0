//! One call of the program's code, in which a panic or a timeout is an error like any other.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use smallvec::SmallVec;
use steady_kafka_client::internal::{Stopwatch, inherit_gate};
use steady_kafka_client::{BoxFuture, Error, ErrorKind};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::task::JoinError;
use tracing::Instrument;

use super::context::CallContext;
use super::handler_error::{Cause, FailureKind};
use super::pace::Turn;
use super::scheduler::Ids;
use super::{HandlerCall, HandlerContext, HandlerError, HandlerInterceptor};
use crate::Message;
use crate::buffer::PartitionId;
use crate::health::CallTimer;
use crate::support::panic_text;

/// The records of one call, and never none.
pub(super) type Messages = SmallVec<[Message; 1]>;

/// In the order of their partitions, so that no two calls deadlock.
type StateLocks = BTreeMap<PartitionId, Arc<RwLock<()>>>;

/// A call that is to be made. `C` is the handler's context.
///
/// A worker has one, which is filled anew for each call. Moving it would cost more than filling it.
pub(super) struct Call<C> {
    pub(super) messages: Messages,
    pub(super) context: Option<C>,
    pub(super) attempt: u32,
    pub(super) states: StateLocks,
    pub(super) timer: Option<CallTimer>,
    pub(super) ticket: Ticket,
}

impl<C> Default for Call<C> {
    fn default() -> Self {
        Self {
            messages: Messages::new(),
            context: None,
            attempt: 1,
            states: StateLocks::new(),
            timer: None,
            ticket: Ticket::default(),
        }
    }
}

/// What is needed to settle a call.
#[derive(Default)]
pub(super) struct Ticket {
    pub(super) ids: Ids,
    pub(super) turn: Turn,
    pub(super) failure: Option<Box<FailedCall>>,
    /// Keeps the states from being flushed until the records are settled.
    pub(super) in_use: Vec<OwnedRwLockReadGuard<()>>,
}

/// A call's failure, in a form that can be settled under the engine's lock.
pub(super) struct FailedCall {
    /// It has only the text of its cause.
    pub(super) error: HandlerError,
    pub(super) cause: Cause,
    /// Whether the handler had learnt of a revocation or a shutdown from its context.
    pub(super) was_told_to_stop: bool,
}

/// Drops a value of the program's in a task of its own, and so not under the caller's lock.
pub(super) fn drop_elsewhere(value: impl Send + 'static) {
    tokio::spawn(inherit_gate(async move { drop(value) }));
}

/// Waits until none of these states is being flushed.
pub(super) async fn use_states(locks: StateLocks) -> Vec<OwnedRwLockReadGuard<()>> {
    let mut in_use = Vec::with_capacity(locks.len());
    for lock in locks.into_values() {
        in_use.push(lock.read_owned().await);
    }
    in_use
}

/// A handler in any of the forms that a program may give it.
pub(super) trait Handle<S>: Send + Sync + 'static {
    const TAKES_BATCHES: bool = false;
    /// `()` for a handler that takes none, so that none is built.
    type Context: CallContext<S> + 'static;

    fn handle(
        &self,
        messages: &mut Messages,
        context: Self::Context,
    ) -> impl Future<Output = Result<(), HandlerError>> + Send;
}

pub(super) struct Plain<H>(pub(super) H);
pub(super) struct WithContext<H>(pub(super) H);
pub(super) struct Batched<H>(pub(super) H);

impl<S, H, F> Handle<S> for Plain<H>
where
    H: Fn(Message) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send,
{
    type Context = ();

    #[inline(always)]
    fn handle(&self, messages: &mut Messages, (): ()) -> impl Future<Output = F::Output> {
        (self.0)(messages.swap_remove(0))
    }
}

impl<S: Send + Sync + 'static, H, F> Handle<S> for WithContext<H>
where
    H: Fn(Message, HandlerContext<S>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send,
{
    type Context = HandlerContext<S>;

    #[inline(always)]
    fn handle(
        &self,
        messages: &mut Messages,
        context: HandlerContext<S>,
    ) -> impl Future<Output = F::Output> {
        (self.0)(messages.swap_remove(0), context)
    }
}

impl<S: Send + Sync + 'static, H, F> Handle<S> for Batched<H>
where
    H: Fn(Vec<Message>, HandlerContext<S>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send,
{
    const TAKES_BATCHES: bool = true;
    type Context = HandlerContext<S>;

    fn handle(
        &self,
        messages: &mut Messages,
        context: HandlerContext<S>,
    ) -> impl Future<Output = F::Output> {
        (self.0)(std::mem::take(messages).into_vec(), context)
    }
}

/// The program's handler, with what surrounds each call of it.
pub(super) struct Handler<H> {
    pub(super) handle: H,
    pub(super) timeout: Option<Duration>,
    pub(super) interceptors: Vec<Arc<dyn HandlerInterceptor>>,
    pub(super) group: Option<Arc<str>>,
}

impl<H> Handler<H> {
    #[inline(always)]
    pub(super) async fn call<S: 'static>(
        &self,
        messages: &mut Messages,
        context: H::Context,
        attempt: u32,
    ) -> Result<(), HandlerError>
    where
        H: Handle<S>,
    {
        let first = &messages[0];
        let span = tracing::info_span!(
            target: "steady_kafka::runner",
            "handle",
            topic = first.topic(),
            partition = first.partition(),
            offset = first.offset(),
            attempt,
            records = H::TAKES_BATCHES.then_some(messages.len()),
        );
        if span.is_disabled() && self.interceptors.is_empty() {
            return guarded(self.timeout, || self.handle.handle(messages, context)).await;
        }
        let seen = messages.clone();
        let call = HandlerCall {
            messages: &seen,
            attempt,
            group: self.group.as_deref(),
        };
        let handling = guarded(self.timeout, || self.handle.handle(messages, context));
        let mut wrapped: BoxFuture<'_, _> = Box::pin(handling);
        // The first interceptor is the outermost.
        for interceptor in self.interceptors.iter().rev() {
            wrapped = Box::pin(guarded(None, move || interceptor.around(call, wrapped)));
        }
        wrapped.instrument(span).await
    }
}

/// Calls `begin` and awaits its future, for no longer than `limit`. A pause of the process does not
/// count, or it would cost an attempt of every record that was being handled.
#[inline(always)]
pub(super) async fn guarded<T, F>(
    limit: Option<Duration>,
    begin: impl FnOnce() -> F,
) -> Result<T, HandlerError>
where
    F: Future<Output = Result<T, HandlerError>>,
{
    let limited = pin!(async move {
        let Some(limit) = limit else {
            return begin().await;
        };
        // Boxed, so that a call without a limit has no room for a timer.
        let timed = Box::pin(async move { Stopwatch::start().timeout(limit, begin()).await });
        timed.await.ok_or_else(|| {
            let message = format!("the handler did not finish within {limit:?}");
            HandlerError::new(FailureKind::TimedOut, message)
        })?
    });
    let caught = AssertUnwindSafe(limited).catch_unwind().await;
    caught.map_err(|panic| format!("the handler panicked: {}", panic_text(&*panic)))?
}

/// The error for a task of the runner that has ended in spite of those guards.
pub(super) fn abrupt(whose: &str, error: &JoinError) -> Error {
    let message = format!("{whose} task has ended abruptly: {error}");
    Error::new(ErrorKind::Handler, message)
}
