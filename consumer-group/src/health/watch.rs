//! Judging one partition by outcome.
//!
//! A partition is advancing, caught up, paused, or has a finding. One that is wanted and does not
//! move gets a finding even if nothing has reported an error.

use steady_kafka_client::internal::{Annotate, Finding, Throttle};
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use tokio::time::Instant;

use super::Report;
use crate::buffer::{AssignedPartition, FetchBuffer, FetchNeed, NextStep, Ownership, Phase};
use crate::fetch::FetchStatus;
use crate::support::{Empty, Sparse};

/// The delivery from which a record's failures are a problem.
const REPEATED: u32 = 3;

/// A value, and since when it has been that.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Unchanged<T>(Option<(T, Instant)>);

impl<T: PartialEq> Unchanged<T> {
    /// Since when it has been `value`, unless that is `None`.
    fn since(&mut self, value: Option<T>, now: Instant) -> Option<Instant> {
        if self.0.as_ref().map(|(known, _)| known) != value.as_ref() {
            self.0 = value.map(|value| (value, now));
        }
        self.0.as_ref().map(|&(_, since)| since)
    }
}

/// What is remembered of one partition between looks.
#[derive(Debug, Default)]
pub(super) struct Watch {
    /// The fetch offset, while the partition waits for records.
    fetching: Unchanged<Option<i64>>,
    replies_at_last_move: u64,
    /// When a consumer starts, all of its partitions wait for records, and for nothing else.
    others: Sparse<OtherWaits>,
}

#[derive(Debug, Default, PartialEq)]
struct OtherWaits {
    restarted_at: Option<Instant>,
    /// The first unfinished offset, and with its attempt while the application holds it.
    first: Unchanged<i64>,
    first_outstanding: Unchanged<(i64, u32, Option<Instant>)>,
    /// The offset at which an open transaction holds it.
    transaction: Unchanged<i64>,
    /// The count of settlements, while unacknowledged records hold it up.
    held_up: Unchanged<u64>,
    unplaced: Unchanged<()>,
}

impl Empty for OtherWaits {
    const EMPTY: &'static Self = &Self {
        restarted_at: None,
        first: Unchanged(None),
        first_outstanding: Unchanged(None),
        transaction: Unchanged(None),
        held_up: Unchanged(None),
        unplaced: Unchanged(None),
    };

    fn is_empty(&self) -> bool {
        self == Self::EMPTY
    }
}

impl Watch {
    /// Whether there is nothing to remember.
    pub(super) fn is_empty(&self) -> bool {
        self.fetching.0.is_none() && self.others.is_empty()
    }

    /// A fault with a record that the application has been given.
    pub(super) fn judge_handling(
        &mut self,
        partition: &AssignedPartition,
        buffer: &FetchBuffer,
        report: &Report<'_>,
    ) -> Option<Finding> {
        let (acks, failing, now) = (partition.acks(), partition.retries().failing(), report.now);
        let offset = acks.first_unfinished().map(|first| first.offset);
        let (attempt, is_outstanding) = acks.first_attempt().unwrap_or((0, false));
        let first = offset.and_then(|offset| failing.get(&offset));
        let attempt = first.map_or(attempt, |record| record.attempts);
        let is_handled = is_outstanding
            && !buffer.is_receiver_resting
            && !first.is_some_and(|record| record.is_backing_off(now));
        let handled = offset
            .filter(|_| is_handled)
            .map(|offset| (offset, attempt, first.and_then(|record| record.retry_at)));
        let handled_since = self
            .others
            .update(|it| it.first_outstanding.since(handled, now));
        let since = self.others.update(|it| it.first.since(offset, now));
        let (since, offset) = since.zip(offset)?;
        if let Some(since) =
            handled_since.filter(|&at| report.has_lasted(at, report.timeouts.handler))
        {
            let (kind, cause) = (ProblemKind::HandlerStuck, stuck_record(partition)?);
            return Some(Finding { kind, cause, since });
        }
        if partition.is_paused() && !is_outstanding {
            return None;
        }
        if let Some(record) = failing.values().find(|record| record.attempts >= REPEATED) {
            return Some(Finding {
                kind: ProblemKind::RepeatedRetries,
                cause: record.last_error.clone(),
                since: record.since,
            });
        }
        (attempt >= REPEATED).then(|| {
            let what = format!("has delivered offset {offset} {attempt} times, and cannot go on until it is acknowledged");
            finding(ProblemKind::RepeatedRetries, partition, &what, since)
        })
    }

    /// The application waits for a record, and the records in its own hands keep it waiting.
    pub(super) fn judge_holding(
        &mut self,
        partition: &AssignedPartition,
        buffer: &FetchBuffer,
        report: &Report<'_>,
    ) -> Option<Finding> {
        let is_too_far_ahead = buffer.rules().allowance(partition) == 0;
        let is_out_of_memory = match buffer.next_step(partition) {
            NextStep::AwaitRecords => buffer.window.room(0) == 0,
            next => next == NextStep::AwaitMemory,
        };
        let has_more = partition.has_records() || !partition.position.is_caught_up();
        let is_waiting =
            has_more && !partition.is_held_back() && buffer.wakers.is_receiver_waiting();
        // A receiver that reads ahead always asks for more, and what queues up behind its handlers
        // is no fault. It is one if that keeps a partition out which has no record in its hands.
        let (is_held_up, progress) = match buffer.rules().reads_ahead() {
            true => (is_out_of_memory && partition.acks().outstanding() == 0, 0),
            false => (
                is_out_of_memory || is_too_far_ahead,
                buffer.counts().settlements,
            ),
        };
        let held_up = (is_waiting && is_held_up).then_some(progress);
        let since = (self.others).update(|it| it.held_up.since(held_up, report.now))?;
        report.has_lasted(since, report.timeouts.standstill).then(|| {
            let limit = if is_too_far_ahead { "run-ahead bound" } else { "memory budget" };
            let what = format!("is held up: unacknowledged records fill the {limit}. Acknowledge them sooner, or raise it");
            finding(ProblemKind::HeldRecords, partition, &what, since)
        })
    }

    /// A fault with getting records from the broker, which `throttle`s this client or not.
    pub(super) fn judge_fetching(
        &mut self,
        partition: &AssignedPartition,
        buffer: &FetchBuffer,
        (status, throttle): (&FetchStatus<'_>, Option<&Throttle>),
        report: &Report<'_>,
    ) -> Option<Finding> {
        let (position, now, timeouts) = (&partition.position, report.now, report.timeouts);
        let is_old = |since: &Instant| report.has_lasted(*since, timeouts.standstill);
        let is_wanted = partition.ownership() == Ownership::Owned
            && !partition.is_held_back()
            && !position.has_stopped();
        let offset = position.at().map(|at| at.offset);
        let error = (status.error.filter(|error| report.is_lasting(error)))
            .filter(|_| partition.fetch_need() != FetchNeed::RecordsLater);
        let is_unplaced = is_wanted && matches!(position.phase(), Phase::Unplaced);
        let unplaced = is_unplaced.then_some(());
        let unplaced_since = self.others.update(|it| it.unplaced.since(unplaced, now));
        let hidden = offset.filter(|_| position.awaits_a_transaction());
        let hidden_since = self.others.update(|it| it.transaction.since(hidden, now));
        let is_waiting = is_wanted
            && !(is_unplaced || error.is_some() || position.is_caught_up())
            && buffer.next_step(partition) == NextStep::AwaitRecords
            && buffer.window.room(0) > 0;
        let waiting_since = self.fetching.since(is_waiting.then_some(offset), now);
        if waiting_since.is_none_or(|since| since == now) {
            self.replies_at_last_move = status.activity.replies;
        }

        // At low bandwidth a partition may wait long for its turn, but only for a few rounds.
        let rounds = status
            .activity
            .replies
            .saturating_sub(self.replies_at_last_move);
        let is_passed_over = rounds > 2 * buffer.partitions().len() as u64 + 4;
        let is_unserved = is_passed_over || status.activity.busy_at.as_ref().is_none_or(is_old);
        match (position.phase(), error, throttle.zip(waiting_since)) {
            _ if !is_wanted => None,
            (Phase::Halted { kind, cause, .. }, ..) => Some(cause.finding(*kind)),
            (Phase::Unplaced, ..) => unplaced_since.filter(is_old).map(|since| {
                let what = "has not been told where to begin. Answer its Assigned event, or seek it";
                finding(ProblemKind::NoPosition, partition, what, since)
            }),
            (_, Some(error), _) => Some(error.finding(ProblemKind::of(&error.error))),
            (.., Some((throttle, since))) => {
                let finding = || Finding { since, ..throttle.finding() };
                report.has_lasted(since, timeouts.failure).then(finding)
            }
            // An error that is too young to report is still a reason.
            _ if is_unserved && status.error.is_none() && waiting_since.as_ref().is_some_and(is_old) => {
                let what = "is not advancing, for no reason that a broker has given. Its fetching has been restarted";
                Some(finding(ProblemKind::NotAdvancing, partition, what, waiting_since?))
            }
            _ => hidden_since.filter(is_old).map(|since| {
                let what = format!(
                    "waits at offset {} for a transaction that is still open. Find its producer, or wait for the broker to abort it",
                    offset.unwrap_or_default()
                );
                finding(ProblemKind::OpenTransaction, partition, &what, since)
            }),
        }
    }

    /// Whether a partition that is not advancing is due to be restarted, which it then counts as.
    pub(super) fn poll_restart(&mut self, report: &Report<'_>) -> bool {
        let is_due = (self.others.restarted_at)
            .is_none_or(|at| report.has_lasted(at, report.timeouts.standstill));
        if is_due {
            self.others.restarted_at = Some(report.now);
        }
        is_due
    }
}

fn finding(
    kind: ProblemKind,
    partition: &AssignedPartition,
    what: &str,
    since: Instant,
) -> Finding {
    let cause = about(partition, what);
    Finding { kind, cause, since }
}

fn about(partition: &AssignedPartition, what: &str) -> Error {
    let name = partition.name();
    Error::new(ErrorKind::Stalled, format!("{name} {what}"))
        .with_partition(name.topic(), name.partition())
}

/// Names the record that the application has been holding.
pub(crate) fn stuck_record(partition: &AssignedPartition) -> Option<Error> {
    let offset = partition.acks().first_unfinished()?.offset;
    let what = format!(
        "offset {offset} has been neither acknowledged nor given back within max.poll.interval.ms. \
         Look for a handler that hangs, or raise that limit"
    );
    Some(about(partition, &what))
}
