//! The partitions of one consumer, and the stamps by which late results are recognised.

use std::collections::BTreeMap;

use slab::Slab;

use super::Slot;
use crate::TopicPartition;

/// A slot, and never a later one that reuses its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SlotId {
    index: usize,
    serial: u64,
}

/// A slot between two seeks. Acknowledgements carry it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub(crate) slot: SlotId,
    pub(super) generation: u32,
}

/// One request about a slot. The answer counts only if the cursor still waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FetchTicket {
    pub(crate) slot: SlotId,
    pub(crate) request: u64,
}

#[derive(Default)]
pub(crate) struct Slots {
    slab: Slab<Slot>,
    by_name: BTreeMap<TopicPartition, SlotId>,
    created: u64,
}

impl Slots {
    /// Adds a slot for a partition that has none.
    pub(super) fn insert(&mut self, make: impl FnOnce(SlotId) -> Slot) -> &mut Slot {
        self.created += 1;
        let entry = self.slab.vacant_entry();
        let id = SlotId {
            index: entry.key(),
            serial: self.created,
        };
        let slot = entry.insert(make(id));
        self.by_name.insert(slot.partition.clone(), id);
        slot
    }

    pub(super) fn remove(&mut self, id: SlotId) -> Option<Slot> {
        self.get(id)?;
        let slot = self.slab.try_remove(id.index)?;
        self.by_name.remove(&slot.partition);
        Some(slot)
    }

    #[inline]
    pub(crate) fn get(&mut self, id: SlotId) -> Option<&mut Slot> {
        self.slab.get_mut(id.index).filter(|slot| slot.id == id)
    }

    pub(crate) fn named(&mut self, partition: &TopicPartition) -> Option<&mut Slot> {
        self.get(*self.by_name.get(partition)?)
    }

    #[inline]
    pub(super) fn delivering(&mut self, ticket: Ticket) -> Option<&mut Slot> {
        self.get(ticket.slot).filter(|slot| slot.ticket() == ticket)
    }

    pub(crate) fn fetching(&mut self, ticket: FetchTicket) -> Option<&mut Slot> {
        self.get(ticket.slot)
            .filter(|slot| slot.cursor.awaits(ticket.request))
    }

    pub(super) fn len(&self) -> usize {
        self.slab.len()
    }

    /// In order of topic and partition.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.by_name
            .values()
            .filter_map(|id| self.slab.get(id.index))
    }

    /// In no useful order.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.slab.iter_mut().map(|(_, slot)| slot)
    }

    pub(crate) fn ids(&self, keep: impl Fn(&Slot) -> bool) -> Vec<SlotId> {
        self.iter()
            .filter(|slot| keep(slot))
            .map(|slot| slot.id)
            .collect()
    }
}
