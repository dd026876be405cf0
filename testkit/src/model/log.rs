//! One partition's batches, and the offset at which each leader epoch began.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::RangeInclusive;

use steady_kafka_protocol::{LeaderEpoch, ProducerId};

use super::{Batch, Role, compaction, invalid};
use crate::TestRecord;

pub(crate) struct Log {
    batches: VecDeque<Batch>,
    start: i64,
    end: i64,
    /// Never empty. The last is the current epoch.
    epochs: Vec<(LeaderEpoch, i64)>,
    transactions: Transactions,
}

#[derive(Default)]
struct Transactions {
    /// The first offset of each that is open.
    open: BTreeMap<ProducerId, i64>,
    /// From the first record to the marker, in the order of the markers.
    aborted: Vec<(ProducerId, RangeInclusive<i64>)>,
}

impl Transactions {
    fn note(&mut self, batch: &Batch) {
        let Some(producer) = batch.stamp.map(|stamp| stamp.producer) else {
            return;
        };
        match batch.role {
            Role::Plain => {}
            Role::Transactional => drop(self.open.entry(producer).or_insert(batch.base_offset)),
            Role::Marker { commit } => {
                let first = self.open.remove(&producer).filter(|_| !commit);
                self.aborted
                    .extend(first.map(|first| (producer, first..=batch.base_offset)));
            }
        }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self {
            batches: VecDeque::new(),
            start: 0,
            end: 0,
            epochs: vec![(LeaderEpoch(0), 0)],
            transactions: Transactions::default(),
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

    /// How far a reader of committed records may go: to the first transaction that is open.
    pub(crate) fn stable_end(&self) -> i64 {
        let first_open = self.transactions.open.values().min();
        first_open.map_or(self.end, |&first| first.max(self.start))
    }

    /// The aborted transactions whose markers lie at `offset` or later.
    pub(crate) fn aborted_from(&self, offset: i64) -> &[(ProducerId, RangeInclusive<i64>)] {
        let aborted = &self.transactions.aborted;
        &aborted[aborted.partition_point(|(_, range)| *range.end() < offset)..]
    }

    /// Whether a batch belongs to an aborted transaction.
    pub(super) fn is_aborted(&self, batch: &Batch) -> bool {
        let (at, writer) = (batch.base_offset, batch.stamp.map(|stamp| stamp.producer));
        let mut aborted = self.aborted_from(at).iter();
        aborted.any(|(id, range)| Some(*id) == writer && range.contains(&at))
    }

    /// What a reader of committed records gets.
    pub(crate) fn committed_records(&self, from: i64) -> impl Iterator<Item = TestRecord> {
        let stable_end = self.stable_end();
        let is_visible = move |it: &&Batch| it.base_offset < stable_end && !self.is_aborted(it);
        let records = self
            .batches_from(from)
            .filter(is_visible)
            .flat_map(Batch::records);
        records.filter(move |record| record.offset >= from.max(self.start))
    }

    pub(super) fn append(&mut self, mut batch: Batch) -> &Batch {
        batch.place(self.end, self.epoch());
        self.end = batch.last_offset + 1;
        self.transactions.note(&batch);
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

    /// The last batch stays even if it is empty, so that a reader can get to the end.
    pub(crate) fn compact(&mut self, keeps_tombstones: bool) -> io::Result<()> {
        if self.batches.iter().any(|batch| batch.format < 2) {
            return Err(invalid(
                "compaction is modelled only from Kafka 0.11".to_owned(),
            ));
        }
        let (obsolete, end) = (compaction::obsolete(self, keeps_tombstones), self.end);
        (self.batches)
            .retain_mut(|it| !compaction::remove_from(it, &obsolete) || it.last_offset + 1 == end);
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
        self.transactions = Transactions::default();
        self.batches
            .iter()
            .for_each(|batch| self.transactions.note(batch));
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
