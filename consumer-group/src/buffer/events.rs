//! Changes of the assignment, which the receiver hears of before any more records.
//!
//! A receiver that takes events holds up a revocation until it has let go of that event. For any
//! other receiver, the events are discarded.

use std::collections::VecDeque;

use steady_kafka_client::TopicPartition;

use super::AssignmentId;

#[derive(Debug)]
pub(crate) enum PartitionEvent {
    Assigned(Vec<TopicPartition>, Vec<AssignmentId>),
    /// With the number of the revocation.
    Revoked(Vec<TopicPartition>, u64),
    Lost(Vec<TopicPartition>),
}

#[derive(Debug, Default)]
pub(crate) struct EventQueue {
    queue: VecDeque<PartitionEvent>,
    /// Whether the receiver's last call asked for events.
    is_subscribed: bool,
    revocations: u64,
    /// Whether the receiver has yet to let go of the last revocation.
    is_revoking: bool,
}

impl EventQueue {
    pub(super) fn push(&mut self, event: PartitionEvent) {
        self.queue.push_back(event);
    }

    pub(super) fn begin_revocation(&mut self, partitions: Vec<TopicPartition>) {
        self.revocations += 1;
        self.is_revoking = true;
        self.push(PartitionEvent::Revoked(partitions, self.revocations));
    }

    /// Returns whether that revocation was still open.
    pub(super) fn end_revocation(&mut self, number: u64) -> bool {
        number == self.revocations && std::mem::take(&mut self.is_revoking)
    }

    /// How many revocations have begun.
    pub(crate) fn revocations(&self) -> u64 {
        self.revocations
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.is_subscribed
    }

    pub(super) fn holds_up_revocation(&self) -> bool {
        self.is_revoking && self.is_subscribed
    }

    /// The next event, for a receiver that `wants` events.
    #[inline]
    pub(super) fn pop(&mut self, wants: bool) -> Option<PartitionEvent> {
        self.is_subscribed = wants;
        while let Some(event) = self.queue.pop_front() {
            match event {
                event if wants => return Some(event),
                PartitionEvent::Revoked(_, number) => drop(self.end_revocation(number)),
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_receiver_that_takes_events_holds_up_a_revocation() {
        let mut events = EventQueue::default();
        events.begin_revocation(Vec::new());
        assert!(!events.holds_up_revocation());
        assert!(events.pop(true).is_some() && events.holds_up_revocation());

        events.begin_revocation(Vec::new());
        assert!(!events.end_revocation(1) && events.holds_up_revocation());
        assert!(events.pop(false).is_none() && events.pop(true).is_none());
        assert!(!events.holds_up_revocation());
    }
}
