//! The table of one consumer's partitions, and the ids by which late results are recognised.
//!
//! Every partition that is not [idle](AssignedPartition::is_idle) is in the list of active ones,
//! because nothing can change a partition without entering it there. So whoever looks for work
//! scans that list, and idle partitions cost nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use slab::Slab;
use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::SharedName;

use super::AssignedPartition;
use crate::support::{PAGE_LEN, PagedKey, PagedMap};

/// One stay of a partition in the table. A later one that reuses its place has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PartitionId {
    index: u32,
    /// How many partitions have had that place before.
    reuses: u32,
}

impl PagedKey for PartitionId {
    type Page = (u32, u32);

    fn locate(&self) -> (Self::Page, u32) {
        ((self.index / PAGE_LEN, self.reuses), self.index % PAGE_LEN)
    }
}

/// A partition and its assignment generation, which a seek ends. Acknowledgements carry it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AssignmentId {
    pub(crate) partition: PartitionId,
    pub(super) generation: u32,
}

/// A partition, and the lists that it stands in.
pub(super) struct Entry {
    pub(super) partition: AssignedPartition,
    pub(super) is_ready: bool,
    pub(super) is_awaiting_memory: bool,
    pub(super) is_changed: bool,
    is_active: bool,
}

#[derive(Default)]
pub(crate) struct Partitions {
    slab: Slab<Entry>,
    /// How many partitions have left each place of the slab.
    reuses: Vec<u32>,
    by_name: PagedMap<TopicPartition, u32>,
    per_topic: BTreeMap<Arc<str>, usize>,
    active: Vec<PartitionId>,
}

impl Partitions {
    /// Makes room for exactly `count` more. The slab would otherwise take up to twice what it needs.
    pub(super) fn reserve(&mut self, count: usize) {
        self.slab.reserve_exact(count);
    }

    /// Adds a partition that is not in the table.
    pub(super) fn insert(
        &mut self,
        make: impl FnOnce(PartitionId) -> AssignedPartition,
    ) -> PartitionId {
        let index = self.slab.vacant_key();
        self.reuses.resize(self.reuses.len().max(index + 1), 0);
        let id = PartitionId {
            index: index as u32,
            reuses: self.reuses[index],
        };
        let partition = make(id);
        self.by_name.insert(partition.name(), id.index);
        *self
            .per_topic
            .entry(partition.name().name().clone())
            .or_default() += 1;
        self.active.push(id);
        self.slab.insert(Entry {
            partition,
            is_ready: false,
            is_awaiting_memory: false,
            is_changed: false,
            is_active: true,
        });
        id
    }

    pub(super) fn remove(&mut self, id: PartitionId) {
        if self.get(id).is_some() {
            let entry = self.slab.remove(id.index as usize);
            self.reuses[id.index as usize] = id.reuses.wrapping_add(1);
            let name = entry.partition.name();
            self.by_name.remove(name);
            match self.per_topic.get_mut(name.topic()) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.per_topic.remove(name.topic())),
            }
        }
    }

    #[inline]
    pub(super) fn entry(&mut self, id: PartitionId) -> Option<&mut Entry> {
        let entry =
            (self.slab.get_mut(id.index as usize)).filter(|entry| entry.partition.id() == id)?;
        if !std::mem::replace(&mut entry.is_active, true) {
            self.active.push(id);
        }
        Some(entry)
    }

    /// Takes the partitions that have become idle out of the list of active ones.
    pub(super) fn retire_idle(&mut self) {
        self.active
            .retain(|&id| match self.slab.get_mut(id.index as usize) {
                Some(entry) if entry.partition.id() == id => {
                    entry.is_active = !entry.partition.is_idle();
                    entry.is_active
                }
                _ => false,
            });
        self.active.shrink_to(2 * self.active.len());
    }

    #[inline]
    pub(crate) fn get(&self, id: PartitionId) -> Option<&AssignedPartition> {
        let partition = self.at(id.index)?;
        (partition.id() == id).then_some(partition)
    }

    #[inline]
    fn at(&self, index: u32) -> Option<&AssignedPartition> {
        Some(&self.slab.get(index as usize)?.partition)
    }

    pub(crate) fn named(&self, name: &TopicPartition) -> Option<&AssignedPartition> {
        self.at(*self.by_name.get(name)?)
    }

    /// The partition, unless it has been moved or removed since `assignment` began.
    #[inline]
    pub(crate) fn assigned(&self, assignment: AssignmentId) -> Option<&AssignedPartition> {
        (self.get(assignment.partition)).filter(|partition| partition.assignment() == assignment)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slab.len()
    }

    /// How many partitions of each topic there are.
    pub(crate) fn per_topic(&self) -> &BTreeMap<Arc<str>, usize> {
        &self.per_topic
    }

    /// In order of topic and partition.
    pub(crate) fn all(&self) -> impl Iterator<Item = &AssignedPartition> {
        self.by_name.values().filter_map(|&index| self.at(index))
    }

    pub(crate) fn of_topic(&self, topic: &str) -> impl Iterator<Item = &AssignedPartition> {
        (self.by_name.of_topic(topic.into())).filter_map(|&index| self.at(index))
    }

    /// Every partition that is not idle, and some that have lately become so, in no useful order.
    pub(crate) fn active(&self) -> impl Iterator<Item = &AssignedPartition> {
        self.active.iter().filter_map(|&id| self.get(id))
    }

    /// The active partitions that `keep` selects.
    pub(crate) fn active_ids(&self, keep: impl Fn(&AssignedPartition) -> bool) -> Vec<PartitionId> {
        self.active().filter(|p| keep(p)).map(|p| p.id()).collect()
    }

    /// All partitions that `keep` selects, in order.
    pub(crate) fn ids(&self, keep: impl Fn(&AssignedPartition) -> bool) -> Vec<PartitionId> {
        self.all().filter(|p| keep(p)).map(|p| p.id()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_partition_is_small() {
        assert!(size_of::<Entry>() <= 248, "{}", size_of::<Entry>());
    }

    #[test]
    fn a_partition_that_takes_the_place_of_another_is_not_found_by_its_id() {
        let (mut partitions, name) = (Partitions::default(), TopicPartition::new("t", 0));
        let make = |id| AssignedPartition::new(id, name.clone(), false);
        let first = partitions.insert(make);
        partitions.remove(first);
        let second = partitions.insert(make);
        assert!(first.index == second.index && first.locate() != second.locate());
        assert!(partitions.get(first).is_none() && partitions.get(second).is_some());
    }
}
