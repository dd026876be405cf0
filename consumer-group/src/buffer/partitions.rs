//! The table of one consumer's partitions, and the ids by which late results are recognised.
//!
//! Every partition that is not [idle](AssignedPartition::is_idle) is in the list of active ones,
//! because nothing can change a partition without entering it there. So whoever looks for work
//! scans that list, and idle partitions cost nothing.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use slab::Slab;
use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::SharedName;

use super::AssignedPartition;

/// One stay of a partition in the table. A later one that reuses its place has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionId {
    index: usize,
    serial: u64,
}

/// A partition and its assignment generation, which a seek ends. Acknowledgements carry it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AssignmentId {
    pub(crate) partition: PartitionId,
    pub(super) generation: u32,
}

/// The runner looks one up three times for each record, and one word tells them apart.
impl Hash for AssignmentId {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.partition.serial ^ u64::from(self.generation) << 32);
    }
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
    by_name: BTreeMap<TopicPartition, PartitionId>,
    per_topic: BTreeMap<Arc<str>, usize>,
    active: Vec<PartitionId>,
    created: u64,
}

impl Partitions {
    /// Adds a partition that is not in the table.
    pub(super) fn insert(
        &mut self,
        make: impl FnOnce(PartitionId) -> AssignedPartition,
    ) -> PartitionId {
        self.created += 1;
        let id = PartitionId {
            index: self.slab.vacant_key(),
            serial: self.created,
        };
        let partition = make(id);
        self.by_name.insert(partition.name().clone(), id);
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
            let entry = self.slab.remove(id.index);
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
        let entry = (self.slab.get_mut(id.index)).filter(|entry| entry.partition.id() == id)?;
        if !std::mem::replace(&mut entry.is_active, true) {
            self.active.push(id);
        }
        Some(entry)
    }

    /// Takes the partitions that have become idle out of the list of active ones.
    pub(super) fn retire_idle(&mut self) {
        self.active.retain(|&id| match self.slab.get_mut(id.index) {
            Some(entry) if entry.partition.id() == id => {
                entry.is_active = !entry.partition.is_idle();
                entry.is_active
            }
            _ => false,
        });
    }

    #[inline]
    pub(crate) fn get(&self, id: PartitionId) -> Option<&AssignedPartition> {
        let partition = &self.slab.get(id.index)?.partition;
        (partition.id() == id).then_some(partition)
    }

    pub(crate) fn named(&self, name: &TopicPartition) -> Option<&AssignedPartition> {
        self.get(*self.by_name.get(name)?)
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
        self.by_name.values().filter_map(|&id| self.get(id))
    }

    pub(crate) fn of_topic(&self, topic: &str) -> impl Iterator<Item = &AssignedPartition> {
        let range = TopicPartition::new(topic, i32::MIN)..=TopicPartition::new(topic, i32::MAX);
        self.by_name
            .range(range)
            .filter_map(|(_, &id)| self.get(id))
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
