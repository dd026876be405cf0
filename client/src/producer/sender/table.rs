//! The sender's partitions, by topic number and partition index.
//!
//! Each batch looks its partition up about ten times, so that is two indexings and no search. A
//! partition that has never had a record takes one word.

use std::ops::{Index, IndexMut};

use super::partition::PartitionSender;
use crate::producer::PartitionKey;

#[derive(Default)]
pub(super) struct PartitionTable(Vec<Vec<Option<Box<PartitionSender>>>>);

impl PartitionTable {
    pub(super) fn get_or_insert_with(
        &mut self,
        key: PartitionKey,
        new: impl FnOnce() -> PartitionSender,
    ) -> &mut PartitionSender {
        let topic = grown_to(&mut self.0, key.topic);
        grown_to(topic, key.partition as usize).get_or_insert_with(|| Box::new(new()))
    }
}

/// As with a map, the key must have been inserted.
impl Index<PartitionKey> for PartitionTable {
    type Output = PartitionSender;

    fn index(&self, key: PartitionKey) -> &PartitionSender {
        &self.0[key.topic][key.partition as usize].as_slice()[0]
    }
}

impl IndexMut<PartitionKey> for PartitionTable {
    fn index_mut(&mut self, key: PartitionKey) -> &mut PartitionSender {
        &mut self.0[key.topic][key.partition as usize].as_mut_slice()[0]
    }
}

fn grown_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
