//! The numbers that a partition's batches go under.
//!
//! A broker knows a batch again by its producer id, epoch and sequence numbers, never by its
//! content. So a number is never given to another record, and a record that may have landed is
//! never given another number. When a numbered record fails, the sequence has a hole or may have
//! one. The batches whose outcome is unknown then finish under their old numbers, and the rest start again
//! from 0 in a new epoch. Brokers keep the epoch by partition, so no other partition is disturbed.

use steady_kafka_protocol::{ProducerEpoch, ProducerId};

use super::{PartitionQueue, QueuedBatch};
use crate::error::{Error, ErrorKind};

/// A producer id and epoch, and the sequence number of a batch's first record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BaseSequence {
    pub(crate) id: ProducerId,
    pub(crate) epoch: ProducerEpoch,
    pub(crate) sequence: i32,
}

impl BaseSequence {
    pub(crate) fn first(id: ProducerId, epoch: ProducerEpoch) -> Self {
        let sequence = 0;
        Self {
            id,
            epoch,
            sequence,
        }
    }

    pub(super) fn after(self, records: u32) -> Self {
        Self {
            sequence: self.sequence.wrapping_add_unsigned(records) & i32::MAX,
            ..self
        }
    }
}

impl PartitionQueue {
    /// Whether the oldest batch follows on from what the broker has confirmed.
    pub(crate) fn is_sound(&self) -> bool {
        self.queue.front().is_some_and(|head| head.base.is_some()) && !self.broken
    }

    /// Whether it has used up the epochs of `id`, and cannot go on without another.
    pub(crate) fn has_exhausted(&self, id: ProducerId) -> bool {
        self.broken
            && self
                .next
                .is_some_and(|next| next.id == id && next.epoch.0 == i16::MAX)
    }

    /// Starts again from `first_sequence` if that is a new epoch, which a transaction's coordinator gives
    /// only while nothing is numbered. Returns whether the sequence is whole.
    pub(crate) fn follow(&mut self, first_sequence: BaseSequence) -> bool {
        if self
            .next
            .is_none_or(|next| (next.id, next.epoch) != (first_sequence.id, first_sequence.epoch))
        {
            (self.next, self.broken, self.window) = (Some(first_sequence), false, 1);
        }
        !self.broken
    }

    /// Gives the head a sound sequence to go in, while nothing is in flight.
    /// `None` if that takes a new producer id.
    pub(super) fn repair_sequence(&mut self, first_sequence: Option<BaseSequence>) -> Option<()> {
        let Some(first_sequence) = first_sequence else {
            // Copies are no longer told apart, which the sender has warned of.
            self.broken = self.next.is_some();
            self.numbered().for_each(|entry| entry.base = None);
            return Some(());
        };
        let head = self.queue.front_mut()?;
        if head.base.is_some() && head.outcome_unknown {
            return Some(());
        }
        if self.stored_early > 0 {
            head.failure = Some(lost_its_place());
            return Some(());
        }
        let next = *self.next.get_or_insert(first_sequence);
        if self.broken {
            self.next = Some(match next.epoch.0.checked_add(1) {
                Some(epoch) => BaseSequence {
                    epoch: ProducerEpoch(epoch),
                    sequence: 0,
                    ..next
                },
                None => {
                    Some(first_sequence).filter(|first_sequence| first_sequence.id != next.id)?
                }
            });
            for entry in self.numbered() {
                entry.base = None;
                if entry.outcome_unknown {
                    entry.failure.get_or_insert_with(lost_its_place);
                }
            }
            (self.broken, self.window) = (false, 1);
        }
        Some(())
    }

    fn numbered(&mut self) -> impl Iterator<Item = &mut QueuedBatch> {
        self.queue
            .iter_mut()
            .take_while(|entry| entry.base.is_some())
    }
}

fn lost_its_place() -> Error {
    let message = "the broker lost track of this producer's sequence while the record was on its way, and sending it again could break the order or make a duplicate";
    Error::new(ErrorKind::Broker, message)
}
