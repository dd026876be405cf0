//! A program's hooks on each record that a producer sends, and on each result.
//!
//! A record that the hooks have seen has one [`ResultHooks`], which is used up by the record's result.
//! No hook runs under a lock, and no panic leaves this module.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::receipt::Stored;
use super::{OwnedRecord, Record};
use crate::error::{Annotate, Error, ErrorKind, Result};

/// What [`Interceptor::on_send`] leaves for [`Interceptor::on_result`], such as a span or a start time.
pub type SendState = Box<dyn Any + Send>;

/// Sees each record that a producer is given, and what became of it.
///
/// It sees `send`, `enqueue` and `try_enqueue`, also in transactions and pipes. Add one with
/// [`ProducerBuilder::intercept`](crate::ProducerBuilder::intercept).
///
/// ```
/// # use std::time::Instant;
/// # use steady_kafka_client::{Interceptor, OwnedRecord, Result, SendContext, SendState, Stored};
/// struct Timing;
///
/// impl Interceptor for Timing {
///     fn on_send(&self, record: &mut OwnedRecord, context: &SendContext<'_>) -> Option<SendState> {
///         record.set_header("sender", context.client_id());
///         Some(Box::new(Instant::now()))
///     }
///
///     fn on_result(&self, topic: &str, result: &Result<Stored>, state: Option<SendState>) {
///         if let Some(start) = state.and_then(|state| state.downcast::<Instant>().ok()) {
///             println!("{topic}: {result:?} after {:?}", start.elapsed());
///         }
///     }
/// }
/// ```
pub trait Interceptor: Send + Sync + 'static {
    /// Called once for each record, inside the call that sends it and under no lock. The record's
    /// size is checked and its partition is chosen afterwards.
    ///
    /// A panic fails the record with [`ErrorKind::Config`], since it may be half changed.
    fn on_send(&self, record: &mut OwnedRecord, context: &SendContext<'_>) -> Option<SendState> {
        let _ = (record, context);
        None
    }

    /// Called exactly once for each record that `on_send` saw, with the state that it returned. That
    /// includes a record that is refused at once, one whose receipt was dropped, one that is left at
    /// `close`, and one whose call was cancelled before it was taken ([`ErrorKind::Closed`]).
    ///
    /// It returns before the record's receipt, a `flush` or a `close` has the result. It usually runs
    /// on the producer's task, so it must not block. A panic is logged, and changes no result.
    ///
    /// In a transaction, a record is stored before it is committed or aborted.
    fn on_result(&self, topic: &str, result: &Result<Stored>, state: Option<SendState>) {
        let _ = (topic, result, state);
    }
}

impl<T: Interceptor + ?Sized> Interceptor for Arc<T> {
    fn on_send(&self, record: &mut OwnedRecord, context: &SendContext<'_>) -> Option<SendState> {
        (**self).on_send(record, context)
    }

    fn on_result(&self, topic: &str, result: &Result<Stored>, state: Option<SendState>) {
        (**self).on_result(topic, result, state);
    }
}

/// What an [`Interceptor`] is told about the producer.
#[derive(Clone, Debug)]
pub struct SendContext<'a> {
    client_id: &'a str,
}

impl<'a> SendContext<'a> {
    /// For a producer with this `client.id`, as a test of an interceptor needs it.
    pub fn new(client_id: &'a str) -> Self {
        Self { client_id }
    }

    /// The producer's `client.id`.
    pub fn client_id(&self) -> &'a str {
        self.client_id
    }
}

/// The calls of [`Interceptor::on_result`] that one record is owed.
pub(super) struct ResultHooks {
    topic: String,
    owed: Vec<(Arc<dyn Interceptor>, Option<SendState>)>,
}

/// Shows `record` to each interceptor in turn, and returns what they have made of it.
pub(super) fn intercept(
    interceptors: &[Arc<dyn Interceptor>],
    record: &Record<'_>,
    context: &SendContext<'_>,
) -> Result<(OwnedRecord, ResultHooks)> {
    let (mut record, mut owed) = (OwnedRecord::from(record), Vec::new());
    let has_panicked = interceptors.iter().any(|interceptor| {
        let state = catch_unwind(AssertUnwindSafe(|| {
            interceptor.on_send(&mut record, context)
        }));
        let has_panicked = state.is_err();
        owed.push((interceptor.clone(), state.unwrap_or_default()));
        has_panicked
    });
    let topic = record.topic().to_owned();
    let hooks = ResultHooks { topic, owed };
    if has_panicked {
        let message = "an interceptor panicked in on_send, so the record was not sent";
        let error = Error::new(ErrorKind::Config, message).with_topic(record.topic());
        hooks.call(&Err(error.clone()));
        return Err(error);
    }
    Ok((record, hooks))
}

impl ResultHooks {
    /// The caller holds no lock.
    pub(super) fn call(mut self, result: &Result<Stored>) {
        self.call_owed(result);
    }

    fn call_owed(&mut self, result: &Result<Stored>) {
        let topic = self.topic.as_str();
        for (interceptor, state) in self.owed.drain(..) {
            let hook = AssertUnwindSafe(|| interceptor.on_result(topic, result, state));
            if catch_unwind(hook).is_err() {
                tracing::error!(
                    target: "steady_kafka::producer",
                    event = "interceptor_panicked",
                    topic,
                    "an interceptor panicked in on_result for a record of topic {topic:?}. The record's result stands",
                );
            }
        }
    }
}

/// Hooks that are dropped still belonged to a caller, so their record was never taken.
impl Drop for ResultHooks {
    fn drop(&mut self) {
        if !self.owed.is_empty() {
            let message =
                "the call was cancelled, or panicked, before the producer took the record";
            let error = Error::new(ErrorKind::Closed, message).with_topic(&self.topic);
            self.call_owed(&Err(error));
        }
    }
}
