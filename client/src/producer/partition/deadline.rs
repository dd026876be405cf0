//! What becomes of a partition's records at their own deadlines.
//!
//! A record is reported as not stored only if no attempt can have landed and none will be made. A
//! batch with sequence numbers never changes, so it first has to lose them: the partition starts a
//! new epoch, which it can do without harm only while no batch is in flight or in doubt.

use tokio::time::Instant;

use super::{BatchState, PartitionQueue, QueuedBatch, Settled};
use crate::error::{Annotate, Error, Outcome};

impl QueuedBatch {
    fn cannot_have_landed(&self) -> bool {
        self.state == BatchState::Waiting && !self.outcome_unknown
    }
}

impl PartitionQueue {
    /// The batches that have been stored wait for nothing.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let unsettled = self
            .queue
            .iter()
            .filter(|it| it.state != BatchState::Stored);
        unsettled.filter_map(|it| it.batch.next_deadline()).min()
    }

    /// Fails the records whose deadlines have passed, and no others.
    pub(crate) fn pass_deadlines(&mut self, now: Instant, error: &Error, out: &mut Vec<Settled>) {
        let can_renumber = self.can_renumber();
        self.queue.retain_mut(|entry| {
            if entry.state == BatchState::Stored {
                return true;
            }
            let can_withdraw = entry.cannot_have_landed() && (entry.base.is_none() || can_renumber);
            let outcome = match can_withdraw {
                true => Outcome::NotStored,
                false => Outcome::Unknown,
            };
            let failure = || error.clone().with_outcome(outcome);
            let Some(settlement) = entry.batch.pass_deadlines(now, failure) else {
                return true;
            };
            out.push(Settled {
                settlement,
                bytes: 0,
                halted: entry.halted,
            });
            if can_withdraw && entry.base.is_some() {
                (self.broken, self.window) = (true, 1);
            }
            !can_withdraw || entry.batch.overdue() < entry.batch.count()
        });
        self.settle_head(out);
    }

    fn can_renumber(&self) -> bool {
        let mut sent = self.queue.iter().take_while(|entry| entry.was_sent);
        sent.all(QueuedBatch::cannot_have_landed)
    }

    /// Takes the overdue records out of a batch that is about to get its numbers. Returns whether
    /// any record is left to send.
    pub(super) fn withdraw_overdue(&mut self, at: usize) -> bool {
        let entry = &mut self.queue[at];
        if entry.base.is_some() || entry.batch.overdue() == 0 {
            return true;
        }
        if entry.batch.overdue() == entry.batch.count() {
            self.queue.remove(at);
            return false;
        }
        if let Err(error) = entry.batch.remove_overdue() {
            entry.failure = Some(error);
        }
        true
    }
}
