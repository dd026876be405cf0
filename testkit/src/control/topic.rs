//! A topic's life and settings.

use std::fmt;

use crate::TestRecord;
use crate::cluster::or_fail;
use crate::model::{Partition, Topic};
use crate::net::Shared;

/// A topic of a [`TestCluster`](crate::TestCluster).
#[derive(Clone, Debug)]
pub struct TopicControl<'a> {
    shared: &'a Shared,
    name: String,
}

impl<'a> TopicControl<'a> {
    pub(crate) fn new(shared: &'a Shared, name: &str) -> Self {
        Self {
            shared,
            name: name.to_owned(),
        }
    }

    /// Whether it exists.
    pub fn exists(&self) -> bool {
        self.shared
            .look(|model| model.topics.contains_key(&self.name))
    }

    /// Creates it. A topic that was deleted comes back empty, under a new topic id.
    #[track_caller]
    pub fn create(&self, partitions: i32) {
        or_fail(
            self.shared
                .change(|model| model.create_topic(&self.name, partitions)),
        );
    }

    /// Deletes it, and the offsets that groups have committed for it.
    #[track_caller]
    pub fn delete(&self) {
        or_fail(self.shared.change(|model| model.delete_topic(&self.name)));
    }

    /// Raises its number of partitions to `total`.
    #[track_caller]
    pub fn grow_to(&self, total: i32) {
        or_fail(
            self.shared
                .change(|model| model.grow_topic(&self.name, total)),
        );
    }

    /// Sets a topic setting. `max.message.bytes` and `min.insync.replicas` take effect; any other
    /// is only reported to clients. `max.message.bytes` of `__consumer_offsets` limits a commit.
    #[track_caller]
    pub fn set_config(&self, name: &str, value: impl fmt::Display) {
        or_fail(self.shared.change(|model| {
            model
                .find_topic(&self.name)?
                .configure(name, value.to_string())
        }));
    }

    /// The offset that each partition's next record will get.
    #[track_caller]
    pub fn end_offsets(&self) -> Vec<i64> {
        self.look(|topic| {
            topic
                .partitions
                .iter()
                .map(|partition| partition.log.end())
                .collect()
        })
    }

    /// Every record, committed or not, partition after partition.
    #[track_caller]
    pub fn records(&self) -> Vec<TestRecord> {
        let records = |partition: &Partition| partition.log.records().collect::<Vec<_>>();
        self.look(|topic| topic.partitions.iter().flat_map(records).collect())
    }

    /// The records that a reader of committed ones gets, partition after partition.
    #[track_caller]
    pub fn committed_records(&self) -> Vec<TestRecord> {
        let records =
            |partition: &Partition| partition.log.committed_records(0).collect::<Vec<_>>();
        self.look(|topic| topic.partitions.iter().flat_map(records).collect())
    }

    /// The values of [`committed_records`](Self::committed_records) as text.
    #[track_caller]
    pub fn committed_values(&self) -> Vec<String> {
        self.committed_records()
            .iter()
            .map(TestRecord::text)
            .collect()
    }

    #[track_caller]
    fn look<T>(&self, read: impl FnOnce(&Topic) -> T) -> T {
        or_fail(
            self.shared
                .look(|model| model.find_topic(&self.name).map(|topic| read(topic))),
        )
    }
}
