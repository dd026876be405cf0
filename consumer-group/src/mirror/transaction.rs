//! One transaction of a mirror in the caller's hands.

use std::fmt;

use steady_kafka_client::{Record, Result, Transaction};
use tokio::time::Instant;

use super::ledger::Ledger;
use crate::message::Message;
use crate::pipe::{Ended, heals};

/// Some records of the source and their copies, which take effect together or not at all.
///
/// Dropping it aborts it, and the next transaction has its records again.
#[must_use = "a transaction that is not committed is aborted"]
pub struct MirrorTransaction<'a> {
    ledger: &'a mut Ledger,
    output: Transaction<'a>,
    /// How many of the pending records it may take, and how many it has.
    available: usize,
    taken: usize,
    began: Instant,
}

impl<'a> MirrorTransaction<'a> {
    pub(super) fn new(ledger: &'a mut Ledger, output: Transaction<'a>, available: usize) -> Self {
        Self {
            ledger,
            output,
            available,
            taken: 0,
            began: Instant::now(),
        }
    }

    /// The next record of the source, or `None` once it is time to commit. A record that has been
    /// returned counts as copied, with or without output, if the transaction commits.
    pub fn next_message(&mut self) -> Option<Message> {
        let pending = self.ledger.input.pending();
        let message = pending
            .get(self.taken)
            .filter(|_| self.taken < self.available)?;
        self.taken += 1;
        Some(message.clone())
    }

    /// Adds a record for the target's cluster, waiting only for room in the producer's memory.
    ///
    /// # Errors
    ///
    /// If this record or an earlier one is refused for good, or the producer has stopped. The
    /// transaction is then aborted. A retriable error shows only in the commit's answer.
    ///
    /// # Cancellation
    ///
    /// Nothing was queued, and the source's record still counts as copied if the transaction commits.
    pub async fn enqueue(&self, record: Record<'_>) -> Result<()> {
        match self.output.enqueue(record).await {
            Err(error) if !heals(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Commits the output, and the place after the records that have been returned.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Fenced`](steady_kafka_client::ErrorKind::Fenced) once another mirror has taken
    /// over. Otherwise as for [`PipeTransaction::commit`](crate::PipeTransaction::commit).
    ///
    /// # Cancellation
    ///
    /// The commit goes on, and is joined by the next `begin`.
    pub async fn commit(self) -> Result<Ended> {
        for offsets in self.ledger.prepare(self.taken, self.began) {
            self.output.add_offsets(offsets);
        }
        self.ledger.conclude(self.output.commit().await)
    }
}

impl fmt::Debug for MirrorTransaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MirrorTransaction").finish_non_exhaustive()
    }
}
