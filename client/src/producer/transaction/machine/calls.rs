//! Which call the machine makes next, and when.

use std::time::Duration;

use tokio::time::Instant;

use super::{Machine, Phase};
use crate::error::{Annotate, Error, ErrorKind};
use crate::producer::transaction::call::{Call, Errand, Holder};

/// Time for the batches in flight to be answered, and for the abort to reach the coordinator.
const ABORT_TIME: Duration = Duration::from_secs(3);

/// For how long the coordinator's word that no successor has the id is relied on.
const VERIFIED_TIME: Duration = Duration::from_secs(3);

impl Machine {
    /// Before transaction version 2, a coordinator that aborts a transaction for its timeout also
    /// fences the producer. So the producer aborts a little sooner.
    fn open_max(&self) -> Duration {
        match self.abilities.version_2 {
            true => self.timeout,
            false => self.timeout - ABORT_TIME.min(self.timeout / 4),
        }
    }

    fn expiry(&self) -> Option<Instant> {
        let is_open = matches!(self.phase, Phase::Open | Phase::Preparing);
        Some(self.books.touched_at.filter(|_| is_open)? + self.open_max())
    }

    /// When [`poll`](Self::poll) may next have something.
    pub(in crate::producer::transaction) fn wake_at(&self) -> Option<Instant> {
        let times = [self.expiry(), self.not_before, self.close_by];
        times.into_iter().flatten().min()
    }

    /// The next call, if one is due.
    pub(in crate::producer::transaction) fn poll(&mut self, now: Instant) -> Option<Errand> {
        if self.expiry().is_some_and(|at| now >= at) {
            self.abort(self.expired(), now);
        }
        self.not_before.take_if(|at| now >= *at);
        if self.in_flight.is_some() {
            return None;
        }
        self.move_on(now);
        let call = self.next_call().filter(|_| self.not_before.is_none())?;
        self.books.touched_at.get_or_insert(now);
        self.in_flight = Some((self.phase, call.clone()));
        Some(Errand {
            call,
            holder: match self.phase {
                Phase::Restarting => Holder::default(),
                _ => self.holder,
            },
            abilities: self.abilities,
        })
    }

    fn expired(&self) -> Error {
        let timeout = self.timeout;
        let late = format!("it was not committed in time for transaction.timeout.ms ({timeout:?})");
        match self.trouble {
            Some(_) => self.delay().context(late),
            None => Error::new(ErrorKind::Timeout, late).advice("Commit sooner, or raise that"),
        }
    }

    /// Takes the steps that need no call.
    fn move_on(&mut self, now: Instant) {
        let books = &mut self.books;
        let is_untouched = books.touched_at.is_none();
        // In transaction version 2 nothing is added from here, and every abort raises the epoch.
        let has_added = !(books.added.is_empty() && books.added_groups.is_empty());
        self.phase = match self.phase {
            phase if !books.is_flushed => phase,
            Phase::Preparing if !books.offsets.is_empty() => Phase::Preparing,
            Phase::Preparing if is_untouched => {
                books.is_committed = true;
                Phase::Idle
            }
            Phase::Preparing => Phase::Committing,
            Phase::Draining if is_untouched => Phase::Idle,
            Phase::Draining | Phase::Verifying if books.has_stray_writes && has_added => {
                Phase::Verifying
            }
            Phase::Draining | Phase::Verifying => Phase::Aborting,
            Phase::Restarting if books.verified_at.is_none_or(|at| now >= at + VERIFIED_TIME) => {
                Phase::Verifying
            }
            phase => phase,
        };
    }

    fn next_call(&self) -> Option<Call> {
        let books = &self.books;
        match self.phase {
            Phase::Acquiring | Phase::Restarting => Some(Call::Init),
            Phase::Open | Phase::Preparing if !books.wanted.is_empty() => {
                Some(Call::AddPartitions(books.wanted.clone()))
            }
            Phase::Preparing => books.offsets.front().map(|offsets| {
                let group = &offsets.group;
                match self.abilities.version_2 || books.added_groups.contains(group) {
                    true => Call::StoreOffsets(offsets.clone()),
                    false => Call::AddGroup(group.clone()),
                }
            }),
            Phase::Verifying => Some(match books.added_groups.first() {
                Some(group) => Call::AddGroup(group.clone()),
                None => Call::AddPartitions(books.added.clone()),
            }),
            Phase::Committing | Phase::Confirming => Some(Call::End { commit: true }),
            Phase::Aborting => Some(Call::End { commit: false }),
            Phase::Idle | Phase::Open | Phase::Draining | Phase::Stopped => None,
        }
    }
}
