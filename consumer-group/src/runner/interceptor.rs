//! A program's hook around each call of a runner's handler.

use steady_kafka_client::{BoxFuture, Interceptor};

use super::HandlerError;
use crate::Message;

/// Wraps each call of a [`Runner`](crate::Runner)'s handler. As an [`Interceptor`] it also sees
/// what the runner sends to retry topics and to the dead-letter topic.
///
/// ```
/// # use std::time::Instant;
/// # use steady_kafka_client::{BoxFuture, Interceptor};
/// # use steady_kafka_consumer_group::{HandlerCall, HandlerError, HandlerInterceptor};
/// struct Timing;
///
/// impl Interceptor for Timing {}
///
/// impl HandlerInterceptor for Timing {
///     fn around<'a>(
///         &'a self,
///         call: HandlerCall<'a>,
///         handler: BoxFuture<'a, Result<(), HandlerError>>,
///     ) -> BoxFuture<'a, Result<(), HandlerError>> {
///         Box::pin(async move {
///             let (start, result) = (Instant::now(), handler.await);
///             println!("{} records took {:?}", call.messages().len(), start.elapsed());
///             result
///         })
///     }
/// }
/// ```
pub trait HandlerInterceptor: Interceptor {
    /// Returns a future that awaits `handler`. Its result counts as the handler's.
    ///
    /// The handler is not called before `handler` is polled. Its panic or its timeout is an error
    /// here, and a panic of the interceptor is a failed attempt too.
    fn around<'a>(
        &'a self,
        call: HandlerCall<'a>,
        handler: BoxFuture<'a, Result<(), HandlerError>>,
    ) -> BoxFuture<'a, Result<(), HandlerError>>;
}

/// What a [`HandlerInterceptor`] is told about one call.
#[derive(Clone, Copy, Debug)]
pub struct HandlerCall<'a> {
    pub(super) messages: &'a [Message],
    pub(super) attempt: u32,
    pub(super) group: Option<&'a str>,
}

impl<'a> HandlerCall<'a> {
    /// The record, or those of the batch. There is at least one.
    pub fn messages(&self) -> &'a [Message] {
        self.messages
    }

    /// As [`HandlerContext::attempt`](crate::HandlerContext::attempt).
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The consumer's group. A reader has none.
    pub fn group(&self) -> Option<&'a str> {
        self.group
    }
}
