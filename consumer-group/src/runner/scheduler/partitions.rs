//! The partitions that a scheduler knows, by name.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use foldhash::fast::RandomState;
use slab::Slab;

use super::Partition;

pub(super) struct Partitions<P> {
    all: Slab<Partition>,
    indexes: HashMap<P, usize, RandomState>,
    /// Records come in long runs from one partition, and each needs it three times.
    latest: Option<(P, usize)>,
}

impl<P: Copy + Ord + Hash> Partitions<P> {
    pub(super) fn new() -> Self {
        Self {
            all: Slab::new(),
            indexes: HashMap::default(),
            latest: None,
        }
    }

    #[inline(always)]
    fn index(&self, name: P) -> Option<usize> {
        match self.latest {
            Some((latest, index)) if latest == name => Some(index),
            _ => self.indexes.get(&name).copied(),
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, name: P) -> Option<&mut Partition> {
        self.all.get_mut(self.index(name)?)
    }

    #[inline(always)]
    pub(super) fn get_or_insert(&mut self, name: P) -> &mut Partition {
        let index = self.index(name).unwrap_or_else(|| {
            let index = self.all.insert(Partition::default());
            self.indexes.insert(name, index);
            index
        });
        self.latest = Some((name, index));
        &mut self.all[index]
    }

    pub(super) fn remove(&mut self, name: P) {
        self.latest = None;
        if let Some(index) = self.indexes.remove(&name) {
            self.all.remove(index);
        }
    }

    /// In order, so that no result depends on a hash.
    pub(super) fn names(&self) -> BTreeSet<P> {
        self.indexes.keys().copied().collect()
    }
}
