//! What each reply of a coordinator means for the machine.

use steady_kafka_protocol::ErrorCode;
use tokio::time::Instant;

use super::{TxnMachine, TxnPhase};
use crate::error::{Annotate, Error, ErrorKind};
use crate::producer::transaction::request::{TxnCall, TxnResponse};

impl TxnMachine {
    /// Takes the reply to the call under way.
    pub(crate) fn handle(&mut self, reply: TxnResponse, now: Instant) {
        let Some((asked_in, call)) = self.in_flight.take() else {
            return;
        };
        // Offsets that arrive after a commit's marker open a transaction that nobody ends, and their
        // group waits for ever. Before version 2 only an abort can raise the marker's epoch.
        let forbids_commit = matches!(call, TxnCall::StoreOffsets(_))
            && matches!(&reply, TxnResponse::Unanswered(failure) if failure.written)
            && !self.features.version_2;
        let (error, may_pass, may_have_effect) = match reply {
            _ if self.phase == TxnPhase::Stopped => return,
            TxnResponse::Done => return self.handle_done(asked_in, call, now),
            TxnResponse::Granted(producer, features) => {
                (self.producer, self.features) = (producer, features);
                self.txn.needs_new_epoch = false;
                return self.handle_done(asked_in, call, now);
            }
            // A deleted topic would be asked for without end, and has no late write to fence.
            TxnResponse::Deleted(error) if asked_in == TxnPhase::Verifying => {
                let added = &mut self.txn.added;
                return added
                    .retain(|(topic, _)| error.topic().is_some_and(|gone| **topic != *gone));
            }
            TxnResponse::BrokerError(error) | TxnResponse::Deleted(error) => {
                let code = code(&error);
                // Nobody is given an epoch until the abort's markers are written.
                if asked_in == TxnPhase::Restarting && code == ErrorCode::CONCURRENT_TRANSACTIONS {
                    self.txn.verified_at = Some(now);
                }
                (error, code.is_retriable(), !precedes_the_log(code))
            }
            TxnResponse::Unanswered(failure) => {
                let may_pass = !failure.error.is_fatal()
                    && !matches!(
                        failure.error.kind(),
                        ErrorKind::Unsupported | ErrorKind::Denied | ErrorKind::Config
                    );
                (failure.error, may_pass, failure.written)
            }
        };
        if may_have_effect {
            self.txn.needs_new_epoch = true;
            self.txn.has_stray_writes |= matches!(call, TxnCall::StoreOffsets(_));
            self.txn.may_have_ended |= matches!(call, TxnCall::End { .. });
        }
        if may_pass && !forbids_commit {
            self.retry.fail(error, now);
        } else {
            self.retry.succeed();
            self.handle_permanent_error(asked_in, error, now);
        }
    }

    fn handle_done(&mut self, asked_in: TxnPhase, call: TxnCall, now: Instant) {
        self.retry.succeed();
        let txn = &mut self.txn;
        match call {
            _ if asked_in == TxnPhase::Verifying => {
                (self.phase, txn.verified_at) = (TxnPhase::Restarting, Some(now));
            }
            TxnCall::Init => self.phase = TxnPhase::Idle,
            TxnCall::AddPartitions(mut places) => {
                txn.wanted.retain(|place| !places.contains(place));
                txn.added.append(&mut places);
                self.additions += 1;
            }
            TxnCall::AddGroup(group) => drop(txn.added_groups.insert(group)),
            TxnCall::StoreOffsets(_) => drop(txn.offsets.pop_front()),
            TxnCall::End { commit } => {
                (txn.is_committed, txn.may_have_ended) = (commit, true);
                let is_read_blindly = txn.has_offsets && !self.features.stable_offsets;
                self.phase = match asked_in {
                    TxnPhase::Committing if is_read_blindly => TxnPhase::Confirming,
                    _ if txn.needs_new_epoch => TxnPhase::Acquiring,
                    _ => TxnPhase::Idle,
                };
            }
        }
    }

    /// An error that asking again would not cure.
    fn handle_permanent_error(&mut self, asked_in: TxnPhase, error: Error, now: Instant) {
        let is_not_open = code(&error) == ErrorCode::INVALID_TXN_STATE;
        match asked_in {
            // If this is because of a successor, the abort will find that out.
            TxnPhase::Open | TxnPhase::Preparing => self.abort(error, now),
            TxnPhase::Verifying => self.phase = TxnPhase::Aborting,
            // Within its timeout only a successor can have aborted it. kfake would take an abort from
            // here for a repetition of that one, and answer it with the successor's epoch.
            TxnPhase::Committing
                if is_not_open && self.features.version_2 && !self.is_overdue(now) =>
            {
                let advice = "Another producer has probably started with the same transactional id. \
                              Give each process its own id";
                self.mark_aborted(error.clone(), now);
                self.stop(error.with_kind(ErrorKind::Fenced).advice(advice), now);
            }
            TxnPhase::Committing if is_not_open || !self.txn.may_have_ended => {
                self.mark_aborted(error, now);
                self.phase = TxnPhase::Aborting;
            }
            // Nothing of it reached the coordinator, which has checked the epoch all the same.
            TxnPhase::Aborting if is_not_open => {
                (self.phase, self.txn.may_have_ended) = (TxnPhase::Acquiring, true);
            }
            TxnPhase::Committing | TxnPhase::Aborting
                if is_fenced(&error) && !self.features.version_2 && self.is_overdue(now) =>
            {
                let message = format!(
                    "the transaction was open for longer than transaction.timeout.ms ({:?}), and \
                     before Kafka 4.0 a coordinator then fences the producer ({:?}). Start the \
                     producer again, unless another has started with the same transactional id",
                    self.timeout,
                    code(&error),
                );
                self.stop(error.with_kind(ErrorKind::Fenced).reworded(message), now);
            }
            _ => self.stop(explain(error), now),
        }
    }

    /// Whether the coordinator may have aborted the transaction for its timeout. It gives the same
    /// codes for that as for a successor.
    fn is_overdue(&self, now: Instant) -> bool {
        (self.txn.touched_at).is_some_and(|at| now >= at + self.timeout)
    }
}

fn code(error: &Error) -> ErrorCode {
    error.code().map_or(ErrorCode::NONE, ErrorCode)
}

fn is_fenced(error: &Error) -> bool {
    matches!(
        code(error),
        ErrorCode::PRODUCER_FENCED | ErrorCode::INVALID_PRODUCER_EPOCH
    )
}

/// A coordinator that writes to its log and then loses its replicas or stops being the coordinator answers with an
/// error, though the entry may stand.
fn precedes_the_log(code: ErrorCode) -> bool {
    match code {
        ErrorCode::CONCURRENT_TRANSACTIONS | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => true,
        ErrorCode::UNKNOWN_SERVER_ERROR => false,
        _ => !code.is_retriable(),
    }
}

fn explain(error: Error) -> Error {
    match code(&error) {
        _ if is_fenced(&error) => error.with_kind(ErrorKind::Fenced).advice(
            "Another producer has started with the same transactional id, or this one was cut off \
             for longer than transaction.timeout.ms. Give each process its own id",
        ),
        ErrorCode::INVALID_PRODUCER_ID_MAPPING => error.with_kind(ErrorKind::Fenced).advice(
            "The id was idle for the broker's transactional.id.expiration.ms. Start a new producer",
        ),
        ErrorCode::INVALID_TRANSACTION_TIMEOUT => error
            .with_kind(ErrorKind::Config)
            .advice("Lower transaction.timeout.ms to the broker's transaction.max.timeout.ms"),
        ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
            error.advice("Grant this principal WRITE on the transactional id")
        }
        _ => error,
    }
}
