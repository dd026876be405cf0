//! Where one partition's next fetch begins, whom to ask, and what is in the way.
//!
//! It has at most one request under way. It moves forward by batch headers alone, and it jumps
//! only when told to: no error resets it.

use std::time::Duration;

use steady_kafka_client::internal::{Backoff, Broker};
use steady_kafka_client::{Error, ProblemKind};
use steady_kafka_protocol::{BrokerId, LeaderEpoch, TopicId};
use tokio::time::Instant;

use crate::Position;
use crate::position::OffsetAndEpoch;
use crate::support::OngoingError;

const BACKOFF_MIN: Duration = Duration::from_millis(20);
const BACKOFF_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) enum Phase {
    /// Waiting to be told where to begin.
    Unplaced,
    /// The leader must say which offset this is.
    Locating(Position),
    Reading,
    /// The leader has no such offset, and must say which it has.
    OutOfRange,
    /// Stuck until a seek.
    Halted {
        kind: ProblemKind,
        trouble: OngoingError,
        told: bool,
    },
}

/// The partition's leader, by the latest metadata.
#[derive(Clone, Debug)]
pub(super) struct Route {
    pub(super) leader: Broker,
    pub(super) epoch: LeaderEpoch,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Asked {
    pub(super) request: u64,
    pub(super) broker: BrokerId,
    pub(super) at: Instant,
    /// The leader epoch that the request named.
    pub(super) epoch: LeaderEpoch,
    pub(super) is_lookup: bool,
}

/// The end of the log, as the last fetch reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogEnd {
    /// As far as this consumer can read, which an open transaction holds back.
    pub(crate) visible: i64,
    pub(crate) high_watermark: i64,
}

#[derive(Debug)]
pub(crate) struct Cursor {
    pub(crate) phase: Phase,
    at: Option<OffsetAndEpoch>,
    pub(crate) end: Option<LogEnd>,
    pub(crate) trouble: Option<OngoingError>,
    /// Fetches that were answered to the end.
    pub(crate) answers: u64,
    pub(super) route: Option<Route>,
    /// A replica that the leader said to read from (KIP-392), and until when.
    pub(super) follower: Option<(Broker, Instant)>,
    pub(crate) topic_id: TopicId,
    /// Set when the topic was made anew, so that its old offsets are not committed to the new one.
    pub(crate) is_obsolete: bool,
    /// Whether the latest metadata says that the topic does not exist.
    pub(crate) is_topic_missing: bool,
    pub(super) asked: Option<Asked>,
    pub(super) not_before: Option<Instant>,
    backoff: Backoff,
    /// The leader epoch under which the log is known to still lead up to `at`.
    pub(super) validated_for: LeaderEpoch,
    pub(super) stop_at: Option<i64>,
    /// The size of the next batch if a fragment showed it, or else of the last.
    pub(super) batch_size: usize,
    /// The request that last brought records, by which partitions take turns.
    pub(super) served: u64,
    /// Since when it has not been fetched because its queue is full.
    pub(super) full_since: Option<Instant>,
    /// Set from finding the beginning until the first record, when no gap can lose anything.
    pub(super) follows_beginning: bool,
    /// Set until a reply has told where the log ends.
    pub(super) needs_end: bool,
    unreadable_at: Option<i64>,
}

impl Cursor {
    pub(crate) fn unplaced(seed: u64) -> Self {
        Self {
            phase: Phase::Unplaced,
            at: None,
            end: None,
            trouble: None,
            answers: 0,
            route: None,
            follower: None,
            topic_id: TopicId::NONE,
            is_obsolete: false,
            is_topic_missing: false,
            asked: None,
            not_before: None,
            backoff: Backoff::new(BACKOFF_MIN, BACKOFF_MAX, seed),
            validated_for: LeaderEpoch::NONE,
            stop_at: None,
            batch_size: 0,
            served: 0,
            full_since: None,
            follows_beginning: false,
            needs_end: true,
            unreadable_at: None,
        }
    }

    pub(crate) fn at(&self) -> Option<OffsetAndEpoch> {
        self.at
    }

    pub(crate) fn seek(&mut self, position: Position) {
        if std::mem::take(&mut self.is_obsolete) {
            (self.topic_id, self.route, self.end) = (TopicId::NONE, None, None);
        }
        (self.at, self.stop_at, self.unreadable_at) = (None, None, None);
        self.needs_end = true;
        (self.asked, self.not_before, self.follows_beginning) = (None, None, false);
        match position {
            Position::Offset(offset) => self.place(OffsetAndEpoch::at(offset)),
            _ => self.phase = Phase::Locating(position),
        }
    }

    pub(crate) fn place(&mut self, at: OffsetAndEpoch) {
        (self.phase, self.at) = (Phase::Reading, Some(at));
        self.validated_for = LeaderEpoch::NONE;
    }

    /// Goes back to fetch again what was dropped. Whatever stopped it will be met again.
    pub(crate) fn rewind(&mut self, to: OffsetAndEpoch) {
        self.cancel_request();
        if self.is_obsolete {
            self.at = Some(to);
        } else {
            self.place(to);
        }
    }

    /// The leader has answered a fetch. A position at the end of its log gets no leader epoch from
    /// a record, so it takes the leader's own, by which a later truncation shows.
    pub(super) fn adopt_epoch(&mut self, high_watermark: i64) {
        if let (Some(at), Some(asked), None) = (&mut self.at, self.asked, &self.follower)
            && at.epoch == LeaderEpoch::NONE
            && at.offset == high_watermark
        {
            at.epoch = asked.epoch;
        }
    }

    pub(super) fn advance(&mut self, to: OffsetAndEpoch) {
        self.at = Some(to);
        self.follows_beginning = false;
        self.succeed();
    }

    pub(crate) fn awaits(&self, request: u64) -> bool {
        self.asked.is_some_and(|asked| asked.request == request)
    }

    pub(crate) fn cancel_request(&mut self) {
        self.asked = None;
    }

    pub(super) fn succeed(&mut self) {
        self.trouble = None;
        self.backoff.reset();
    }

    /// Notes a failure that trying again may mend, and goes back to the leader for that.
    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        self.suspect(error, now);
        (self.asked, self.follower) = (None, None);
        self.not_before = Some(now + self.backoff.next_delay());
    }

    /// Notes trouble without giving up the request under way.
    pub(super) fn suspect(&mut self, error: Error, since: Instant) {
        OngoingError::note(&mut self.trouble, error, since);
    }

    pub(crate) fn halt(&mut self, kind: ProblemKind, error: Error, now: Instant) {
        (self.asked, self.trouble) = (None, None);
        self.phase = Phase::Halted {
            kind,
            trouble: OngoingError { error, since: now },
            told: false,
        };
    }

    /// Why it has halted, the first time that this is asked.
    pub(crate) fn take_halt_error(&mut self) -> Option<Error> {
        let Phase::Halted { trouble, told, .. } = &mut self.phase else {
            return None;
        };
        (!std::mem::replace(told, true)).then(|| trouble.error.clone())
    }

    /// The next batch cannot be read. It gets a second fetch, as it may have been hurt on its way.
    pub(crate) fn handle_unreadable(&mut self, error: Error, now: Instant) {
        let offset = self.at.map(|at| at.offset);
        if std::mem::replace(&mut self.unreadable_at, offset) == offset {
            self.halt(ProblemKind::UnreadableBatch, error, now);
        } else {
            self.fail(error, now);
        }
    }

    /// Whether it was last left out of a fetch for having no room.
    pub(crate) fn take_was_full(&mut self) -> bool {
        self.full_since.take().is_some()
    }

    /// Whether `id` is another topic than the one that its position lies in.
    pub(super) fn is_replaced_by(&self, id: TopicId) -> bool {
        self.at.is_some() && id != self.topic_id && ![id, self.topic_id].contains(&TopicId::NONE)
    }

    pub(super) fn is_asking(&self) -> bool {
        self.asked.is_some()
    }

    /// Whether it is being left out of fetches for having no room.
    pub(crate) fn is_left_out(&self) -> bool {
        self.full_since.is_some()
    }

    /// Forgets everything but the position.
    pub(crate) fn restart(&mut self) {
        (self.asked, self.not_before, self.route, self.follower) = (None, None, None, None);
    }

    /// The broker that its fetches go to.
    pub(crate) fn source(&self) -> Option<&Broker> {
        let follower = self.follower.as_ref().map(|(broker, _)| broker);
        follower.or(self.route.as_ref().map(|route| &route.leader))
    }

    /// Whether a newer leader must first confirm that it has what was read so far.
    pub(super) fn needs_validation(&self) -> bool {
        let (Some(at), Some(route)) = (self.at, &self.route) else {
            return false;
        };
        at.epoch != LeaderEpoch::NONE && route.epoch > at.epoch && route.epoch != self.validated_for
    }

    /// Whether the log is known to hold nothing more for it.
    pub(crate) fn is_caught_up(&self) -> bool {
        self.at
            .zip(self.end)
            .is_some_and(|(at, end)| at.offset >= end.visible)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.at
            .zip(self.stop_at)
            .is_some_and(|(at, stop)| at.offset >= stop)
    }
}
