//! Which records are unsettled, and which failures nobody has looked at.
//!
//! Every record is settled through here, once. A failure is reported by its receipt or else by the
//! next flush, and failures that are never asked about take no memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use super::deadlines::Run;
use super::receipt::{BatchResult, Receipt, RunResult};
use crate::config::Acks;
use crate::error::{Annotate, Error, Outcome, Result};
use crate::task::lock;

/// Some records of a batch and what became of them.
pub(super) struct Settlement {
    pub(super) batch: Arc<BatchResult>,
    pub(super) records: Members,
    pub(super) result: RunResult,
}

/// Which of a [`BatchResult`]'s records are meant.
pub(super) enum Members {
    All(Range<u32>),
    /// Deadlines have left gaps between these.
    Runs(Vec<Run>),
}

impl Settlement {
    fn for_each_run(&self, mut each: impl FnMut(Range<u32>, RunResult)) {
        match &self.records {
            Members::All(records) => each(records.clone(), self.result.clone()),
            Members::Runs(runs) => {
                for (records, position) in runs {
                    let shift = |first: Option<i64>| first?.checked_add((*position).into());
                    each(records.clone(), self.result.clone().map(shift));
                }
            }
        }
    }
}

/// Records by what became of them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub(super) stored: u64,
    pub(super) not_stored: u64,
    pub(super) unknown: u64,
}

impl Totals {
    fn count_failed(&mut self, records: u32, error: &Error) {
        *match error.outcome() {
            Outcome::NotStored => &mut self.not_stored,
            Outcome::Unknown => &mut self.unknown,
        } += u64::from(records);
    }
}

/// Once it is both closed and settled, it stays so.
#[derive(Default)]
pub(super) struct PendingBatches {
    pending: Mutex<Pending>,
    /// Why no more records are taken.
    closed: OnceLock<Error>,
    acks: Acks,
}

#[derive(Default)]
struct Pending {
    next_serial: u64,
    unsettled: BTreeMap<u64, Arc<BatchResult>>,
    /// Batches with a failure that a receipt may yet report.
    failed: BTreeMap<u64, Arc<BatchResult>>,
    prune_at: usize,
    unseen: Unseen,
    totals: Totals,
}

#[derive(Default)]
struct Unseen {
    totals: Totals,
    first: Option<Error>,
}

impl Unseen {
    fn absorb(&mut self, batch: &BatchResult) {
        batch.take_unseen(|records, error| {
            self.totals.count_failed(records, error);
            self.first.get_or_insert_with(|| error.clone());
        });
    }
}

impl Pending {
    fn enter(
        &mut self,
        batch: &Arc<BatchResult>,
        records: Range<u32>,
        result: RunResult,
        wakers: &mut Vec<Waker>,
    ) {
        let len = records.end - records.start;
        match &result {
            Ok(_) => self.totals.stored += u64::from(len),
            Err(error) => {
                self.totals.count_failed(len, error);
                self.prune();
                self.failed.insert(batch.serial, batch.clone());
            }
        }
        if batch.settle(records, result, wakers) {
            self.unsettled.remove(&batch.serial);
        }
    }

    /// Keeps only a count of the failures whose receipts are all gone.
    fn prune(&mut self) {
        if self.failed.len() >= self.prune_at {
            for (_, batch) in self
                .failed
                .extract_if(.., |_, batch| Arc::strong_count(batch) == 1)
            {
                self.unseen.absorb(&batch);
            }
            self.prune_at = 2 * self.failed.len() + 16;
        }
    }
}

impl PendingBatches {
    pub(super) fn new(acks: Acks) -> Self {
        Self {
            acks,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        self.closed.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn close(&self, error: Error) {
        self.closed.get_or_init(|| error);
    }

    /// Adds a batch, or without a partition a parked record. After closing, that fails unless the
    /// batch is for a record that `was_taken` before.
    pub(super) fn open(&self, partition: Option<i32>, was_taken: bool) -> Result<Arc<BatchResult>> {
        let mut pending = lock(&self.pending);
        if !was_taken {
            self.check_open()?;
        }
        let batch = Arc::new(BatchResult::new(pending.next_serial, partition, self.acks));
        pending.next_serial += 1;
        pending.unsettled.insert(batch.serial, batch.clone());
        Ok(batch)
    }

    /// Interceptors hear of a result first, so that whoever waits for it finds their work done.
    pub(super) fn settle(&self, settlements: impl IntoIterator<Item = Settlement>) {
        let settlements: Vec<_> = settlements.into_iter().collect();
        for s in &settlements {
            s.for_each_run(|records, result| s.batch.call_hooks(records, &result));
        }
        self.write(|pending, wakers| {
            for s in settlements {
                s.for_each_run(|records, result| pending.enter(&s.batch, records, result, wakers));
            }
        });
    }

    /// Ends the wait of a parked record, which is now in a batch or has failed.
    pub(super) fn forward(&self, parked: Arc<BatchResult>, placed: Result<Receipt>) {
        self.write(|pending, wakers| match placed {
            Ok(receipt) => {
                pending.unsettled.remove(&parked.serial);
                parked.move_to(receipt, wakers);
            }
            Err(error) => pending.enter(&parked, 0..1, Err(error), wakers),
        });
    }

    /// Fails everything that is unsettled. Every batch must have been sealed.
    pub(super) fn abandon(&self, error: &Error) {
        self.settle(self.unsettled().into_iter().flat_map(|batch| {
            let rest = batch.remainder(error).into_iter();
            rest.map(move |(records, error)| Settlement {
                batch: batch.clone(),
                records: Members::All(records),
                result: Err(error),
            })
        }));
    }

    fn write(&self, change: impl FnOnce(&mut Pending, &mut Vec<Waker>)) {
        let mut wakers = Vec::new();
        change(&mut lock(&self.pending), &mut wakers);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(super) fn unsettled(&self) -> Vec<Arc<BatchResult>> {
        lock(&self.pending).unsettled.values().cloned().collect()
    }

    pub(super) fn is_settled(&self) -> bool {
        lock(&self.pending).unsettled.is_empty()
    }

    pub(super) fn totals(&self) -> Totals {
        lock(&self.pending).totals
    }

    /// One error for all the failures that nobody has been told of.
    pub(super) fn report(&self) -> Result<()> {
        let mut pending = lock(&self.pending);
        let mut unseen = std::mem::take(&mut pending.unseen);
        std::mem::take(&mut pending.failed)
            .values()
            .for_each(|batch| unseen.absorb(batch));
        let Some(first) = unseen.first else {
            return Ok(());
        };
        let Totals {
            not_stored,
            unknown,
            ..
        } = unseen.totals;
        let records = |count| format!("{count} record{}", if count == 1 { "" } else { "s" });
        let summary = match (not_stored, unknown) {
            (_, 0) => format!("{} not stored", records(not_stored)),
            (0, _) => format!("{} perhaps not stored", records(unknown)),
            _ => format!(
                "{} not stored and {unknown} more perhaps not",
                records(not_stored)
            ),
        };
        let outcome = if unknown == 0 {
            Outcome::NotStored
        } else {
            Outcome::Unknown
        };
        Err(first.context(summary).with_outcome(outcome))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;
    use crate::producer::receipt::Placed;

    fn refused() -> Error {
        Error::new(ErrorKind::Broker, "refused")
    }

    fn cell_of(pending: &PendingBatches, count: u32) -> Arc<BatchResult> {
        let batch = pending.open(Some(0), false).unwrap();
        batch.seal(count);
        batch
    }

    fn settle(
        pending: &PendingBatches,
        batch: &Arc<BatchResult>,
        records: Range<u32>,
        result: RunResult,
    ) {
        pending.settle([Settlement {
            batch: batch.clone(),
            records: Members::All(records),
            result,
        }]);
    }

    #[test]
    fn a_failure_is_reported_once_and_only_if_nobody_looked() {
        let pending = PendingBatches::default();
        let batch = cell_of(&pending, 3);
        settle(&pending, &batch, 0..3, Err(refused()));
        let mut receipt = Receipt::new(Placed(batch, 1));
        assert!(receipt.try_result().unwrap().is_err());
        assert!(receipt.try_result().unwrap().is_err());
        assert_eq!(
            pending.report().unwrap_err().to_string(),
            "2 records not stored: refused"
        );
        assert!(pending.report().is_ok());
    }

    #[test]
    fn failures_whose_receipts_are_gone_are_counted_and_not_kept() {
        let pending = PendingBatches::default();
        for _ in 0..1000 {
            settle(&pending, &cell_of(&pending, 2), 0..2, Err(refused()));
        }
        assert!(lock(&pending.pending).failed.len() <= 16);
        assert!(
            pending
                .report()
                .unwrap_err()
                .to_string()
                .starts_with("2000 records")
        );
    }

    #[test]
    fn abandoning_tells_stored_sent_and_unsent_records_apart() {
        let pending = PendingBatches::default();
        let batch = cell_of(&pending, 6);
        batch.mark_sent(4);
        settle(&pending, &batch, 1..3, Ok(Some(70)));
        pending.abandon(&refused());
        let results: Vec<_> = (0..6)
            .map(|index| {
                Receipt::new(Placed(batch.clone(), index))
                    .try_result()
                    .unwrap()
            })
            .map(|result| {
                result
                    .map(|at| at.offset().unwrap())
                    .map_err(|e| e.outcome())
            })
            .collect();
        let (unknown, not_stored) = (Err(Outcome::Unknown), Err(Outcome::NotStored));
        assert_eq!(
            results,
            [unknown, Ok(70), Ok(71), unknown, not_stored, not_stored]
        );
        assert!(pending.is_settled());
    }
}
