//! One call of the program's code, in which a panic or a timeout is an error like any other.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::Either;
use smallvec::SmallVec;
use steady_kafka_client::{BoxFuture, Error, ErrorKind};
use tokio::task::JoinError;
use tracing::Instrument;

use super::context::CallContext;
use super::handler_error::FailureKind;
use super::{HandlerCall, HandlerContext, HandlerError, HandlerInterceptor};
use crate::Message;
use crate::support::panic_text;

/// The records of one call, and never none.
pub(super) type Messages = SmallVec<[Message; 1]>;

/// A handler in any of the forms that a program may give it.
pub(super) trait Handle<S>: Send + Sync + 'static {
    const TAKES_BATCHES: bool = false;
    /// `()` for a handler that takes none, so that none is built.
    type Context: CallContext<S> + 'static;

    fn handle(
        &self,
        messages: Messages,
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

    fn handle(&self, mut messages: Messages, (): ()) -> impl Future<Output = F::Output> {
        (self.0)(messages.swap_remove(0))
    }
}

impl<S: Send + Sync + 'static, H, F> Handle<S> for WithContext<H>
where
    H: Fn(Message, HandlerContext<S>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send,
{
    type Context = HandlerContext<S>;

    fn handle(
        &self,
        mut messages: Messages,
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
        messages: Messages,
        context: HandlerContext<S>,
    ) -> impl Future<Output = F::Output> {
        (self.0)(messages.into_vec(), context)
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
    /// Not an `async fn`, which would keep a second copy of its arguments: each call is a task, and
    /// moving a large one costs more than all the scheduling.
    pub(super) fn call<S: 'static>(
        &self,
        messages: Messages,
        context: H::Context,
        attempt: u32,
    ) -> impl Future<Output = Result<(), HandlerError>>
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
        let seen = (!self.interceptors.is_empty()).then(|| messages.clone());
        let handling = guarded(self.timeout, move || self.handle.handle(messages, context));
        let call = match seen {
            None => Either::Left(handling),
            Some(seen) => {
                let (interceptors, handling) = (&self.interceptors, Box::pin(handling));
                Either::Right(Box::pin(intercept(
                    interceptors,
                    &self.group,
                    seen,
                    attempt,
                    handling,
                )))
            }
        };
        call.instrument(span)
    }
}

/// The first interceptor is the outermost.
async fn intercept(
    interceptors: &[Arc<dyn HandlerInterceptor>],
    group: &Option<Arc<str>>,
    messages: Messages,
    attempt: u32,
    handling: BoxFuture<'_, Result<(), HandlerError>>,
) -> Result<(), HandlerError> {
    let call = HandlerCall {
        messages: &messages,
        attempt,
        group: group.as_deref(),
    };
    let mut wrapped: BoxFuture<'_, _> = handling;
    for interceptor in interceptors.iter().rev() {
        wrapped = Box::pin(guarded(None, move || interceptor.around(call, wrapped)));
    }
    wrapped.await
}

/// Calls `begin` and awaits its future, for no longer than `limit`.
pub(super) fn guarded<T, F>(
    limit: Option<Duration>,
    begin: impl FnOnce() -> F,
) -> impl Future<Output = Result<T, HandlerError>>
where
    F: Future<Output = Result<T, HandlerError>>,
{
    let limited = async move {
        let Some(limit) = limit else {
            return begin().await;
        };
        // Boxed, so that a call without a limit has no room for a timer.
        let timed = Box::pin(tokio::time::timeout(limit, begin())).await;
        timed.map_err(|_| {
            let message = format!("the handler did not finish within {limit:?}");
            HandlerError::new(FailureKind::TimedOut, message)
        })?
    };
    AssertUnwindSafe(limited).catch_unwind().map(|caught| {
        caught.map_err(|panic| format!("the handler panicked: {}", panic_text(&*panic)))?
    })
}

/// The error for a task of the runner that has ended in spite of those guards.
pub(super) fn abrupt(whose: &str, error: &JoinError) -> Error {
    let message = format!("{whose} task has ended abruptly: {error}");
    Error::new(ErrorKind::Handler, message)
}
