//! A partition's log and leader.

use std::io;

use steady_kafka_protocol::BrokerId;

use crate::TestRecord;
use crate::cluster::or_fail;
use crate::model::{Batch, Partition, invalid};
use crate::net::Shared;

const BATCH_RECORDS: usize = 100;

/// A partition of a [`TestCluster`](crate::TestCluster).
#[derive(Clone, Debug)]
pub struct PartitionControl<'a> {
    shared: &'a Shared,
    topic: String,
    index: i32,
}

impl<'a> PartitionControl<'a> {
    pub(crate) fn new(shared: &'a Shared, topic: &str, index: i32) -> Self {
        Self {
            shared,
            topic: topic.to_owned(),
            index,
        }
    }

    /// Its number within its topic.
    pub fn index(&self) -> i32 {
        self.index
    }

    /// Writes records straight into the log, in batches of 100. No fault or size limit applies.
    #[track_caller]
    pub fn append(&self, records: impl IntoIterator<Item = impl Into<TestRecord>>) {
        self.append_in_batches(BATCH_RECORDS, records);
    }

    /// [`append`](Self::append) with `per_batch` records in each batch.
    #[track_caller]
    pub fn append_in_batches(
        &self,
        per_batch: usize,
        records: impl IntoIterator<Item = impl Into<TestRecord>>,
    ) {
        let leader = self.leader().map(BrokerId);
        let release = self
            .shared
            .look(|model| model.broker(leader.unwrap_or_default()).release);
        let now = self.shared.clock.unix_millis();
        let mut records = records.into_iter().map(Into::into).peekable();
        // The caller's iterator runs outside the lock, so it may look at the cluster.
        while records.peek().is_some() {
            let mut chunk: Vec<TestRecord> = records.by_ref().take(per_batch.max(1)).collect();
            chunk
                .iter_mut()
                .for_each(|record| record.timestamp = record.timestamp.or(Some(now)));
            let batches = or_fail(Batch::of_records(&chunk, release.record_format()));
            self.change(|partition| Ok(partition.append(batches)));
        }
    }

    /// Every record in the log, committed or not, apart from those of a corrupted batch.
    #[track_caller]
    pub fn records(&self) -> Vec<TestRecord> {
        self.look(|partition| partition.log.records().collect())
    }

    /// The records that a reader of committed ones gets.
    #[track_caller]
    pub fn committed_records(&self) -> Vec<TestRecord> {
        self.look(|partition| partition.log.committed_records(0).collect())
    }

    /// The values of [`records`](Self::records) as text.
    #[track_caller]
    pub fn values(&self) -> Vec<String> {
        self.look(|partition| {
            partition
                .log
                .records()
                .map(|record| record.text())
                .collect()
        })
    }

    /// How far a reader of committed records can go, which an open transaction holds back.
    #[track_caller]
    pub fn stable_offset(&self) -> i64 {
        self.look(|partition| partition.log.stable_end())
    }

    /// The offset of the first record that has not been deleted.
    #[track_caller]
    pub fn start_offset(&self) -> i64 {
        self.look(|partition| partition.log.start())
    }

    /// The offset that the next record will get.
    #[track_caller]
    pub fn end_offset(&self) -> i64 {
        self.look(|partition| partition.log.end())
    }

    /// The id of the broker that leads it.
    #[track_caller]
    pub fn leader(&self) -> Option<i32> {
        self.look(|partition| partition.leader.map(|id| id.0))
    }

    /// The epoch of its present leader. Each election raises it.
    #[track_caller]
    pub fn leader_epoch(&self) -> i32 {
        self.look(|partition| partition.log.epoch().0)
    }

    /// Makes a running broker its leader, in a new epoch. That broker becomes a replica if it was none.
    #[track_caller]
    pub fn move_leader(&self, broker: i32) {
        or_fail(
            self.shared
                .change(|model| model.appoint(&self.topic, self.index, Some(broker))),
        );
    }

    /// Leaves it without a leader until [`move_leader`](Self::move_leader).
    #[track_caller]
    pub fn remove_leader(&self) {
        or_fail(
            self.shared
                .change(|model| model.appoint(&self.topic, self.index, None)),
        );
    }

    /// Deletes the records below an offset, as retention does.
    #[track_caller]
    pub fn delete_records_before(&self, offset: i64) {
        self.change(|partition| partition.log.delete_before(offset));
    }

    /// Keeps only the latest committed record of each key, as the log cleaner does, as far as the
    /// first open transaction. Offsets do not change. Needs a release from 0.11.
    #[track_caller]
    pub fn compact(&self) {
        self.change(|partition| partition.log.compact(true));
    }

    /// [`compact`](Self::compact), as it is once `delete.retention.ms` has passed.
    #[track_caller]
    pub fn compact_and_drop_tombstones(&self) {
        self.change(|partition| partition.log.compact(false));
    }

    /// Loses the batch that holds `offset` and all after it, as an unclean election does, and
    /// starts a new leader epoch. New records reuse the lost offsets.
    #[track_caller]
    pub fn truncate(&self, offset: i64) {
        self.change(|partition| partition.truncate(offset));
    }

    /// Flips a bit in the batch that holds `offset`, so that its checksum fails. A second call repairs it.
    #[track_caller]
    pub fn corrupt(&self, offset: i64) {
        self.change(|partition| match partition.log.batch_mut(offset) {
            Some(batch) => {
                batch.corrupt();
                Ok(())
            }
            None => Err(invalid(format!("no batch holds offset {offset}"))),
        });
    }

    /// Makes it forget its idempotent producers, as it does when they have long been idle.
    #[track_caller]
    pub fn forget_producers(&self) {
        self.change(|partition| Ok(std::mem::take(&mut partition.producers)));
    }

    #[track_caller]
    fn look<T>(&self, read: impl FnOnce(&Partition) -> T) -> T {
        or_fail(self.shared.look(|model| {
            model
                .find_partition(&self.topic, self.index)
                .map(|p| read(p))
        }))
    }

    #[track_caller]
    fn change<T>(&self, write: impl FnOnce(&mut Partition) -> io::Result<T>) -> T {
        or_fail(
            self.shared
                .change(|model| write(model.find_partition(&self.topic, self.index)?)),
        )
    }
}
