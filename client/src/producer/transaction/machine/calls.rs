//! Which call the machine makes next, and when.

use std::time::Duration;

use tokio::time::Instant;

use super::{TxnMachine, TxnPhase};
use crate::error::{Annotate, Error, ErrorKind};
use crate::producer::transaction::request::{ProducerIdAndEpoch, TxnCall, TxnRequest};

/// Time for the batches in flight to be answered, and for the abort to reach the coordinator.
const ABORT_TIME: Duration = Duration::from_secs(3);

/// For how long the coordinator's word that no successor has the id is relied on.
const VERIFIED_TIME: Duration = Duration::from_secs(3);

impl TxnMachine {
    /// Before transaction version 2, a coordinator that aborts a transaction for its timeout also
    /// fences the producer. So the producer aborts a little sooner.
    fn open_max(&self) -> Duration {
        match self.features.version_2 {
            true => self.timeout,
            false => self.timeout - ABORT_TIME.min(self.timeout / 4),
        }
    }

    fn expiry(&self) -> Option<Instant> {
        let is_open = matches!(self.phase, TxnPhase::Open | TxnPhase::Preparing);
        Some(self.txn.touched_at.filter(|_| is_open)? + self.open_max())
    }

    /// When [`poll`](Self::poll) may next have something.
    pub(crate) fn wake_at(&self, now: Instant) -> Option<Instant> {
        let retry_at = self.retry.retry_at().filter(|at| *at > now);
        let times = [self.expiry(), retry_at, self.close_by];
        times.into_iter().flatten().min()
    }

    /// The next call, if one is due.
    pub(crate) fn poll(&mut self, now: Instant) -> Option<TxnRequest> {
        if self.expiry().is_some_and(|at| now >= at) {
            self.abort(self.expired(), now);
        }
        if self.in_flight.is_some() {
            return None;
        }
        self.move_on(now);
        let call = self.next_call().filter(|_| self.retry.is_due(now))?;
        self.txn.touched_at.get_or_insert(now);
        self.in_flight = Some((self.phase, call.clone()));
        Some(TxnRequest {
            call,
            producer: match self.phase {
                TxnPhase::Restarting => ProducerIdAndEpoch::default(),
                _ => self.producer,
            },
            features: self.features,
        })
    }

    fn expired(&self) -> Error {
        let timeout = self.timeout;
        let late = format!("it was not committed in time for transaction.timeout.ms ({timeout:?})");
        match self.retry.error() {
            Some(_) => self.delay().context(late),
            None => Error::new(ErrorKind::Timeout, late).advice("Commit sooner, or raise that"),
        }
    }

    /// Takes the steps that need no call.
    fn move_on(&mut self, now: Instant) {
        let txn = &mut self.txn;
        let is_untouched = txn.touched_at.is_none();
        // In transaction version 2 nothing is added from here, and every abort raises the epoch.
        let has_added = !(txn.added.is_empty() && txn.added_groups.is_empty());
        self.phase = match self.phase {
            phase if !txn.is_flushed => phase,
            TxnPhase::Preparing if !txn.offsets.is_empty() => TxnPhase::Preparing,
            TxnPhase::Preparing if is_untouched => {
                txn.is_committed = true;
                TxnPhase::Idle
            }
            TxnPhase::Preparing => TxnPhase::Committing,
            TxnPhase::Draining if is_untouched => TxnPhase::Idle,
            TxnPhase::Draining | TxnPhase::Verifying if txn.has_stray_writes && has_added => {
                TxnPhase::Verifying
            }
            TxnPhase::Draining | TxnPhase::Verifying => TxnPhase::Aborting,
            TxnPhase::Restarting if txn.verified_at.is_none_or(|at| now >= at + VERIFIED_TIME) => {
                TxnPhase::Verifying
            }
            phase => phase,
        };
    }

    fn next_call(&self) -> Option<TxnCall> {
        let txn = &self.txn;
        match self.phase {
            TxnPhase::Acquiring | TxnPhase::Restarting => Some(TxnCall::Init),
            TxnPhase::Open | TxnPhase::Preparing if !txn.wanted.is_empty() => {
                Some(TxnCall::AddPartitions(txn.wanted.clone()))
            }
            TxnPhase::Preparing => txn.offsets.front().map(|offsets| {
                let group = &offsets.group;
                match self.features.version_2 || txn.added_groups.contains(group) {
                    true => TxnCall::StoreOffsets(offsets.clone()),
                    false => TxnCall::AddGroup(group.clone()),
                }
            }),
            TxnPhase::Verifying => Some(match txn.added_groups.first() {
                Some(group) => TxnCall::AddGroup(group.clone()),
                None => TxnCall::AddPartitions(txn.added.clone()),
            }),
            TxnPhase::Committing | TxnPhase::Confirming => Some(TxnCall::End { commit: true }),
            TxnPhase::Aborting => Some(TxnCall::End { commit: false }),
            TxnPhase::Idle | TxnPhase::Open | TxnPhase::Draining | TxnPhase::Stopped => None,
        }
    }
}
