//! A record of a share group in the caller's hands. It is settled exactly once.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use steady_kafka_client::Result;
use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

use super::ack::AckType;
use super::acquired::DeliveryId;
use super::shared::SharedMember;
use crate::message::Message;

/// One record that is locked for this member. It dereferences to its [`Message`].
///
/// Its lock is renewed while it is held, up to the maximum poll interval. It may be moved to any
/// task or thread. Dropping it, by a `?`, a `continue` or a panic, [releases](Self::release) it.
///
/// An acknowledgement is sent in the background. [`flush`](super::ShareConsumer::flush) tells
/// whether it got through.
#[must_use = "a delivery that is dropped is released, and comes again"]
pub struct ShareDelivery {
    message: Message,
    shared: Arc<SharedMember>,
    broker: BrokerId,
    id: DeliveryId,
    /// `None` releases the record, which sends nothing to the broker.
    ack_type: Option<AckType>,
}

impl ShareDelivery {
    /// The member's next record, or `None` once it is closing.
    pub(super) async fn receive(shared: Arc<SharedMember>) -> Result<Option<Self>> {
        let taken = shared.receive().await?;
        Ok(taken.map(|(message, broker, id)| Self {
            message,
            shared,
            broker,
            id,
            ack_type: None,
        }))
    }

    /// Marks the record as finished.
    pub fn accept(mut self) {
        self.ack_type = Some(AckType::Accept);
    }

    /// Has this member deliver the record again, after a back-off that grows from 0.1 to 10 s.
    ///
    /// The member keeps the lock, so this uses up none of the group's deliveries, however often it
    /// is done. [`reject`](Self::reject) a record that can never succeed.
    ///
    /// ```no_run
    /// # fn example(delivery: steady_kafka_consumer_group::ShareDelivery) {
    /// match delivery.attempt() {
    ///     ..100 => delivery.release(),
    ///     _ => delivery.reject(),
    /// }
    /// # }
    /// ```
    pub fn release(self) {}

    /// Gives the record back to the group, to go to any member at once. This is the `RELEASE` of
    /// KIP-932, and suits a failure that another member would not have.
    ///
    /// It uses up one of the record's deliveries. After the [last](Self::is_last_delivery) the
    /// broker **discards** the record, which is logged, shown in health and returned by `flush`.
    ///
    /// ```no_run
    /// # fn example(delivery: steady_kafka_consumer_group::ShareDelivery) {
    /// match delivery.is_last_delivery() {
    ///     false => delivery.hand_back(),
    ///     true => delivery.release(),
    /// }
    /// # }
    /// ```
    pub fn hand_back(mut self) {
        self.ack_type = Some(AckType::Release);
    }

    /// Marks the record as one that cannot be handled. It is not delivered again.
    pub fn reject(mut self) {
        self.ack_type = Some(AckType::Reject);
    }

    /// Says that work on the record is going on, so that its lock is renewed for another maximum
    /// poll interval from now.
    pub fn keep_alive(&self) {
        if let Some(session) = self.shared.lock().sessions().get_mut(self.broker) {
            session.records_mut().keep_alive(self.id, Instant::now());
        }
    }

    /// How many times members of the group have acquired the record, counting this time. A
    /// [`release`](Self::release) does not raise it.
    pub fn delivery_count(&self) -> u32 {
        self.id.delivery_count.max(1).unsigned_abs().into()
    }

    /// How many times this member has delivered the record since it acquired it, counting this time.
    pub fn attempt(&self) -> u32 {
        self.id.attempt
    }

    /// Whether the [delivery count](Self::delivery_count) has reached the group's limit, so that no
    /// other member will get the record.
    ///
    /// It is never false on a last delivery. So for a client without the right to read the limit, it
    /// is true from the second delivery on, since 2 is the lowest limit that Kafka allows.
    pub fn is_last_delivery(&self) -> bool {
        self.id.is_last_delivery
    }

    /// The record, which can be cloned and kept after the delivery is settled.
    pub fn message(&self) -> &Message {
        &self.message
    }
}

impl Drop for ShareDelivery {
    fn drop(&mut self) {
        let (mut member, now) = (self.shared.lock(), Instant::now());
        let has_work = match self.ack_type {
            Some(ack_type) => member.settle(self.broker, self.id, ack_type, now),
            None => member.release(self.broker, self.id, now),
        };
        if has_work {
            self.shared.wake_driver();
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
