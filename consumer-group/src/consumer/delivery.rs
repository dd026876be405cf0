//! Records in the caller's hands, and how they are settled.
//!
//! Each is settled exactly once: by `ack`, or by being dropped, which gives it back.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, GroupOffsets, Result};
use steady_kafka_protocol::record::{Slot, Span};
use tokio::time::Instant;

use crate::buffer::{
    AssignmentId, Attempt, ConsumerState, DecodedBatch, Ownership, RecordRun, Shared,
};
use crate::message::{Message, MessageIter, MessageRef, Messages};

/// One record for a member of a group to handle. It dereferences to its [`Message`].
///
/// Only [`ack`](Self::ack) moves the group's offset. A delivery that is dropped without it, by a
/// `?`, a `continue` or a panic, comes again. It may be moved to any task or thread.
///
/// ```no_run
/// # use steady_kafka_client::Result;
/// # use steady_kafka_consumer_group::Consumer;
/// # async fn save(order: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
/// # async fn example(mut consumer: Consumer) -> Result<()> {
/// while let Some(delivery) = consumer.recv().await? {
///     let saved = save(delivery.value()).await;
///     match saved {
///         Ok(()) => delivery.ack(),
///         Err(_) => delivery.retry(),
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct Delivery {
    message: Message,
    hold: Hold,
}

/// Consecutive records of one partition, settled together. It dereferences to its [`Messages`].
///
/// Batches start at one record and grow for as long as they are handled well within the maximum
/// poll interval. What is not acknowledged when one is dropped comes again.
///
/// ```no_run
/// # use steady_kafka_consumer_group::Batch;
/// fn handle(batch: Batch) {
///     for record in &batch {
///         println!("{:?}", record.value());
///         batch.ack_through(&record);
///         if batch.is_revoked() {
///             return; // The partition's next owner gets the rest.
///         }
///     }
///     batch.ack();
/// }
/// ```
#[must_use = "a batch that is not acknowledged comes again"]
pub struct Batch {
    messages: Messages,
    hold: Hold,
    handed_at: Instant,
}

/// An entry in a partition's acknowledgement tracker, which knows it by its first offset.
struct Hold {
    attempt: u32,
    on_drop: OnDrop,
}

/// What dropping a hold does. It fills a word, because the compiler puts the tags of `Option` and
/// `Result` here, and copies a delivery around a one-byte tag in pieces that stall the processor.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
enum OnDrop {
    Retry,
    Acknowledge,
    /// It goes back without counting as an attempt.
    PutBack,
    /// It has gone back already.
    Nothing,
}

impl Hold {
    #[inline(always)]
    fn new(attempt: u32) -> Self {
        let on_drop = OnDrop::Retry;
        Self { attempt, on_drop }
    }
}

impl OnDrop {
    fn apply(self, batch: &Arc<DecodedBatch>, span: Span, handed_at: Option<Instant>) {
        let Some(origin) = &batch.origin else { return };
        let (assignment, run) = (origin.assignment, RecordRun::of(batch.clone(), span));
        origin.shared.with(|state| {
            let failed = match self {
                Self::Acknowledge => {
                    state.buffer.acknowledge(assignment, run.from, span.len());
                    0
                }
                Self::PutBack => return state.buffer.put_back(assignment, run),
                Self::Nothing => return,
                Self::Retry => state.buffer.give_back(assignment, run),
            };
            if let Some(handed_at) = handed_at {
                state
                    .batch_sizer
                    .batch_settled(span.len(), failed, handed_at.elapsed());
            }
        });
    }
}

/// A partition that has been moved by a seek since `assignment` began counts as lost.
fn ownership_in(state: &ConsumerState, assignment: AssignmentId) -> Ownership {
    let partition = state.buffer.partitions().assigned(assignment);
    partition.map_or(Ownership::Lost, |partition| partition.ownership())
}

fn ownership(shared: &Shared, assignment: AssignmentId) -> Ownership {
    shared.with(|state| ownership_in(state, assignment))
}

async fn revocation(shared: &Shared, assignment: AssignmentId) {
    let is_over = |state: &mut ConsumerState| ownership_in(state, assignment) != Ownership::Owned;
    shared.wait_for(|state| is_over(state).then_some(())).await;
}

/// The group's offset after the records of `span`, in the name of the member that owns them.
fn offsets_after(batch: &DecodedBatch, span: Span) -> Result<GroupOffsets> {
    let (topic, index) = (batch.partition.topic(), batch.partition.partition());
    let origin = batch.origin.as_ref().zip(batch.records.last_offset(span));
    let offsets = origin.and_then(|(origin, last)| {
        origin.shared.with(|state| {
            let held = state.buffer.partitions().assigned(origin.assignment);
            let held = held.filter(|it| it.ownership() != Ownership::Lost)?;
            if held.committed.offset().is_some() || held.committable().is_some() {
                return Some(Err(commits_by_itself()));
            }
            let offsets = state.group.offsets_as_member()?;
            Some(Ok(offsets.offset(topic, index, last + 1)))
        })
    });
    offsets.unwrap_or_else(|| {
        let message = format!(
            "{} has been lost or moved since these records were delivered. Abort the transaction",
            batch.partition
        );
        Err(Error::new(ErrorKind::UnknownPartition, message).with_partition(topic, index))
    })
}

/// A coordinator keeps the offset that it gets last, and nothing orders a member's own commits with
/// those of a transaction.
fn commits_by_itself() -> Error {
    let message = "this consumer commits its own offsets. Such a commit could overwrite a \
                   transaction's offsets, and the transaction would then be repeated";
    Error::new(ErrorKind::Config, message)
        .advice("Use a Pipe, or build the consumer with external_offsets")
}

/// Gives a delivery and a batch the same ways to ask about their partition.
macro_rules! partition_methods {
    ($field:ident) => {
        /// Gives it back, as dropping it does. It comes again after a back-off, and its partition
        /// delivers nothing new until then.
        pub fn retry(self) {}

        /// How many times it has been delivered to this consumer, counting this time.
        pub fn attempt(&self) -> u32 {
            self.hold.attempt
        }

        /// Whether its partition is being revoked, was lost, or has been moved by a seek.
        ///
        /// Work that has begun is best finished and acknowledged all the same: a revocation waits
        /// for it, and a late acknowledgement counts if the partition comes back.
        pub fn is_revoked(&self) -> bool {
            self.$field.batch.origin.as_ref().is_some_and(|origin| {
                ownership(&origin.shared, origin.assignment) != Ownership::Owned
            })
        }

        /// The group's offset after it, in this member's name, for
        /// [`Transaction::add_offsets`](steady_kafka_client::Transaction::add_offsets). That offset
        /// covers every earlier record of the partition. Acknowledge it once the transaction commits.
        ///
        /// # Errors
        ///
        /// [`Config`](steady_kafka_client::ErrorKind::Config) unless the consumer has
        /// [external offsets](crate::ConsumerBuilder::external_offsets), since its own commits could
        /// overwrite the transaction's.
        /// [`UnknownPartition`](steady_kafka_client::ErrorKind::UnknownPartition) if its partition
        /// has been lost, or moved by a seek.
        pub fn offsets(&self) -> Result<GroupOffsets> {
            offsets_after(&self.$field.batch, self.$field.span())
        }

        /// Waits until [`is_revoked`](Self::is_revoked). Cancelling it does nothing.
        pub async fn revoked(&self) {
            match &self.$field.batch.origin {
                Some(origin) => revocation(&origin.shared, origin.assignment).await,
                None => std::future::pending().await,
            }
        }
    };
}

impl Delivery {
    #[inline(always)]
    pub(crate) fn new((batch, slot, attempt): (Arc<DecodedBatch>, Slot, u32)) -> Self {
        let (message, hold) = (Message { batch, slot }, Hold::new(attempt));
        Self { message, hold }
    }

    /// Marks the record as finished. It is committed within a commit interval, once every earlier
    /// record of its partition is finished too.
    #[inline(always)]
    pub fn ack(mut self) {
        self.hold.on_drop = OnDrop::Acknowledge;
    }

    /// The record, which can be cloned and kept after the delivery is settled.
    #[inline]
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The assignment under which it was delivered.
    #[inline]
    pub(crate) fn assignment(&self) -> Option<AssignmentId> {
        Some(self.message.batch.origin.as_ref()?.assignment)
    }

    /// Gives it back as if it had never been delivered.
    pub(crate) fn put_back(mut self) {
        self.hold.on_drop = OnDrop::PutBack;
    }

    /// Gives it back, and leaves its partition unread until `until`. That fails if a later record of
    /// the partition has been delivered.
    pub(crate) fn defer(mut self, until: Instant) -> Result<(), Self> {
        let is_deferred = self.message.batch.origin.as_ref().is_some_and(|origin| {
            (origin.shared)
                .with(|state| state.buffer.defer(origin.assignment, self.offset(), until))
        });
        if !is_deferred {
            return Err(self);
        }
        self.hold.on_drop = OnDrop::Nothing;
        Ok(())
    }

    partition_methods!(message);
}

impl Batch {
    pub(crate) fn new(Attempt { run, number }: Attempt) -> Self {
        let RecordRun { batch, span, .. } = run;
        Self {
            messages: Messages { batch, span },
            hold: Hold::new(number),
            handed_at: Instant::now(),
        }
    }

    /// Marks every record as finished.
    pub fn ack(mut self) {
        self.hold.on_drop = OnDrop::Acknowledge;
    }

    /// Marks `record` and those before it as finished. A record of another batch is ignored.
    pub fn ack_through(&self, record: &MessageRef<'_>) {
        let RecordRun {
            batch, from, end, ..
        } = RecordRun::of(self.messages.batch.clone(), self.messages.span);
        if let Some(origin) = &batch.origin
            && record.is_in(&batch.partition)
            && (from..end).contains(&record.offset())
        {
            let next = record.offset() + 1;
            origin
                .shared
                .with(|state| state.buffer.acknowledge_part(origin.assignment, from, next));
        }
    }

    partition_methods!(messages);
}

impl Drop for Delivery {
    #[inline(always)]
    fn drop(&mut self) {
        let batch = &self.message.batch;
        match (&batch.origin, self.hold.on_drop) {
            (Some(origin), OnDrop::Acknowledge) => origin.acknowledge(self.message.offset()),
            (_, on_drop) => on_drop.apply(batch, self.message.span(), None),
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let Messages { batch, span } = &self.messages;
        self.hold.on_drop.apply(batch, *span, Some(self.handed_at));
    }
}

impl Deref for Delivery {
    type Target = Message;

    #[inline]
    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Deref for Batch {
    type Target = Messages;

    fn deref(&self) -> &Messages {
        &self.messages
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = MessageRef<'a>;
    type IntoIter = MessageIter<'a>;

    #[inline]
    fn into_iter(self) -> MessageIter<'a> {
        self.messages.iter()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.message).finish()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.messages).finish()
    }
}
