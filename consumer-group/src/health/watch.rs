//! Judging one partition by outcome.
//!
//! A partition is advancing, caught up, paused, or has a finding. One that is wanted and does not
//! move gets a finding even if nothing has reported an error.

use steady_kafka_client::internal::{Annotate, Finding};
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use steady_kafka_protocol::ErrorCode;
use tokio::time::Instant;

use super::Timeouts;
use crate::buffer::{Slot, Tenure};
use crate::fetch::{Fetcher, Phase};
use crate::support::OngoingError;

/// The delivery from which a record's failures are a problem.
const REPEATED: u32 = 3;

/// A value, and since when it has been that.
#[derive(Clone, Copy, Debug)]
struct Steady<T> {
    value: T,
    since: Instant,
}

impl<T: PartialEq> Steady<T> {
    fn observe(&mut self, value: T, now: Instant) -> Instant {
        if self.value != value {
            *self = Self { value, since: now };
        }
        self.since
    }
}

/// What is the same for every partition in one look.
pub(super) struct Scene<'a> {
    pub(super) patience: Timeouts,
    pub(super) fetcher: &'a Fetcher,
    pub(super) run_ahead: usize,
    pub(super) is_out_of_memory: bool,
    pub(super) is_receiver_waiting: bool,
    pub(super) settlements: u64,
    pub(super) partitions: u64,
    pub(super) now: Instant,
}

/// What is remembered of one partition between looks.
#[derive(Debug)]
pub(super) struct Watch {
    /// The offset of the cursor, and the count of answers if it is caught up.
    fetching: Steady<(Option<i64>, u64)>,
    answers_at_last_move: u64,
    pub(super) restarted_at: Option<Instant>,
    /// The first unfinished offset, and its attempt if it is in the caller's hands.
    first: Steady<Option<i64>>,
    first_out: Steady<Option<(i64, u32)>>,
    /// The offset at which an open transaction holds it.
    transaction: Steady<Option<i64>>,
    /// The count of settlements, while held records block it.
    blocked: Steady<Option<u64>>,
    /// Whether it waits to be told where to begin.
    unplaced: Steady<bool>,
}

impl Watch {
    pub(super) fn new(now: Instant) -> Self {
        fn start<T: Default>(since: Instant) -> Steady<T> {
            Steady {
                value: T::default(),
                since,
            }
        }
        Self {
            fetching: start(now),
            answers_at_last_move: 0,
            restarted_at: None,
            first: start(now),
            first_out: start(now),
            transaction: start(now),
            blocked: start(now),
            unplaced: start(now),
        }
    }

    /// Trouble with a record that the caller has been given.
    pub(super) fn judge_handling(&mut self, slot: &Slot, scene: &Scene<'_>) -> Option<Finding> {
        let offset = slot.ledger.first_unfinished().map(|mark| mark.offset);
        let (attempt, is_out) = slot.ledger.first_attempt().unwrap_or((0, false));
        let failing = offset.and_then(|offset| slot.failures.get(&offset));
        let attempt = failing.map_or(attempt, |failing| failing.attempts);
        let is_out = is_out && !failing.is_some_and(|failing| failing.is_resting(scene.now));
        let first_since = self.first.observe(offset, scene.now);
        let out_since = self
            .first_out
            .observe(offset.filter(|_| is_out).map(|o| (o, attempt)), scene.now);
        let offset = offset?;
        if is_out && scene.now >= out_since + scene.patience.handler {
            return Some(Finding {
                kind: ProblemKind::HandlerStuck,
                cause: stuck_record(slot)?,
                since: out_since,
            });
        }
        if let Some(failing) = slot.failures.values().find(|f| f.attempts >= REPEATED) {
            return Some(Finding {
                kind: ProblemKind::RepeatedRetries,
                cause: failing.last_error.clone(),
                since: failing.since,
            });
        }
        (attempt >= REPEATED).then(|| {
            let what = format!("has delivered offset {offset} {attempt} times, and cannot go on until it is acknowledged");
            finding(ProblemKind::RepeatedRetries, slot, &what, first_since)
        })
    }

    /// The caller waits for a record, and it is the records in its own hands that keep it waiting.
    pub(super) fn judge_holding(&mut self, slot: &Slot, scene: &Scene<'_>) -> Option<Finding> {
        let is_too_far_ahead = slot.is_too_far_ahead(scene.run_ahead);
        let has_more = slot.has_records() || !slot.cursor.is_caught_up();
        let is_blocked = (is_too_far_ahead || scene.is_out_of_memory)
            && has_more
            && !slot.paused
            && scene.is_receiver_waiting;
        let since = self
            .blocked
            .observe(is_blocked.then_some(scene.settlements), scene.now);
        (is_blocked && scene.now >= since + scene.patience.standstill).then(|| {
            let limit = if is_too_far_ahead { "run-ahead bound" } else { "memory budget" };
            let what = format!("is held up: unacknowledged records fill the {limit}. Acknowledge them sooner, or raise it");
            finding(ProblemKind::HeldRecords, slot, &what, since)
        })
    }

    /// Trouble with getting records from the broker.
    pub(super) fn judge_fetching(&mut self, slot: &mut Slot, scene: &Scene<'_>) -> Option<Finding> {
        let Scene { patience, now, .. } = *scene;
        let is_wanted = slot.tenure == Tenure::Owned && !slot.paused && !slot.cursor.has_stopped();
        let has_room =
            !slot.has_records() && !slot.is_held_up(scene.run_ahead) && !scene.is_out_of_memory;
        let is_left_out = !is_wanted || slot.cursor.is_left_out();
        slot.cursor.trouble.take_if(|_| is_left_out);
        let cursor = &slot.cursor;
        let offset = cursor.at().map(|at| at.offset);
        let is_unplaced = is_wanted && matches!(cursor.phase, Phase::Unplaced);
        let unplaced_since = self.unplaced.observe(is_unplaced, now);
        let is_hidden = cursor.is_caught_up()
            && cursor
                .end
                .is_some_and(|end| end.visible < end.high_watermark);
        let hidden_since = self.transaction.observe(offset.filter(|_| is_hidden), now);
        let moved_at = self.fetching.observe(
            (
                offset,
                if cursor.is_caught_up() {
                    cursor.answers
                } else {
                    0
                },
            ),
            now,
        );

        let is_explained = cursor
            .trouble
            .as_ref()
            .is_some_and(|t| now >= t.since + patience.failure);
        if moved_at == now || !is_wanted || !has_room || is_explained || is_unplaced {
            (self.fetching.since, self.answers_at_last_move) = (now, cursor.answers);
        }
        match (&cursor.phase, &cursor.trouble) {
            _ if !is_wanted => None,
            (Phase::Halted { kind, trouble, .. }, _) => Some(trouble.finding(*kind)),
            (Phase::Unplaced, _) => (now >= unplaced_since + patience.standstill).then(|| {
                let what = "has not been told where to begin. Answer its Assigned event, or seek it";
                finding(ProblemKind::NoPosition, slot, what, unplaced_since)
            }),
            (_, Some(trouble)) if is_explained => Some(trouble.finding(classify(trouble))),
            _ if self.is_at_standstill(slot, scene) => {
                let what = "is not advancing, for no reason that a broker has given. Its fetching has been restarted";
                Some(finding(ProblemKind::NotAdvancing, slot, what, self.fetching.since))
            }
            _ => (is_hidden && now >= hidden_since + patience.standstill).then(|| {
                let what = format!(
                    "waits at offset {} for a transaction that is still open. Find its producer, or wait for the broker to abort it",
                    offset.unwrap_or_default()
                );
                finding(ProblemKind::OpenTransaction, slot, &what, hidden_since)
            }),
        }
    }

    /// On a thin link a partition may wait long for its turn, but not for more than a few rounds.
    fn is_at_standstill(&self, slot: &Slot, scene: &Scene<'_>) -> bool {
        let is_old = |at: Instant| scene.now >= at + scene.patience.standstill;
        let busy_at = slot
            .cursor
            .source()
            .and_then(|broker| scene.fetcher.busy_at(broker.id));
        let is_passed_over =
            slot.cursor.answers - self.answers_at_last_move > 2 * scene.partitions + 4;
        is_old(self.fetching.since) && (busy_at.is_none_or(is_old) || is_passed_over)
    }
}

fn classify(trouble: &OngoingError) -> ProblemKind {
    let error = &trouble.error;
    match error.kind() {
        ErrorKind::UnknownTopic if error.broker().is_none() => ProblemKind::TopicMissing,
        _ if error.code() == Some(ErrorCode::LEADER_NOT_AVAILABLE.0) => ProblemKind::NoLeader,
        ErrorKind::Network | ErrorKind::Timeout | ErrorKind::WrongCluster => {
            ProblemKind::BrokerUnreachable
        }
        _ => ProblemKind::PartitionFailing,
    }
}

fn finding(kind: ProblemKind, slot: &Slot, what: &str, since: Instant) -> Finding {
    Finding {
        kind,
        cause: about(slot, what),
        since,
    }
}

fn about(slot: &Slot, what: &str) -> Error {
    let partition = &slot.partition;
    Error::new(ErrorKind::Stalled, format!("{partition} {what}"))
        .with_partition(partition.topic(), partition.partition())
}

/// Names the record that the caller has been holding.
pub(crate) fn stuck_record(slot: &Slot) -> Option<Error> {
    let offset = slot.ledger.first_unfinished()?.offset;
    let what = format!(
        "offset {offset} has been neither acknowledged nor given back within max.poll.interval.ms. \
         Look for a handler that hangs, or raise that limit"
    );
    Some(about(slot, &what))
}
