//! One transactional id's life, as a state machine with one call under way at a time.
//!
//! - A commit is asked for only once every record is stored and every offset is taken.
//! - A transaction counts as aborted only if no request to commit it can have had effect.
//! - A request that went unanswered may still arrive. So the epoch that it names is given up before
//!   the next transaction begins, which leaves a late EndTxn nothing to end.
//! - A transaction with a write that may still arrive is aborted by asking for a new epoch. That is
//!   one step, so no crash can leave it aborted with the write still acceptable.
//! - A new epoch is asked for only right after the coordinator has accepted the present one. Asking
//!   would otherwise take the id back from a successor.
//! - Every request names an epoch that the coordinator granted to this producer. Brokers differ in
//!   how they number epochs, so any other may be a successor's. A fenced producer stops.

mod calls;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::GroupOffsets;
use super::request::{ProducerIdAndEpoch, TxnCall, TxnFeatures, TxnPartition};
use crate::backoff::Backoff;
use crate::error::{Annotate, Error, ErrorKind, Outcome, Result};
use crate::producer::partition::BaseSequence;
use crate::retry::RetryState;

/// The wait for the last transaction's markers is usually a few milliseconds.
const RETRY_MIN: Duration = Duration::from_millis(4);
const RETRY_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TxnPhase {
    /// Asking for an epoch.
    Acquiring,
    Idle,
    Open,
    /// To be committed, once its records are stored and its offsets are taken.
    Preparing,
    /// To be aborted, once its records are settled.
    Draining,
    Committing,
    /// Committed. Asking again until the markers are written, for readers who cannot wait for that.
    Confirming,
    Aborting,
    /// To be aborted by asking for an epoch, if the coordinator still accepts this one. The markers
    /// then carry a new epoch, and partitions refuse the writes that are still on their way.
    Verifying,
    /// Asking for that epoch as a new producer does. Kafka takes the present one for fenced as soon
    /// as it has aborted the transaction. After a silence, the present one is verified again.
    Restarting,
    Stopped,
}

/// The open transaction, or the last.
#[derive(Default)]
struct TxnState {
    /// When the coordinator may first have heard of it.
    touched_at: Option<Instant>,
    /// When the coordinator last showed that no successor has the id.
    verified_at: Option<Instant>,
    wanted: BTreeSet<TxnPartition>,
    added: BTreeSet<TxnPartition>,
    added_groups: BTreeSet<Arc<str>>,
    /// Not yet taken by their groups' coordinators. One entry for each group and member.
    offsets: VecDeque<GroupOffsets>,
    has_offsets: bool,
    is_flushed: bool,
    /// Why it will never commit, and since when.
    abort_cause: Option<(Error, Instant)>,
    /// A record or an offset may yet reach its partition.
    has_stray_writes: bool,
    /// A request to end it may have had effect.
    may_have_ended: bool,
    /// A request or a failed record has made the epoch unsafe for another transaction.
    needs_new_epoch: bool,
    is_committed: bool,
}

pub(crate) struct TxnMachine {
    phase: TxnPhase,
    producer: ProducerIdAndEpoch,
    features: TxnFeatures,
    txn: TxnState,
    timeout: Duration,
    in_flight: Option<(TxnPhase, TxnCall)>,
    retry: RetryState,
    fatal: Option<Error>,
    close_by: Option<Instant>,
    additions: u64,
    has_news: bool,
}

/// What the sender needs to know of the machine.
pub(crate) struct TxnStatus {
    /// Where a partition's sequence begins in the present epoch.
    pub(crate) first_sequence: BaseSequence,
    pub(crate) is_version_2: bool,
    /// How often the coordinator has added partitions.
    pub(crate) additions: u64,
    /// Why no record may be sent until the next transaction, and since when.
    pub(crate) aborted: Option<(Error, Instant)>,
    /// Why requests to the coordinator are failing.
    pub(crate) error: Option<Error>,
}

/// For the producer's task.
impl TxnMachine {
    pub(crate) fn status(&self) -> TxnStatus {
        TxnStatus {
            first_sequence: BaseSequence::first(self.producer.id, self.producer.epoch),
            is_version_2: self.features.version_2,
            additions: self.additions,
            aborted: self.txn.abort_cause.clone(),
            error: self.retry.error().cloned(),
        }
    }

    /// Whether a partition may be written to now. If it has to be added first, that is begun.
    pub(crate) fn admit(&mut self, place: TxnPartition, now: Instant) -> bool {
        if !matches!(self.phase, TxnPhase::Open | TxnPhase::Preparing) {
            return false;
        }
        self.has_news |= self.txn.touched_at.is_none();
        self.txn.touched_at.get_or_insert(now);
        let is_admitted = self.features.version_2 || self.txn.added.contains(&place);
        self.has_news |= !is_admitted && self.txn.wanted.insert(place);
        is_admitted
    }

    /// Why no record may be sent until the next transaction, and since when.
    pub(crate) fn abort_cause(&self) -> Option<&(Error, Instant)> {
        self.txn.abort_cause.as_ref()
    }

    pub(crate) fn handle_failed_record(&mut self, error: &Error, now: Instant) {
        // It may have left a hole in its partition's sequence, which only a new epoch closes.
        self.txn.needs_new_epoch = true;
        self.txn.has_stray_writes |= error.outcome() == Outcome::Unknown;
        self.abort(error.clone(), now);
    }
}

/// For the handles.
impl TxnMachine {
    pub(crate) fn new(timeout: Duration, seed: u64) -> Self {
        Self {
            phase: TxnPhase::Acquiring,
            producer: ProducerIdAndEpoch::default(),
            features: TxnFeatures::default(),
            txn: TxnState::default(),
            timeout,
            in_flight: None,
            retry: RetryState::with_backoff(Backoff::new(RETRY_MIN, RETRY_MAX, seed)),
            fatal: None,
            close_by: None,
            additions: 0,
            has_news: false,
        }
    }

    pub(crate) fn features(&self) -> TxnFeatures {
        self.features
    }

    /// `None` while it is busy, and else whether a transaction can begin.
    pub(crate) fn readiness(&self) -> Option<Result<()>> {
        let idle = (self.phase == TxnPhase::Idle).then_some(Ok(()));
        self.fatal.clone().map(Err).or(idle)
    }

    /// Every record of the last transaction must have been settled.
    pub(crate) fn begin(&mut self) {
        if self.phase == TxnPhase::Idle {
            (self.phase, self.txn) = (TxnPhase::Open, TxnState::default());
        }
    }

    /// Offsets wait here until the commit, so that no earlier ones can overtake them.
    ///
    /// Each keeps the member that it came with. Under a later generation, the offsets of a
    /// partition that was lost meanwhile would pass the coordinator's check.
    pub(crate) fn add_offsets(&mut self, offsets: GroupOffsets) {
        if self.phase != TxnPhase::Open || offsets.offsets.is_empty() {
            return;
        }
        let mut is_merged = false;
        for earlier in (self.txn.offsets.iter_mut()).filter(|e| e.group == offsets.group) {
            let is_same_member = earlier.member == offsets.member;
            for (place, entry) in &offsets.offsets {
                if is_same_member || earlier.offsets.contains_key(place) {
                    earlier.offsets.insert(place.clone(), entry.clone());
                }
            }
            is_merged |= is_same_member;
        }
        self.txn.offsets.extend((!is_merged).then_some(offsets));
        self.txn.has_offsets = true;
    }

    pub(crate) fn commit(&mut self) {
        if self.phase == TxnPhase::Open {
            (self.phase, self.has_news) = (TxnPhase::Preparing, true);
        }
    }

    /// Aborts a transaction that nobody has asked to commit.
    pub(crate) fn abort_if_open(&mut self, why: &str, now: Instant) {
        if self.phase == TxnPhase::Open {
            self.abort(Error::new(ErrorKind::Closed, why), now);
        }
    }

    /// Does nothing once the coordinator may have been asked to commit.
    pub(crate) fn abort(&mut self, cause: Error, now: Instant) {
        if matches!(self.phase, TxnPhase::Open | TxnPhase::Preparing) {
            self.mark_aborted(cause, now);
            self.phase = TxnPhase::Draining;
        }
    }

    fn mark_aborted(&mut self, cause: Error, now: Instant) {
        let error = cause.context("the transaction is aborted");
        self.txn.abort_cause = Some((error.with_outcome(Outcome::NotStored), now));
        self.has_news = true;
    }

    /// How the last transaction ended, once it has.
    pub(crate) fn outcome(&self) -> Option<Result<()>> {
        let is_over = self.readiness().is_some()
            || (self.txn.is_committed && self.phase != TxnPhase::Confirming);
        is_over.then(|| self.outcome_so_far())
    }

    /// What can truly be said of the last transaction now.
    pub(crate) fn outcome_so_far(&self) -> Result<()> {
        match (&self.txn.abort_cause, &self.fatal) {
            _ if self.txn.is_committed => Ok(()),
            (Some(_), Some(fatal)) => Err(fatal.clone().context("the transaction is aborted")),
            (Some((error, _)), None) => Err(error.clone()),
            (None, None) if self.phase == TxnPhase::Idle => Ok(()),
            (None, fatal) => Err((fatal.clone().unwrap_or_else(|| self.delay()))
                .context("the transaction may or may not have been committed")
                .with_outcome(Outcome::Unknown)),
        }
    }

    /// The error for a caller who has waited long enough.
    pub(crate) fn delay(&self) -> Error {
        let silence = || Error::new(ErrorKind::Timeout, "the coordinator does not answer");
        let cause = self.retry.error().cloned();
        cause.unwrap_or_else(silence).with_kind(ErrorKind::Timeout)
    }

    pub(crate) fn close_by(&mut self, deadline: Instant, now: Instant) {
        self.abort_if_open("its producer was closed", now);
        self.close_by = self.close_by.into_iter().chain([deadline]).min();
        self.has_news = true;
    }
}

/// For the driver.
impl TxnMachine {
    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub(crate) fn retry(&self) -> &RetryState {
        &self.retry
    }

    pub(crate) fn fatal(&self) -> Option<&Error> {
        self.fatal.as_ref()
    }

    /// Leaves a pause of this process out of the time for closing. Returns whether it is closing.
    pub(crate) fn postpone_close(&mut self, pause: Duration) -> bool {
        self.close_by = self.close_by.map(|deadline| deadline + pause);
        self.close_by.is_some()
    }

    pub(crate) fn is_finished(&self, now: Instant) -> bool {
        self.close_by
            .is_some_and(|deadline| now >= deadline || self.readiness().is_some())
    }

    pub(crate) fn wants_flush(&self) -> bool {
        matches!(self.phase, TxnPhase::Preparing | TxnPhase::Draining) && !self.txn.is_flushed
    }

    pub(crate) fn handle_flushed(&mut self, result: Result<()>, now: Instant) {
        self.txn.is_flushed = true;
        if let Err(error) = result {
            self.handle_failed_record(&error, now);
        }
    }

    pub(crate) fn stop(&mut self, error: Error, now: Instant) {
        let error = error.fatal();
        self.abort(error.clone(), now);
        self.fatal.get_or_insert(error);
        self.phase = TxnPhase::Stopped;
        self.retry.succeed();
    }
}
