//! A record of a share group in the caller's hands. It is settled exactly once.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use steady_kafka_client::internal::lock;
use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

use super::driver::Shared;
use super::ledger::{Ticket, Verdict};
use crate::message::Message;

/// One record that is locked for this member. It dereferences to its [`Message`].
///
/// Its lock is renewed while it is held, up to the maximum poll interval. It may be moved to any
/// task or thread. Dropping it, by a `?`, a `continue` or a panic, [releases](Self::release) it.
///
/// A verdict is sent in the background. [`flush`](super::ShareConsumer::flush) tells whether it
/// got through.
#[must_use = "a delivery that is dropped is released, which uses up one of its attempts"]
pub struct ShareDelivery {
    pub(super) message: Message,
    pub(super) shared: Arc<Shared>,
    pub(super) broker: BrokerId,
    pub(super) ticket: Ticket,
    pub(super) verdict: Verdict,
}

impl ShareDelivery {
    /// Marks the record as finished.
    pub fn accept(mut self) {
        self.verdict = Verdict::Accept;
    }

    /// Gives the record back, to go to any member at once.
    ///
    /// The broker **discards** a record that has used up the group's delivery limit, which is 5
    /// by default. To outlast an outage, hold the delivery, try again yourself, and call
    /// [`keep_alive`](Self::keep_alive) each time.
    pub fn release(self) {}

    /// Marks the record as one that cannot be handled. It is not delivered again.
    pub fn reject(mut self) {
        self.verdict = Verdict::Reject;
    }

    /// Says that work on the record is going on, so that its lock is renewed for another maximum
    /// poll interval from now.
    pub fn keep_alive(&self) {
        if let Some(session) = lock(&self.shared.state).sessions.get_mut(&self.broker) {
            session.ledger.keep_alive(self.ticket, Instant::now());
        }
    }

    /// How many times members of the group have acquired the record, counting this time.
    pub fn delivery_count(&self) -> u32 {
        self.ticket.delivery_count.max(1).unsigned_abs().into()
    }

    /// The record, which can be cloned and kept after the delivery is settled.
    pub fn message(&self) -> &Message {
        &self.message
    }
}

impl Drop for ShareDelivery {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        if state.settle(self.broker, self.ticket, self.verdict, Instant::now()) {
            self.shared.work.notify_one();
        }
    }
}

impl Deref for ShareDelivery {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl fmt::Debug for ShareDelivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ShareDelivery({:?}, delivery {})",
            self.message,
            self.delivery_count()
        )
    }
}
