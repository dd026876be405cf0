//! The records that a scheduler holds, each found by its id in one step.

use std::num::NonZero;

use slab::Slab;

/// Names a record while it is held. Later records have higher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runner) struct Id {
    serial: NonZero<u64>,
    index: usize,
}

impl Id {
    /// A small number that no other record has while this one is held.
    #[inline]
    pub(super) fn index(self) -> usize {
        self.index
    }
}

pub(super) struct Entries<E> {
    slab: Slab<(NonZero<u64>, E)>,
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

    #[inline(always)]
    pub(super) fn insert(&mut self, entry: E) -> Id {
        let serial = NonZero::<u64>::MIN.saturating_add(self.inserted);
        self.inserted += 1;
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

    #[inline(always)]
    pub(super) fn remove(&mut self, id: &Id) -> Option<E> {
        self.get(id)?;
        Some(self.slab.remove(id.index).1)
    }
}
