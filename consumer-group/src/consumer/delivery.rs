//! Records in the caller's hands, and how they are settled.
//!
//! Each is settled exactly once: by `ack`, or by being dropped, which gives it back.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use steady_kafka_client::{GroupOffsets, Result};
use steady_kafka_protocol::record::Span;
use tokio::time::Instant;

use crate::buffer::{Handed, Piece, Ticket};
use crate::message::{DecodedBatch, Message, MessageIter, MessageRef, Messages};

/// One record for a member of a group to handle. It dereferences to its [`Message`].
///
/// Only [`ack`](Self::ack) moves the group's offset. A delivery that is dropped without it, by a
/// `?`, a `continue` or a panic, comes again. It may be moved to any task or thread.
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct Delivery {
    message: Message,
    hold: Hold,
}

/// Consecutive records of one partition, settled together. It dereferences to its [`Messages`].
///
/// Batches start at one record and grow for as long as they are handled well within the maximum
/// poll interval. What is not acknowledged when one is dropped comes again.
#[must_use = "a batch that is not acknowledged comes again"]
pub struct Batch {
    messages: Messages,
    hold: Hold,
    handed_at: Instant,
}

/// An entry in a partition's ledger, which knows it by its first offset.
struct Hold {
    attempt: u32,
    verdict: Verdict,
}

/// What dropping a hold does. It fills a word, because the compiler puts the tags of `Option` and
/// `Result` here, and copies a delivery around a one-byte tag in pieces that stall the processor.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
enum Verdict {
    Retry,
    Acknowledge,
    /// It goes back without counting as an attempt.
    PutBack,
}

impl Hold {
    #[inline(always)]
    fn new(attempt: u32) -> Self {
        let verdict = Verdict::Retry;
        Self { attempt, verdict }
    }
}

impl Verdict {
    fn apply(self, batch: &Arc<DecodedBatch>, span: Span, handed_at: Option<Instant>) {
        let Some(origin) = &batch.origin else { return };
        let (ticket, piece) = (origin.ticket, Piece::of(batch.clone(), span));
        origin.shared.with(|inbox| {
            let failed = match self {
                Self::Acknowledge => {
                    inbox.acknowledge(ticket, piece.from, span.len());
                    0
                }
                Self::PutBack => return inbox.put_back(ticket, piece),
                Self::Retry => inbox.give_back(ticket, piece, Instant::now()),
            };
            if let Some(handed_at) = handed_at {
                inbox
                    .pace
                    .batch_settled(span.len(), failed, handed_at.elapsed());
            }
        });
    }
}

/// Gives a delivery and a batch the same ways to ask about their partition.
macro_rules! tenure {
    ($field:ident) => {
        /// Gives it back, as dropping it does. It comes again after a back-off, and its partition
        /// delivers nothing new until then.
        pub fn retry(self) {}

        /// How many times it has been delivered to this consumer, counting this time.
        pub fn attempt(&self) -> u32 {
            self.hold.attempt
        }

        /// Whether its partition is being handed over, was lost, or has been moved by a seek.
        ///
        /// Work that has begun is best finished and acknowledged all the same: a handover waits
        /// for it, and a late acknowledgement counts if the partition comes back.
        pub fn is_revoked(&self) -> bool {
            self.$field
                .batch
                .origin
                .as_ref()
                .is_some_and(|origin| origin.is_revoked())
        }

        /// The group's offset after it, in this member's name, for
        /// [`Transaction::add_offsets`](steady_kafka_client::Transaction::add_offsets). That offset
        /// covers every earlier record of the partition. Acknowledge it once the transaction commits.
        ///
        /// # Errors
        ///
        /// [`UnknownPartition`](steady_kafka_client::ErrorKind::UnknownPartition) if its partition
        /// has been lost, or moved by a seek.
        pub fn offsets(&self) -> Result<GroupOffsets> {
            self.$field.batch.offsets_after(self.$field.span)
        }

        /// Waits until [`is_revoked`](Self::is_revoked). Cancelling it does nothing.
        pub async fn revoked(&self) {
            match &self.$field.batch.origin {
                Some(origin) => origin.revoked().await,
                None => std::future::pending().await,
            }
        }
    };
}

impl Delivery {
    #[inline(always)]
    pub(crate) fn new((message, attempt): (Message, u32)) -> Self {
        let hold = Hold::new(attempt);
        Self { message, hold }
    }

    /// Marks the record as finished. It is committed within a commit interval, once every earlier
    /// record of its partition is finished too.
    #[inline]
    pub fn ack(mut self) {
        self.hold.verdict = Verdict::Acknowledge;
    }

    /// The record, which can be cloned and kept after the delivery is settled.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The ticket and the key by which the inbox knows it.
    pub(crate) fn hold(&self) -> Option<(Ticket, i64)> {
        Some((self.message.batch.origin.as_ref()?.ticket, self.offset()))
    }

    /// Gives it back as if it had never been delivered.
    pub(crate) fn put_back(mut self) {
        self.hold.verdict = Verdict::PutBack;
    }

    tenure!(message);
}

impl Batch {
    pub(crate) fn new(Handed { piece, attempt }: Handed) -> Self {
        let Piece { batch, span, .. } = piece;
        Self {
            messages: Messages { batch, span },
            hold: Hold::new(attempt),
            handed_at: Instant::now(),
        }
    }

    /// Marks every record as finished.
    pub fn ack(mut self) {
        self.hold.verdict = Verdict::Acknowledge;
    }

    /// Marks `record` and those before it as finished. A record of another batch is ignored.
    pub fn ack_through(&self, record: &MessageRef<'_>) {
        let Piece {
            batch, from, end, ..
        } = Piece::of(self.messages.batch.clone(), self.messages.span);
        if let Some(origin) = &batch.origin
            && record.is_in(&batch.partition)
            && (from..end).contains(&record.offset())
        {
            let next = record.offset() + 1;
            origin
                .shared
                .with(|inbox| inbox.acknowledge_part(origin.ticket, from, next));
        }
    }

    tenure!(messages);
}

impl Drop for Delivery {
    #[inline(always)]
    fn drop(&mut self) {
        let Message { batch, span } = &self.message;
        match (&batch.origin, self.hold.verdict) {
            (Some(origin), Verdict::Acknowledge) => origin.acknowledge(self.message.offset()),
            (_, verdict) => verdict.apply(batch, *span, None),
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let Messages { batch, span } = &self.messages;
        self.hold.verdict.apply(batch, *span, Some(self.handed_at));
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
