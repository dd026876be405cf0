//! What each reply of a coordinator means for the machine.

use steady_kafka_protocol::ErrorCode;
use tokio::time::Instant;

use super::{Machine, Phase};
use crate::error::{Annotate, Error, ErrorKind};
use crate::producer::transaction::call::{Call, Reply};

impl Machine {
    /// Takes the reply to the call under way.
    pub(in crate::producer::transaction) fn handle(&mut self, reply: Reply, now: Instant) {
        let Some((asked_in, call)) = self.in_flight.take() else {
            return;
        };
        // Offsets that arrive after a commit's marker open a transaction that nobody ends, and their
        // group waits for ever. Before version 2 only an abort can raise the marker's epoch.
        let forbids_commit = matches!(call, Call::StoreOffsets(_))
            && matches!(&reply, Reply::Unanswered(failure) if failure.written)
            && !self.abilities.version_2;
        let (error, may_pass, may_have_effect) = match reply {
            _ if self.phase == Phase::Stopped => return,
            Reply::Done => return self.handle_done(asked_in, call, now),
            Reply::Granted(holder, abilities) => {
                (self.holder, self.abilities) = (holder, abilities);
                self.books.spoils_epoch = false;
                return self.handle_done(asked_in, call, now);
            }
            // A deleted topic would be asked for without end, and has no late write to fence.
            Reply::Refused(error)
                if asked_in == Phase::Verifying
                    && code(&error) == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION =>
            {
                let added = &mut self.books.added;
                return added
                    .retain(|(topic, _)| error.topic().is_some_and(|gone| **topic != *gone));
            }
            Reply::Refused(error) => {
                let code = code(&error);
                // Nobody is given an epoch until the abort's markers are written.
                if asked_in == Phase::Restarting && code == ErrorCode::CONCURRENT_TRANSACTIONS {
                    self.books.verified_at = Some(now);
                }
                (error, code.is_retriable(), !precedes_the_log(code))
            }
            Reply::Unanswered(failure) => {
                let may_pass = !failure.error.is_fatal()
                    && !matches!(
                        failure.error.kind(),
                        ErrorKind::Unsupported | ErrorKind::Denied | ErrorKind::Config
                    );
                (failure.error, may_pass, failure.written)
            }
        };
        if may_have_effect {
            self.books.spoils_epoch = true;
            self.books.has_stray_writes |= matches!(call, Call::StoreOffsets(_));
            self.books.may_have_ended |= matches!(call, Call::End { .. });
        }
        if may_pass && !forbids_commit {
            let since = self.trouble.take().map_or(now, |(_, since)| since);
            self.trouble = Some((error, since));
            self.not_before = Some(now + self.backoff.next_delay());
        } else {
            self.trouble = None;
            self.handle_refusal(asked_in, error, now);
        }
    }

    fn handle_done(&mut self, asked_in: Phase, call: Call, now: Instant) {
        self.trouble = None;
        self.backoff.reset();
        let books = &mut self.books;
        match call {
            _ if asked_in == Phase::Verifying => {
                (self.phase, books.verified_at) = (Phase::Restarting, Some(now));
            }
            Call::Init => self.phase = Phase::Idle,
            Call::AddPartitions(mut places) => {
                books.wanted.retain(|place| !places.contains(place));
                books.added.append(&mut places);
                self.admissions += 1;
            }
            Call::AddGroup(group) => drop(books.added_groups.insert(group)),
            Call::StoreOffsets(_) => drop(books.offsets.pop_front()),
            Call::End { commit } => {
                (books.is_committed, books.may_have_ended) = (commit, true);
                let is_read_blindly = books.has_offsets && !self.abilities.stable_offsets;
                self.phase = match asked_in {
                    Phase::Committing if is_read_blindly => Phase::Confirming,
                    _ if books.spoils_epoch => Phase::Acquiring,
                    _ => Phase::Idle,
                };
            }
        }
    }

    /// An error that asking again would not mend.
    fn handle_refusal(&mut self, asked_in: Phase, error: Error, now: Instant) {
        let is_not_open = code(&error) == ErrorCode::INVALID_TXN_STATE;
        match asked_in {
            // If this is because of a successor, the abort will find that out.
            Phase::Open | Phase::Preparing => self.abort(error, now),
            Phase::Verifying => self.phase = Phase::Aborting,
            Phase::Committing if is_not_open || !self.books.may_have_ended => {
                self.condemn(error, now);
                self.phase = Phase::Aborting;
            }
            // Nothing of it reached the coordinator, which has checked the epoch all the same.
            Phase::Aborting if is_not_open => {
                (self.phase, self.books.may_have_ended) = (Phase::Acquiring, true);
            }
            Phase::Committing | Phase::Aborting if is_fenced(&error) && self.is_overdue(now) => {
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

    /// Whether the coordinator may have fenced this producer for its transaction's timeout. It gives
    /// the same code as for a successor, so this only chooses the words of the error.
    fn is_overdue(&self, now: Instant) -> bool {
        !self.abilities.version_2
            && (self.books.touched_at).is_some_and(|at| now >= at + self.timeout)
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

/// A coordinator that writes to its log and then loses its replicas or its office answers with an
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
