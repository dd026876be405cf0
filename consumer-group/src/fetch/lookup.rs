//! What a cursor must ask its leader before it can fetch, and what it makes of the answer.

use std::time::SystemTime;

use steady_kafka_client::{ErrorKind, ProblemKind, Result};
use steady_kafka_protocol::LeaderEpoch;
use tokio::time::Instant;

use super::gap::{self, Gap};
use super::{Cursor, Phase};
use crate::buffer::{FetchTicket, Inbox};
use crate::position::OffsetAndEpoch;
use crate::{OnGap, Position, TopicPartition};

#[derive(Clone, Copy, Debug)]
pub(super) enum Question {
    /// Where the log begins and ends, and where it reaches this time if one is given.
    Bounds(Option<SystemTime>),
    /// Where this epoch ends in the leader's log.
    EndOf(LeaderEpoch),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Answer {
    Bounds {
        beginning: i64,
        end: i64,
        at_time: Option<i64>,
    },
    /// `None` if the leader cannot tell.
    EpochEnd(Option<i64>),
}

#[derive(Clone, Debug)]
pub(super) struct Lookup {
    pub(super) ticket: FetchTicket,
    pub(super) partition: TopicPartition,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) question: Question,
}

/// What a cursor must learn before it can fetch.
pub(super) fn question(cursor: &Cursor) -> Option<Question> {
    match cursor.phase {
        Phase::Locating(Position::Time(time)) => Some(Question::Bounds(Some(time))),
        Phase::Locating(_) | Phase::OutOfRange => Some(Question::Bounds(None)),
        Phase::Reading if cursor.needs_validation() => Some(Question::EndOf(cursor.at()?.epoch)),
        _ => None,
    }
}

/// Applies an answer, if its cursor still waits for it.
pub(super) fn apply(
    inbox: &mut Inbox,
    lookup: &Lookup,
    answer: Result<Answer>,
    on_gap: OnGap,
    now: Instant,
) {
    inbox.note_placement();
    let Some(slot) = inbox.slots.fetching(lookup.ticket) else {
        return;
    };
    let cursor = &mut slot.cursor;
    cursor.cancel_request();
    let gap = match answer {
        Ok(answer) => resolve(cursor, answer, lookup.leader_epoch),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            cursor.halt(ProblemKind::NoPosition, error, now);
            return inbox.offer(lookup.ticket.slot);
        }
        Err(error) => return cursor.fail(error, now),
    };
    if let Some(gap) = gap {
        gap::handle(inbox, lookup.ticket.slot, gap, on_gap, now);
    }
}

fn resolve(cursor: &mut Cursor, answer: Answer, leader_epoch: LeaderEpoch) -> Option<Gap> {
    match (answer, &cursor.phase) {
        (
            Answer::Bounds {
                beginning,
                end,
                at_time,
            },
            &Phase::Locating(position),
        ) => {
            let offset = match position {
                Position::Beginning => beginning,
                Position::End => end,
                Position::Offset(offset) => offset,
                Position::BeforeEnd(count) => end.saturating_sub_unsigned(count).max(beginning),
                Position::Time(_) => at_time.unwrap_or(end),
            };
            cursor.place(OffsetAndEpoch::at(offset));
            cursor.follows_beginning = position == Position::Beginning;
            cursor.succeed();
            None
        }
        (Answer::Bounds { beginning, end, .. }, _) => {
            let at = cursor.at()?;
            if at.offset < beginning && cursor.follows_beginning {
                cursor.place(OffsetAndEpoch::at(beginning));
                return None;
            }
            // Within the bounds, the fetch had raced with a change and is tried again.
            cursor.phase = Phase::Reading;
            (at.offset < beginning)
                .then_some(Gap::Deleted { beginning })
                .or((at.offset > end).then_some(Gap::BeyondEnd { end }))
        }
        (Answer::EpochEnd(end), _) => {
            let diverged = end.filter(|&end| Some(end) < cursor.at().map(|at| at.offset));
            if diverged.is_none() {
                cursor.validated_for = leader_epoch;
            }
            diverged.map(|from| Gap::Diverged { from })
        }
    }
}
