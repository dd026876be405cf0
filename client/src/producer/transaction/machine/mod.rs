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
use super::call::{Abilities, Call, Holder, Place};
use crate::backoff::Backoff;
use crate::error::{Annotate, Error, ErrorKind, Outcome, Result};

/// The wait for the last transaction's markers is usually a few milliseconds.
const RETRY_MIN: Duration = Duration::from_millis(4);
const RETRY_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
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
struct Books {
    /// When the coordinator may first have heard of it.
    touched_at: Option<Instant>,
    /// When the coordinator last showed that no successor has the id.
    verified_at: Option<Instant>,
    wanted: BTreeSet<Place>,
    added: BTreeSet<Place>,
    added_groups: BTreeSet<Arc<str>>,
    /// Not yet taken by their groups' coordinators. One entry for each group and member.
    offsets: VecDeque<GroupOffsets>,
    has_offsets: bool,
    is_flushed: bool,
    /// Why it will never commit, and since when.
    doom: Option<(Error, Instant)>,
    /// A record or an offset may yet reach its partition.
    has_stray_writes: bool,
    /// A request to end it may have had effect.
    may_have_ended: bool,
    /// The epoch must not serve another transaction.
    spoils_epoch: bool,
    is_committed: bool,
}

pub(in crate::producer) struct Machine {
    phase: Phase,
    holder: Holder,
    abilities: Abilities,
    books: Books,
    timeout: Duration,
    in_flight: Option<(Phase, Call)>,
    not_before: Option<Instant>,
    backoff: Backoff,
    /// Why calls are failing, and since when.
    trouble: Option<(Error, Instant)>,
    fatal: Option<Error>,
    close_by: Option<Instant>,
    /// Counts the changes that let waiting partitions go ahead.
    admissions: u64,
    has_news: bool,
}

/// For the sender.
impl Machine {
    pub(in crate::producer) fn holder(&self) -> Holder {
        self.holder
    }

    pub(in crate::producer) fn is_version_2(&self) -> bool {
        self.abilities.version_2
    }

    pub(in crate::producer) fn admissions(&self) -> u64 {
        self.admissions
    }

    /// Whether a partition may be written to now. If it has to be added first, that is begun.
    pub(in crate::producer) fn admit(&mut self, place: Place, now: Instant) -> bool {
        if !matches!(self.phase, Phase::Open | Phase::Preparing) {
            return false;
        }
        self.has_news |= self.books.touched_at.is_none();
        self.books.touched_at.get_or_insert(now);
        let is_admitted = self.abilities.version_2 || self.books.added.contains(&place);
        self.has_news |= !is_admitted && self.books.wanted.insert(place);
        is_admitted
    }

    /// Why no record may be sent until the next transaction, and since when.
    pub(in crate::producer) fn doom(&self) -> Option<&(Error, Instant)> {
        self.books.doom.as_ref()
    }

    pub(in crate::producer) fn handle_failed_record(&mut self, error: &Error, now: Instant) {
        // It may have left a hole in its partition's sequence, which only a new epoch closes.
        self.books.spoils_epoch = true;
        self.books.has_stray_writes |= error.outcome() == Outcome::Unknown;
        self.abort(error.clone(), now);
    }

    pub(in crate::producer) fn trouble(&self) -> Option<&(Error, Instant)> {
        self.trouble.as_ref()
    }
}

/// For the handles.
impl Machine {
    pub(super) fn new(timeout: Duration, seed: u64) -> Self {
        Self {
            phase: Phase::Acquiring,
            holder: Holder::default(),
            abilities: Abilities::default(),
            books: Books::default(),
            timeout,
            in_flight: None,
            not_before: None,
            backoff: Backoff::new(RETRY_MIN, RETRY_MAX, seed),
            trouble: None,
            fatal: None,
            close_by: None,
            admissions: 0,
            has_news: false,
        }
    }

    pub(super) fn abilities(&self) -> Abilities {
        self.abilities
    }

    /// `None` while it is busy, and else whether a transaction can begin.
    pub(super) fn readiness(&self) -> Option<Result<()>> {
        let idle = (self.phase == Phase::Idle).then_some(Ok(()));
        self.fatal.clone().map(Err).or(idle)
    }

    /// Every record of the last transaction must have been settled.
    pub(super) fn begin(&mut self) {
        if self.phase == Phase::Idle {
            (self.phase, self.books) = (Phase::Open, Books::default());
        }
    }

    /// Offsets wait here until the commit, so that no earlier ones can overtake them.
    ///
    /// Each keeps the member that it came with. Under a later generation, the offsets of a
    /// partition that was lost meanwhile would pass the coordinator's check.
    pub(super) fn add_offsets(&mut self, offsets: GroupOffsets) {
        if self.phase != Phase::Open || offsets.offsets.is_empty() {
            return;
        }
        let mut is_merged = false;
        for earlier in (self.books.offsets.iter_mut()).filter(|e| e.group == offsets.group) {
            let is_same_member = earlier.member == offsets.member;
            for (place, entry) in &offsets.offsets {
                if is_same_member || earlier.offsets.contains_key(place) {
                    earlier.offsets.insert(place.clone(), entry.clone());
                }
            }
            is_merged |= is_same_member;
        }
        self.books.offsets.extend((!is_merged).then_some(offsets));
        self.books.has_offsets = true;
    }

    pub(super) fn commit(&mut self) {
        if self.phase == Phase::Open {
            (self.phase, self.has_news) = (Phase::Preparing, true);
        }
    }

    /// Aborts a transaction that nobody has asked to commit.
    pub(super) fn give_up(&mut self, why: &str, now: Instant) {
        if self.phase == Phase::Open {
            self.abort(Error::new(ErrorKind::Closed, why), now);
        }
    }

    /// Does nothing once the coordinator may have been asked to commit.
    pub(super) fn abort(&mut self, cause: Error, now: Instant) {
        if matches!(self.phase, Phase::Open | Phase::Preparing) {
            self.condemn(cause, now);
            self.phase = Phase::Draining;
        }
    }

    fn condemn(&mut self, cause: Error, now: Instant) {
        let error = cause.context("the transaction is aborted");
        self.books.doom = Some((error.with_outcome(Outcome::NotStored), now));
        self.has_news = true;
    }

    /// How the last transaction ended, once it has.
    pub(super) fn outcome(&self) -> Option<Result<()>> {
        let is_over = self.readiness().is_some()
            || (self.books.is_committed && self.phase != Phase::Confirming);
        is_over.then(|| self.outcome_so_far())
    }

    /// What can truly be said of the last transaction now.
    pub(super) fn outcome_so_far(&self) -> Result<()> {
        match (&self.books.doom, &self.fatal) {
            _ if self.books.is_committed => Ok(()),
            (Some(_), Some(fatal)) => Err(fatal.clone().context("the transaction is aborted")),
            (Some((error, _)), None) => Err(error.clone()),
            (None, None) if self.phase == Phase::Idle => Ok(()),
            (None, fatal) => Err((fatal.clone().unwrap_or_else(|| self.delay()))
                .context("the transaction may or may not have been committed")
                .with_outcome(Outcome::Unknown)),
        }
    }

    /// The error for a caller who has waited long enough.
    pub(super) fn delay(&self) -> Error {
        let silence = || Error::new(ErrorKind::Timeout, "the coordinator does not answer");
        let cause = self.trouble.as_ref().map(|(error, _)| error.clone());
        cause.unwrap_or_else(silence).with_kind(ErrorKind::Timeout)
    }

    pub(super) fn close_by(&mut self, deadline: Instant, now: Instant) {
        self.give_up("its producer was closed", now);
        self.close_by = self.close_by.into_iter().chain([deadline]).min();
        self.has_news = true;
    }
}

/// For the driver.
impl Machine {
    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub(super) fn fatal(&self) -> Option<&Error> {
        self.fatal.as_ref()
    }

    pub(super) fn is_finished(&self, now: Instant) -> bool {
        self.close_by
            .is_some_and(|deadline| now >= deadline || self.readiness().is_some())
    }

    pub(super) fn wants_flush(&self) -> bool {
        matches!(self.phase, Phase::Preparing | Phase::Draining) && !self.books.is_flushed
    }

    pub(super) fn handle_flushed(&mut self, result: Result<()>, now: Instant) {
        self.books.is_flushed = true;
        if let Err(error) = result {
            self.handle_failed_record(&error, now);
        }
    }

    pub(super) fn stop(&mut self, error: Error, now: Instant) {
        let error = error.fatal();
        self.abort(error.clone(), now);
        self.fatal.get_or_insert(error);
        (self.phase, self.trouble) = (Phase::Stopped, None);
    }
}
