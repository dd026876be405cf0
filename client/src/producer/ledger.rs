//! Which records are unsettled, and which failures nobody has looked at.
//!
//! Every record is settled through here, once. A failure is reported by its receipt or else by the
//! next flush, and failures that are never asked about take no memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use super::receipt::{Cell, Fate, Receipt};
use crate::error::{Annotate, Error, Outcome, Result};
use crate::task::lock;

/// A run of records and what became of it.
pub(super) struct Settlement {
    pub(super) cell: Arc<Cell>,
    pub(super) records: Range<u32>,
    pub(super) fate: Fate,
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

#[derive(Default)]
pub(super) struct Ledger(Mutex<Books>);

#[derive(Default)]
struct Books {
    next_serial: u64,
    unsettled: BTreeMap<u64, Arc<Cell>>,
    /// Cells with a failure that a receipt may yet report.
    failed: BTreeMap<u64, Arc<Cell>>,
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
    fn absorb(&mut self, cell: &Cell) {
        cell.take_unseen(|records, error| {
            self.totals.count_failed(records, error);
            self.first.get_or_insert_with(|| error.clone());
        });
    }
}

impl Books {
    fn enter(&mut self, settlement: Settlement, wakers: &mut Vec<Waker>) {
        let Settlement {
            cell,
            records,
            fate,
        } = settlement;
        let len = records.end - records.start;
        match &fate {
            Ok(_) => self.totals.stored += u64::from(len),
            Err(error) => {
                self.totals.count_failed(len, error);
                self.prune();
                self.failed.insert(cell.serial, cell.clone());
            }
        }
        if cell.settle(records, fate, wakers) {
            self.unsettled.remove(&cell.serial);
        }
    }

    /// Keeps only a count of the failures whose receipts are all gone.
    fn prune(&mut self) {
        if self.failed.len() >= self.prune_at {
            for (_, cell) in self
                .failed
                .extract_if(.., |_, cell| Arc::strong_count(cell) == 1)
            {
                self.unseen.absorb(&cell);
            }
            self.prune_at = 2 * self.failed.len() + 16;
        }
    }
}

impl Ledger {
    pub(super) fn open(&self, partition: i32) -> Arc<Cell> {
        let mut books = lock(&self.0);
        let cell = Arc::new(Cell::new(books.next_serial, partition));
        books.next_serial += 1;
        books.unsettled.insert(cell.serial, cell.clone());
        cell
    }

    pub(super) fn settle(&self, settlements: impl IntoIterator<Item = Settlement>) {
        self.write(|books, wakers| settlements.into_iter().for_each(|s| books.enter(s, wakers)));
    }

    /// Closes the cell of a record that waited for metadata, and is now in a batch.
    pub(super) fn transfer(&self, cell: &Cell, receipt: Receipt) {
        self.write(|books, wakers| {
            books.unsettled.remove(&cell.serial);
            cell.move_to(receipt, wakers);
        });
    }

    /// Fails everything that is unsettled. Every cell must have been sealed.
    pub(super) fn abandon(&self, error: &Error) {
        self.write(|books, wakers| {
            for cell in std::mem::take(&mut books.unsettled).into_values() {
                for (records, error) in cell.remainder(error) {
                    let (cell, fate) = (cell.clone(), Err(error));
                    books.enter(
                        Settlement {
                            cell,
                            records,
                            fate,
                        },
                        wakers,
                    );
                }
            }
        });
    }

    fn write(&self, change: impl FnOnce(&mut Books, &mut Vec<Waker>)) {
        let mut wakers = Vec::new();
        change(&mut lock(&self.0), &mut wakers);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(super) fn unsettled(&self) -> Vec<Arc<Cell>> {
        lock(&self.0).unsettled.values().cloned().collect()
    }

    pub(super) fn is_settled(&self) -> bool {
        lock(&self.0).unsettled.is_empty()
    }

    pub(super) fn totals(&self) -> Totals {
        lock(&self.0).totals
    }

    /// One error for all the failures that nobody has been told of.
    pub(super) fn report(&self) -> Result<()> {
        let mut books = lock(&self.0);
        let mut unseen = std::mem::take(&mut books.unseen);
        std::mem::take(&mut books.failed)
            .values()
            .for_each(|cell| unseen.absorb(cell));
        let Some(first) = unseen.first else {
            return Ok(());
        };
        let Totals {
            not_stored,
            unknown,
            ..
        } = unseen.totals;
        let records = |count| match count {
            1 => "1 record".to_owned(),
            _ => format!("{count} records"),
        };
        let (summary, outcome) = match (not_stored, unknown) {
            (_, 0) => (
                format!("{} not stored", records(not_stored)),
                Outcome::NotStored,
            ),
            (0, _) => (
                format!("{} perhaps not stored", records(unknown)),
                Outcome::Unknown,
            ),
            _ => (
                format!(
                    "{} not stored and {unknown} more perhaps not",
                    records(not_stored)
                ),
                Outcome::Unknown,
            ),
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

    fn cell_of(ledger: &Ledger, count: u32) -> Arc<Cell> {
        let cell = ledger.open(0);
        cell.seal(count);
        cell
    }

    fn settle(ledger: &Ledger, cell: &Arc<Cell>, records: Range<u32>, fate: Fate) {
        ledger.settle([Settlement {
            cell: cell.clone(),
            records,
            fate,
        }]);
    }

    #[test]
    fn a_failure_is_reported_once_and_only_if_nobody_looked() {
        let ledger = Ledger::default();
        let cell = cell_of(&ledger, 3);
        settle(&ledger, &cell, 0..3, Err(refused()));
        let mut receipt = Receipt::new(Placed(cell, 1));
        assert!(receipt.try_result().unwrap().is_err());
        assert!(receipt.try_result().unwrap().is_err());
        assert_eq!(
            ledger.report().unwrap_err().to_string(),
            "2 records not stored: refused"
        );
        assert!(ledger.report().is_ok());
    }

    #[test]
    fn failures_whose_receipts_are_gone_are_counted_and_not_kept() {
        let ledger = Ledger::default();
        for _ in 0..1000 {
            settle(&ledger, &cell_of(&ledger, 2), 0..2, Err(refused()));
        }
        assert!(lock(&ledger.0).failed.len() <= 16);
        assert!(
            ledger
                .report()
                .unwrap_err()
                .to_string()
                .starts_with("2000 records")
        );
    }

    #[test]
    fn abandoning_tells_stored_sent_and_unsent_records_apart() {
        let ledger = Ledger::default();
        let cell = cell_of(&ledger, 6);
        cell.mark_sent(4);
        settle(&ledger, &cell, 1..3, Ok(Some(70)));
        ledger.abandon(&refused());
        let results: Vec<_> = (0..6)
            .map(|index| {
                Receipt::new(Placed(cell.clone(), index))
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
        assert!(ledger.is_settled());
    }
}
