//! The records that a scheduler holds, each found by its id in one step.

use slab::Slab;

/// Names a record while it is held. Later records have higher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runner) struct Id {
    serial: u64,
    index: usize,
}

pub(super) struct Entries<E> {
    slab: Slab<(u64, E)>,
    inserted: u64,
}

impl<E> Entries<E> {
    pub(super) fn new() -> Self {
        let (slab, inserted) = (Slab::new(), 0);
        Self { slab, inserted }
    }

    pub(super) fn len(&self) -> usize {
        self.slab.len()
    }

    pub(super) fn insert(&mut self, entry: E) -> Id {
        self.inserted += 1;
        let serial = self.inserted;
        let index = self.slab.insert((serial, entry));
        Id { serial, index }
    }

    pub(super) fn get(&self, id: &Id) -> Option<&E> {
        let (serial, entry) = self.slab.get(id.index)?;
        (*serial == id.serial).then_some(entry)
    }

    pub(super) fn get_mut(&mut self, id: &Id) -> Option<&mut E> {
        let (serial, entry) = self.slab.get_mut(id.index)?;
        (*serial == id.serial).then_some(entry)
    }

    pub(super) fn remove(&mut self, id: &Id) -> Option<E> {
        self.get(id)?;
        Some(self.slab.remove(id.index).1)
    }
}
