//! One call of the program's code, in which a panic or a timeout is an error like any other.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use smallvec::SmallVec;
use steady_kafka_client::{BoxFuture, Error, ErrorKind};
use tokio::sync::OwnedRwLockReadGuard;
use tokio::task::JoinError;
use tracing::Instrument;

use super::handler_error::FailureKind;
use super::{HandlerCall, HandlerContext, HandlerError, HandlerInterceptor};
use crate::Message;
use crate::support::panic_text;

/// The records of one call, and never none.
pub(super) type Messages = SmallVec<[Message; 1]>;

/// A handler in any of the forms that a program may give it.
pub(super) trait Handle<S>: Send + Sync + 'static {
    const TAKES_BATCHES: bool = false;
    const TAKES_CONTEXT: bool = true;

    fn handle(
        &self,
        messages: Messages,
        context: HandlerContext<S>,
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
    const TAKES_CONTEXT: bool = false;

    fn handle(
        &self,
        mut messages: Messages,
        _: HandlerContext<S>,
    ) -> impl Future<Output = F::Output> {
        (self.0)(messages.swap_remove(0))
    }
}

impl<S, H, F> Handle<S> for WithContext<H>
where
    H: Fn(Message, HandlerContext<S>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send,
{
    fn handle(
        &self,
        mut messages: Messages,
        context: HandlerContext<S>,
    ) -> impl Future<Output = F::Output> {
        (self.0)(messages.swap_remove(0), context)
    }
}

impl<S, H, F> Handle<S> for Batched<H>
where
    H: Fn(Vec<Message>, HandlerContext<S>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send,
{
    const TAKES_BATCHES: bool = true;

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

pub(super) struct CallEnd {
    pub(super) result: Result<(), HandlerError>,
    /// Whether the handler had learnt of a revocation or a shutdown from its context.
    pub(super) was_told_to_stop: bool,
    /// Keeps the states of its partitions from being flushed.
    pub(super) in_use: Vec<OwnedRwLockReadGuard<()>>,
}

impl<H> Handler<H> {
    pub(super) async fn call<S>(
        &self,
        messages: Messages,
        mut context: HandlerContext<S>,
    ) -> CallEnd
    where
        S: Send + Sync,
        H: Handle<S>,
    {
        let mut in_use = Vec::new();
        for state in context.state_locks() {
            in_use.push(state.read_owned().await);
        }
        let told_to_stop = H::TAKES_CONTEXT.then(|| context.watch());
        let (first, attempt) = (&messages[0], context.attempt());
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
        let handling = guarded(self.timeout, || self.handle.handle(messages, context));
        let result = match seen {
            None => handling.instrument(span).await,
            // Boxed, so that the task of a call without interceptors stays small.
            Some(seen) => {
                let intercepted = intercept(
                    &self.interceptors,
                    &self.group,
                    seen,
                    attempt,
                    Box::pin(handling),
                );
                Box::pin(intercepted.instrument(span)).await
            }
        };
        CallEnd {
            result,
            was_told_to_stop: told_to_stop.is_some_and(|it| it.load(Ordering::Relaxed)),
            in_use,
        }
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
pub(super) async fn guarded<T, F>(
    limit: Option<Duration>,
    begin: impl FnOnce() -> F,
) -> Result<T, HandlerError>
where
    F: Future<Output = Result<T, HandlerError>>,
{
    let limited = async {
        let Some(limit) = limit else {
            return begin().await;
        };
        let timed = tokio::time::timeout(limit, begin()).await;
        timed.map_err(|_| {
            let message = format!("the handler did not finish within {limit:?}");
            HandlerError::new(FailureKind::TimedOut, message)
        })?
    };
    let caught = AssertUnwindSafe(limited).catch_unwind().await;
    caught.map_err(|panic| format!("the handler panicked: {}", panic_text(&*panic)))?
}

/// The error for a task of the runner that has ended in spite of those guards.
pub(super) fn abrupt(whose: &str, error: &JoinError) -> Error {
    let message = format!("{whose} task has ended abruptly: {error}");
    Error::new(ErrorKind::Handler, message)
}
