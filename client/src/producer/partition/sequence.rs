//! The numbers that a partition's batches go under.
//!
//! A broker knows a batch again by its producer id, epoch and sequence numbers, never by its
//! content. So a number is never given to another record, and a record that may have landed is
//! never given another number. When a numbered record fails, the sequence has a hole or may have
//! one. The batches that are in doubt then finish under their old numbers, and the rest start again
//! from 0 in a new epoch. Brokers keep the epoch by partition, so no other partition is disturbed.

use steady_kafka_protocol::{ProducerEpoch, ProducerId};

use super::{Entry, Partition};
use crate::error::{Error, ErrorKind};

/// A place in a partition's sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::producer) struct Stamp {
    pub(in crate::producer) id: ProducerId,
    pub(in crate::producer) epoch: ProducerEpoch,
    pub(in crate::producer) sequence: i32,
}

impl Stamp {
    pub(super) fn after(self, records: u32) -> Self {
        Self {
            sequence: self.sequence.wrapping_add_unsigned(records) & i32::MAX,
            ..self
        }
    }
}

impl Partition {
    /// Whether the oldest batch has sequence numbers.
    pub(in crate::producer) fn is_numbered(&self) -> bool {
        self.queue.front().is_some_and(|head| head.stamp.is_some())
    }

    /// Whether the oldest batch follows on from what the broker has confirmed.
    pub(in crate::producer) fn is_sound(&self) -> bool {
        self.is_numbered() && !self.broken
    }

    /// Whether it has used up the epochs of `id`, and cannot go on without another.
    pub(in crate::producer) fn has_exhausted(&self, id: ProducerId) -> bool {
        self.broken
            && self
                .next
                .is_some_and(|next| next.id == id && next.epoch.0 == i16::MAX)
    }

    /// Starts again from `origin` if that is a new epoch, which a transaction's coordinator gives
    /// only while nothing is numbered. Returns whether the sequence is whole.
    pub(in crate::producer) fn follow(&mut self, origin: Stamp) -> bool {
        if self
            .next
            .is_none_or(|next| (next.id, next.epoch) != (origin.id, origin.epoch))
        {
            (self.next, self.broken, self.window) = (Some(origin), false, 1);
        }
        !self.broken
    }

    /// Gives the head a sound sequence to go in, while nothing is in flight.
    /// `None` if that takes a new producer id.
    pub(super) fn mend_sequence(&mut self, origin: Option<Stamp>) -> Option<()> {
        let Some(origin) = origin else {
            // Copies are no longer told apart, which the sender has warned of.
            self.broken = self.next.is_some();
            self.numbered().for_each(|entry| entry.stamp = None);
            return Some(());
        };
        let head = self.queue.front_mut()?;
        if head.stamp.is_some() && head.in_doubt {
            return Some(());
        }
        if self.stored_early > 0 {
            head.doom = Some(lost_its_place());
            return Some(());
        }
        let next = *self.next.get_or_insert(origin);
        if self.broken {
            self.next = Some(match next.epoch.0.checked_add(1) {
                Some(epoch) => Stamp {
                    epoch: ProducerEpoch(epoch),
                    sequence: 0,
                    ..next
                },
                None => Some(origin).filter(|origin| origin.id != next.id)?,
            });
            for entry in self.numbered() {
                entry.stamp = None;
                if entry.in_doubt {
                    entry.doom.get_or_insert_with(lost_its_place);
                }
            }
            (self.broken, self.window) = (false, 1);
        }
        Some(())
    }

    fn numbered(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.queue
            .iter_mut()
            .take_while(|entry| entry.stamp.is_some())
    }
}

fn lost_its_place() -> Error {
    let message = "the broker lost track of this producer's sequence while the record was on its way, and sending it again could break the order or make a duplicate";
    Error::new(ErrorKind::Broker, message)
}
