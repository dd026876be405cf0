//! What a mirror has committed, and what each transaction's outcome does to that.

use std::time::Duration;

use steady_kafka_client::internal::RetryState;
use steady_kafka_client::{GroupOffsets, Outcome, Result};
use tokio::time::Instant;

use super::input::Input;
use super::place::Place;
use super::store::Store;
use crate::pipe::{Ended, heals};

/// How often the whole place is stored again, so that the target does not let it expire.
const RENEWAL: Duration = Duration::from_secs(20);

pub(super) struct Ledger {
    pub(super) input: Input,
    pub(super) store: Store,
    /// Where the last committed transaction left the source.
    pub(super) place: Place,
    /// At first this is now, so that a new place is stored before any record is.
    pub(super) renew_at: Instant,
    pub(super) retry: RetryState,
    /// A commit whose outcome is not known yet.
    pub(super) committing: Option<Commit>,
    pub(super) transaction_timeout: Duration,
}

pub(super) struct Commit {
    place: Place,
    pages: Vec<String>,
    records: usize,
    is_renewal: bool,
    began: Instant,
}

impl Ledger {
    /// The offsets for a transaction that `began` then, and has taken this many `records`.
    pub(super) fn prepare(&mut self, records: usize, began: Instant) -> Vec<GroupOffsets> {
        let mut place = self.place.clone();
        place.pass(self.input.pending().range(..records));
        // Even a transaction that took no record must check that this mirror is the owner.
        let (pages, is_renewal) = (place.pages(), records == 0);
        let changes = self.store.changes(&pages, is_renewal);
        self.committing = Some(Commit {
            place,
            pages,
            records,
            is_renewal,
            began,
        });
        changes
    }

    /// Moves the place to where the transaction's outcome leaves it, if that is known.
    pub(super) fn conclude(&mut self, outcome: Result<()>) -> Result<Ended> {
        let now = Instant::now();
        let error = match outcome {
            Err(error) if error.outcome() == Outcome::Unknown => return Err(error),
            Err(error) => error,
            Ok(()) => {
                if let Some(commit) = self.committing.take() {
                    let was_quick = now - commit.began < self.transaction_timeout / 8;
                    self.input.note_committed(commit.records, was_quick);
                    self.store.note_committed(commit.pages);
                    self.place = commit.place;
                    if commit.is_renewal {
                        self.renew_at = now + RENEWAL;
                    }
                }
                self.retry.succeed();
                return Ok(Ended::Committed);
            }
        };
        self.committing = None;
        self.input.note_aborted();
        self.retry.back_off(now);
        if !heals(&error) {
            return Err(error);
        }
        tracing::warn!(
            target: "steady_kafka::mirror",
            event = "transaction_rewound",
            "{}. Its records will be sent again",
            error.to_string().trim_end_matches('.'),
        );
        Ok(Ended::Rewound)
    }
}
