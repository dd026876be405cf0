//! Which partitions the application has paused, assigned or not. A pause outlasts rebalances.

use std::collections::BTreeSet;

use steady_kafka_client::TopicPartition;

#[derive(Debug, Default)]
pub(super) struct Pauses {
    all: bool,
    /// The partitions that are paused, or those that are not if `all` is set.
    exceptions: BTreeSet<TopicPartition>,
}

impl Pauses {
    pub(super) fn contains(&self, partition: &TopicPartition) -> bool {
        self.all != self.exceptions.contains(partition)
    }

    /// Pauses or resumes one partition, or all of them.
    pub(super) fn set(&mut self, partition: Option<&TopicPartition>, paused: bool) {
        match partition {
            Some(partition) if paused == self.all => drop(self.exceptions.remove(partition)),
            Some(partition) => drop(self.exceptions.insert(partition.clone())),
            None => (self.all, self.exceptions) = (paused, BTreeSet::new()),
        }
    }
}
