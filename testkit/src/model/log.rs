//! One partition's batches, and the offset at which each leader epoch began.

use std::collections::VecDeque;
use std::io;

use steady_kafka_protocol::LeaderEpoch;

use super::{Batch, invalid};
use crate::TestRecord;

pub(crate) struct Log {
    batches: VecDeque<Batch>,
    start: i64,
    end: i64,
    /// Never empty. The last is the current epoch.
    epochs: Vec<(LeaderEpoch, i64)>,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            batches: VecDeque::new(),
            start: 0,
            end: 0,
            epochs: vec![(LeaderEpoch(0), 0)],
        }
    }
}

impl Log {
    pub(crate) fn start(&self) -> i64 {
        self.start
    }

    pub(crate) fn end(&self) -> i64 {
        self.end
    }

    /// How far a reader of committed records may go: to the end, as no transaction is ever open.
    pub(crate) fn stable_end(&self) -> i64 {
        self.end
    }

    pub(super) fn append(&mut self, mut batch: Batch) -> &Batch {
        batch.place(self.end, self.epoch());
        self.end = batch.last_offset + 1;
        self.batches.push_back_mut(batch)
    }

    /// The batch that holds `offset`, and those after it.
    pub(crate) fn batches_from(&self, offset: i64) -> impl Iterator<Item = &Batch> {
        self.batches.range(self.position(offset)..)
    }

    pub(crate) fn batch_mut(&mut self, offset: i64) -> Option<&mut Batch> {
        let position = self.position(offset);
        self.batches
            .get_mut(position)
            .filter(|batch| batch.base_offset <= offset)
    }

    fn position(&self, offset: i64) -> usize {
        self.batches
            .partition_point(|batch| batch.last_offset < offset)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = TestRecord> {
        self.batches
            .iter()
            .flat_map(Batch::records)
            .filter(|record| record.offset >= self.start)
    }

    /// The first record that is no older than `timestamp`.
    pub(crate) fn first_since(&self, timestamp: i64) -> Option<TestRecord> {
        let batches = self
            .batches
            .iter()
            .filter(|batch| batch.max_timestamp >= timestamp);
        batches
            .flat_map(Batch::records)
            .find(|r| r.offset >= self.start && r.timestamp >= Some(timestamp))
    }

    /// A batch that straddles `offset` stays, so a reader still gets its deleted records.
    pub(crate) fn delete_before(&mut self, offset: i64) -> io::Result<()> {
        self.check_within(0, offset)?;
        self.batches.drain(..self.position(offset));
        self.start = self.start.max(offset);
        Ok(())
    }

    pub(super) fn truncate(&mut self, offset: i64) -> io::Result<()> {
        self.check_within(self.start, offset)?;
        let position = self.position(offset);
        self.end = self
            .batches
            .get(position)
            .map_or(self.end, |batch| batch.base_offset);
        self.start = self.start.min(self.end);
        self.batches.truncate(position);
        self.start_epoch();
        Ok(())
    }

    fn check_within(&self, least: i64, offset: i64) -> io::Result<()> {
        if (least..=self.end).contains(&offset) {
            return Ok(());
        }
        Err(invalid(format!(
            "offset {offset} is outside the log, which runs from {} to {}",
            self.start, self.end
        )))
    }

    pub(crate) fn epoch(&self) -> LeaderEpoch {
        self.epochs
            .last()
            .map_or(LeaderEpoch::NONE, |&(epoch, _)| epoch)
    }

    /// Epochs that have no records left are forgotten, as Kafka's epoch cache does.
    pub(super) fn start_epoch(&mut self) {
        let next = LeaderEpoch(self.epoch().0 + 1);
        self.epochs.retain(|&(_, start)| start < self.end);
        self.epochs.push((next, self.end));
    }

    pub(crate) fn epoch_at(&self, offset: i64) -> LeaderEpoch {
        let found = self.epochs.iter().rfind(|&&(_, start)| start <= offset);
        found.map_or(LeaderEpoch::NONE, |&(epoch, _)| epoch)
    }

    /// The latest epoch up to `asked`, and the offset at which it ended (KIP-279).
    pub(crate) fn end_of_epoch(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, i64)> {
        if asked == self.epoch() {
            return Some((asked, self.end));
        }
        let &(_, end) = self
            .epochs
            .iter()
            .find(|&&(epoch, _)| epoch > asked && asked.0 >= 0)?;
        let known = self.epochs.iter().rfind(|&&(epoch, _)| epoch <= asked);
        Some((known.map_or(asked, |&(epoch, _)| epoch), end))
    }
}
