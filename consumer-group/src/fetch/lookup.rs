//! What a partition must ask its leader before it can fetch, and what it makes of the answer.

use std::time::{Duration, SystemTime};

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, ProblemKind, Result, TopicPartition};
use steady_kafka_protocol::LeaderEpoch;
use tokio::time::Instant;

use super::gap::{self, Gap};
use super::session::FetchTicket;
use crate::buffer::{AssignedPartition, FetchPosition, Phase, ShortLog};
use crate::position::{OffsetAndEpoch, OnGap, Position};

/// A leader that was frozen or cut off goes on answering, and giving out its old metadata, until it
/// hears of its successor. So a log that ends too soon is believed only if its leader lasts this long.
const DEPOSED_LEADER_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub(super) enum Question {
    /// Where the log begins and ends for this consumer's isolation level, and where it reaches this
    /// time if one is given.
    Bounds(Option<SystemTime>),
    /// Where the log begins, and its high watermark. An offset behind an open transaction is valid.
    ValidOffsets,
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

impl Question {
    /// What must be known before a fetch. A leader whose epoch is `unconfirmed`, and newer than
    /// that of the records read so far, must first say that it still has them (KIP-320).
    pub(super) fn before_fetching(
        position: &FetchPosition,
        unconfirmed: Option<LeaderEpoch>,
    ) -> Option<Self> {
        match *position.phase() {
            Phase::Locating(Position::Time(time)) => Some(Self::Bounds(Some(time))),
            Phase::Locating(Position::Offset(_)) | Phase::OutOfRange => Some(Self::ValidOffsets),
            Phase::Locating(_) => Some(Self::Bounds(None)),
            _ => {
                let read = position.at()?.epoch;
                (read != LeaderEpoch::NONE && unconfirmed? > read).then_some(Self::EndOf(read))
            }
        }
    }
}

/// What an answer has done for a partition, short of a gap or a halt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resolved {
    /// It has a position now.
    Placed,
    /// The leader has the records that were read so far.
    Validated,
    Neither,
}

/// Applies an answer. An error is one that asking again may mend.
pub(super) fn apply(
    partition: &mut AssignedPartition,
    answer: Result<Answer>,
    leader_epoch: LeaderEpoch,
    on_gap: OnGap,
    now: Instant,
) -> Result<Resolved> {
    match answer.and_then(|answer| doubt_short_log(partition, answer, leader_epoch, now)) {
        Ok(answer) => Ok(
            resolve(&mut partition.position, answer, leader_epoch).unwrap_or_else(|gap| {
                gap::handle(partition, gap, on_gap, now);
                Resolved::Neither
            }),
        ),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            partition.position.halt(ProblemKind::NoPosition, error, now);
            Ok(Resolved::Neither)
        }
        Err(error) => Err(error),
    }
}

/// Fails, which asks for metadata, while a log that ends below the position may be a deposed leader's.
/// If the leader lasts, its first answer counts, since a truncated log may have grown again meanwhile.
fn doubt_short_log(
    partition: &mut AssignedPartition,
    mut answer: Answer,
    leader_epoch: LeaderEpoch,
    now: Instant,
) -> Result<Answer> {
    let position = &mut partition.position;
    let (Answer::Bounds { end, .. }, Some(at)) = (&mut answer, position.wanted()) else {
        return Ok(answer);
    };
    let short = (position.short_log()).filter(|it| it.leader_epoch == leader_epoch);
    let short = short.unwrap_or(ShortLog {
        end: *end,
        leader_epoch,
        since: now,
    });
    *end = short.end;
    // Without epochs, nothing here would show a change of leader.
    let is_believed = leader_epoch == LeaderEpoch::NONE || now >= short.since + DEPOSED_LEADER_WAIT;
    if at.offset <= short.end || is_believed {
        return Ok(answer);
    }
    position.set_short_log(Some(short));
    let name = partition.name();
    let message = format!(
        "the leader of {name} has no offset {}, and may have been replaced",
        at.offset
    );
    Err(Error::new(ErrorKind::Broker, message).with_partition(name.topic(), name.partition()))
}

fn resolve(
    position: &mut FetchPosition,
    answer: Answer,
    leader_epoch: LeaderEpoch,
) -> Result<Resolved, Gap> {
    match (answer, position.phase(), position.at()) {
        (
            Answer::Bounds {
                beginning,
                end,
                at_time,
            },
            &Phase::Locating(wanted),
            _,
        ) => {
            let offset = match wanted {
                Position::Beginning => beginning,
                Position::End => end,
                Position::Offset(offset) if offset > end => return Err(Gap::BeyondEnd { end }),
                Position::Offset(offset) => offset,
                Position::BeforeEnd(count) => end.saturating_sub_unsigned(count).max(beginning),
                Position::Time(_) => at_time.unwrap_or(end),
            };
            position.place(OffsetAndEpoch::at(offset));
            Ok(Resolved::Placed)
        }
        (Answer::Bounds { beginning, end, .. }, _, Some(at)) => {
            match at.offset < beginning {
                true if position.follows_the_beginning() => {
                    position.place(OffsetAndEpoch::at(beginning));
                }
                true => return Err(Gap::Deleted { beginning }),
                false if at.offset > end => return Err(Gap::BeyondEnd { end }),
                // Within the bounds, the fetch had raced with a change and is tried again.
                false => position.place(at),
            }
            Ok(Resolved::Neither)
        }
        (Answer::EpochEnd(Some(from)), _, Some(at)) if from < at.offset => {
            Err(Gap::Diverged { from })
        }
        (Answer::EpochEnd(_), ..) => {
            position.handle_validation(leader_epoch);
            Ok(Resolved::Validated)
        }
        (Answer::Bounds { .. }, ..) => Ok(Resolved::Neither),
    }
}
