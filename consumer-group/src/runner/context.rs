//! What a handler is told beside its records.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use steady_kafka_client::TopicPartition;

use super::retry_topics::Retried;
use super::state::OpenState;
use crate::Message;
use crate::buffer::{ConsumerState, Ownership};

/// One record of a call: where it was read, and what the handler gets for it.
pub(super) struct CallRecord<S> {
    pub(super) read: Message,
    pub(super) retried: Option<Arc<Retried>>,
    pub(super) state: Arc<OpenState<S>>,
}

impl<S> CallRecord<S> {
    /// The record as it was in the topic that it was first read from.
    pub(super) fn original(&self) -> &Message {
        self.retried.as_ref().map_or(&self.read, |it| &it.original)
    }

    fn is_revoked(&self, state: &ConsumerState) -> bool {
        let origin = self.read.batch.origin.as_ref();
        let partition = origin.and_then(|it| state.buffer.partitions().assigned(it.assignment));
        partition.is_none_or(|it| it.ownership() != Ownership::Owned)
    }
}

/// What a [`Runner`](crate::Runner)'s handler can ask about its call. `S` is the type of the
/// [state for each partition](crate::Runner::partition_state).
///
/// ```no_run
/// # use steady_kafka_consumer_group::{HandlerContext, HandlerError, Message};
/// # async fn render(video: &Message) {}
/// async fn handle(video: Message, context: HandlerContext) -> Result<(), HandlerError> {
///     tokio::select! {
///         () = render(&video) => Ok(()),
///         () = context.revoked() => Err(HandlerError::from("the partition is being revoked")),
///     }
/// }
/// ```
pub struct HandlerContext<S = ()>(Arc<CallState<S>>);

/// What a handler's context and the runner share about one call.
struct CallState<S> {
    attempt: u32,
    first: CallRecord<S>,
    /// One record for each other decoded batch, since those of one batch share all that is asked.
    others: BTreeMap<usize, CallRecord<S>>,
    /// Set once the handler has heard of a revocation.
    told_to_stop: AtomicBool,
}

/// What a handler takes beside its records: a context, or nothing.
pub(super) trait CallContext<S>: Send + Sized {
    /// `None` if there are no records.
    fn new(records: impl Iterator<Item = CallRecord<S>>, attempt: u32) -> Option<Self>;

    /// Another handle to the same context.
    fn share(&self) -> Self;

    fn was_told_to_stop(&self) -> bool;
}

impl<S> CallContext<S> for () {
    fn new(_: impl Iterator<Item = CallRecord<S>>, _: u32) -> Option<Self> {
        Some(())
    }

    fn share(&self) {}

    fn was_told_to_stop(&self) -> bool {
        false
    }
}

impl<S: Send + Sync> CallContext<S> for HandlerContext<S> {
    fn new(mut records: impl Iterator<Item = CallRecord<S>>, attempt: u32) -> Option<Self> {
        let mut call = CallState {
            attempt,
            first: records.next()?,
            others: BTreeMap::new(),
            told_to_stop: AtomicBool::new(false),
        };
        for record in records {
            if call.find(record.original()).is_none() {
                call.others.insert(batch_of(record.original()), record);
            }
        }
        Some(Self(Arc::new(call)))
    }

    fn share(&self) -> Self {
        Self(self.0.clone())
    }

    fn was_told_to_stop(&self) -> bool {
        self.0.told_to_stop.load(Ordering::Relaxed)
    }
}

fn batch_of(message: &Message) -> usize {
    Arc::as_ptr(&message.batch).addr()
}

impl<S> CallState<S> {
    fn records(&self) -> impl Iterator<Item = &CallRecord<S>> {
        std::iter::once(&self.first).chain(self.others.values())
    }

    fn find(&self, message: &Message) -> Option<&CallRecord<S>> {
        let batch = batch_of(message);
        (Some(&self.first).filter(|it| batch_of(it.original()) == batch))
            .or_else(|| self.others.get(&batch))
    }
}

impl<S> HandlerContext<S> {
    /// The number of this attempt, from 1, counted across retry topics. For a batch it is the
    /// highest of its records.
    ///
    /// Only failures that were the record's own count. So even on attempt 1 it may have been
    /// handed out before: in an outage, in a batch that failed, or before a crash.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// The state of the partition that the record was read from. For a batch it is that of the
    /// first record, and [`state_of`](Self::state_of) gives the others.
    pub fn state(&self) -> &S {
        self.0.first.state.get()
    }

    /// The state of the partition that `message` was read from. Every record of this call has one.
    pub fn state_of(&self, message: &Message) -> Option<&S> {
        Some(self.0.find(message)?.state.get())
    }

    /// The partition and offset that a record of this call was read from.
    ///
    /// They differ from the record's own if it came through a retry topic. A handler that stores
    /// offsets itself must store these.
    pub fn read_from(&self, message: &Message) -> Option<(&TopicPartition, i64)> {
        let CallRecord { read, retried, .. } = self.0.find(message)?;
        let offset = if retried.is_some() { read } else { message }.offset();
        Some((&read.batch.partition, offset))
    }

    /// Whether the runner is shutting down, or a partition of this call is being revoked, was lost
    /// or has been moved by a seek.
    ///
    /// The group waits for the handler, so long work should stop, and return an error. Once this
    /// has been true, an error that is not permanent spends no attempt, and the record goes to the
    /// next owner.
    pub fn is_revoked(&self) -> bool {
        let origin = self.0.first.read.batch.origin.as_ref();
        origin.is_some_and(|it| it.shared.with(|state| self.is_revoked_in(state)))
    }

    /// Waits until [`is_revoked`](Self::is_revoked). Cancelling it does nothing.
    pub async fn revoked(&self) {
        if let Some(origin) = &self.0.first.read.batch.origin {
            let check = |state: &mut ConsumerState| self.is_revoked_in(state).then_some(());
            origin.shared.wait_for(check).await;
        }
    }

    fn is_revoked_in(&self, state: &ConsumerState) -> bool {
        let is_revoked = state.lifecycle.shutdown_by().is_some()
            || self.0.records().any(|it| it.is_revoked(state));
        if is_revoked {
            self.0.told_to_stop.store(true, Ordering::Relaxed);
        }
        is_revoked
    }
}

impl<S> fmt::Debug for HandlerContext<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandlerContext")
            .field("attempt", &self.0.attempt)
            .finish_non_exhaustive()
    }
}
