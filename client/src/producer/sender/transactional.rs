//! What changes for the sender inside transactions.
//!
//! A partition is written to only once the transaction admits it, and only in the coordinator's
//! epoch. The first failure dooms the transaction, and with it every record that is left.

use std::time::Duration;

use tokio::time::Instant;

use super::Sender;
use crate::error::{Error, ErrorKind};
use crate::producer::Key;
use crate::producer::guarantees::Dialect;
use crate::producer::partition::{Stamp, Terms};

/// How long an abort waits for the answers to the batches in flight.
const DRAIN_TIME: Duration = Duration::from_secs(2);
/// Later versions of Produce add their partitions to the transaction (KIP-890).
const LAST_OF_VERSION_1: i16 = 11;

impl Sender {
    /// Lets go the partitions that have been admitted, or fails the records of a doomed transaction.
    pub(super) fn follow_transaction(&mut self, now: Instant) {
        let Some(transactions) = &self.shared.transactions else {
            return;
        };
        let (admissions, doom) = transactions.with(|m| (m.admissions(), m.doom().cloned()));
        if std::mem::replace(&mut self.admissions, admissions) == admissions && doom.is_none() {
            return;
        }
        for key in self.active.clone() {
            let Some((error, since)) = &doom else {
                self.schedule(key, now);
                continue;
            };
            if self.tracks.get(&key).is_some_and(|t| t.lingering.is_some()) {
                self.collect(key, true, now);
            }
            if let Some(track) = self.tracks.get_mut(&key) {
                track.partition.halt(error, &mut self.settled);
                if now >= *since + DRAIN_TIME {
                    track.partition.expire(now, error, &mut self.settled);
                }
            }
            self.publish(key, now);
        }
    }

    /// Whether a partition may be written to. Asking begins to add one that has records.
    pub(super) fn is_admitted(&self, key: Key, now: Instant) -> bool {
        let Some(transactions) = &self.shared.transactions else {
            return true;
        };
        let track = self.tracks.get(&key);
        let place = (self.topics[key.topic].name.clone(), key.partition);
        track.is_some_and(|track| track.lingering.is_some() || !track.partition.is_empty())
            && transactions.with(|machine| machine.admit(place, now))
    }

    /// Tells the transaction of failures before any caller can see them.
    pub(super) fn report_failures(&self, now: Instant) {
        if let Some(transactions) = &self.shared.transactions {
            for settled in &self.settled {
                let is_stored = settled.settlement.fate.is_ok();
                transactions.drain.remove(settled.bytes, is_stored, now);
            }
            let fates = self.settled.iter().map(|settled| &settled.settlement.fate);
            for error in fates.filter_map(|fate| fate.as_ref().err()) {
                transactions.with(|machine| machine.handle_failed_record(error, now));
            }
        }
    }

    /// Why the coordinator holds partitions up.
    pub(super) fn transaction_trouble(&self) -> Option<Error> {
        let transactions = self.shared.transactions.as_ref()?;
        transactions.with(|machine| machine.trouble().map(|(error, _)| error.clone()))
    }

    pub(super) fn in_transaction_version(&self, mut dialect: Dialect) -> Dialect {
        let transactions = self.shared.transactions.as_ref();
        if transactions.is_some_and(|t| !t.with(|machine| machine.is_version_2())) {
            dialect.version = dialect.version.min(LAST_OF_VERSION_1);
        }
        dialect
    }

    /// Puts `terms` in the transaction's epoch. A partition cannot mend its sequence by an epoch of
    /// its own here, so a broken one takes no more.
    pub(super) fn transactional_terms(&mut self, key: Key, mut terms: Terms) -> Option<Terms> {
        let holder = self.shared.transactions.as_ref()?.with(|m| m.holder());
        let origin = Stamp {
            id: holder.id,
            epoch: holder.epoch,
            sequence: 0,
        };
        let track = self.tracks.get_mut(&key)?;
        if !track.partition.follow(origin) {
            let hole = || Error::new(ErrorKind::Broker, "an earlier record has failed");
            let cause = track.refusal.as_ref().map(|refusal| refusal.error.clone());
            terms.refusal.get_or_insert(cause.unwrap_or_else(hole));
        }
        terms.origin = Some(origin);
        Some(terms)
    }
}
