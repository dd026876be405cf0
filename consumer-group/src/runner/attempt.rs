//! One call of the handler, and what becomes of the record if it was the last.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind};
use tracing::Instrument;

use super::dead_letter::DeadLetter;
use super::{HandlerError, Retry};
use crate::Message;

/// What every attempt shares.
pub(super) struct Work<H> {
    pub(super) handler: H,
    pub(super) timeout: Option<Duration>,
    pub(super) retry: Retry,
    pub(super) dead_letter: Option<DeadLetter>,
}

pub(super) enum AttemptResult {
    /// Handled, or stored as a dead letter.
    Finished,
    Again {
        attempt: u32,
        error: Error,
    },
    /// It can be neither finished nor skipped, so the runner must stop.
    Stuck(Error),
}

pub(super) struct Failure {
    pub(super) attempt: u32,
    pub(super) is_permanent: bool,
    pub(super) text: String,
}

impl Failure {
    pub(super) fn about(&self, message: &Message) -> Error {
        let Self { attempt, text, .. } = self;
        let (partition, offset) = (&message.batch.partition, message.offset());
        let how = if self.is_permanent {
            " permanently"
        } else {
            ""
        };
        let what = format!("{partition} offset {offset} failed{how} on attempt {attempt}: {text}");
        Error::new(ErrorKind::Handler, what).with_partition(message.topic(), message.partition())
    }
}

impl<H, F> Work<H>
where
    H: Fn(Message) -> F,
    F: Future<Output = Result<(), HandlerError>>,
{
    pub(super) async fn attempt(&self, message: Message, attempt: u32) -> AttemptResult {
        let span = tracing::info_span!(
            target: "steady_kafka::runner",
            "handle",
            topic = message.topic(),
            partition = message.partition(),
            offset = message.offset(),
            attempt,
        );
        let called = AssertUnwindSafe(self.call(message.clone()).instrument(span)).catch_unwind();
        let error = match called.await {
            Ok(Ok(())) => return AttemptResult::Finished,
            Ok(Err(error)) => error,
            Err(panic) => format!("the handler panicked: {}", panic_text(&*panic)).into(),
        };
        let failure = Failure {
            attempt,
            is_permanent: error.is_permanent(),
            text: error.summary(),
        };
        if !failure.is_permanent && !self.retry.is_last(attempt) {
            let error = failure.about(&message);
            return AttemptResult::Again { attempt, error };
        }
        let Some(dead_letter) = &self.dead_letter else {
            let error = failure.about(&message).with_source(error.into_cause());
            return AttemptResult::Stuck(error.advice(
                "Nothing was skipped. Mend the handler, or give such records a dead-letter topic",
            ));
        };
        // Boxed, so that the task of every other attempt stays small.
        match Box::pin(dead_letter.store(&message, &failure)).await {
            Ok(()) => AttemptResult::Finished,
            Err(error) => AttemptResult::Stuck(error),
        }
    }

    async fn call(&self, message: Message) -> Result<(), HandlerError> {
        let handling = (self.handler)(message);
        let Some(limit) = self.timeout else {
            return handling.await;
        };
        let timed = tokio::time::timeout(limit, handling).await;
        timed.map_err(|_| format!("the handler did not finish within {limit:?}"))?
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}
