//! Where one partition's next fetch begins, and what is known of its log.
//!
//! The position moves forward by batch headers alone, and jumps only when it is told to: no error
//! resets it. Each jump begins a new generation, which makes the requests in flight void.

use steady_kafka_client::internal::OngoingError;
use steady_kafka_client::{Error, ProblemKind};
use steady_kafka_protocol::{LeaderEpoch, TopicId};
use tokio::time::Instant;

use crate::position::{OffsetAndEpoch, Position};
use crate::support::{Empty, Sparse};

#[derive(Clone, Debug, Default)]
pub(crate) enum Phase {
    /// Waiting to be told where to begin.
    #[default]
    Unplaced,
    /// The leader must say which offset this is, or that its log reaches this offset.
    Locating(Position),
    Reading,
    /// The leader has no such offset, and must say which offsets it has.
    OutOfRange,
    /// Stuck until a seek.
    Halted {
        kind: ProblemKind,
        cause: Box<OngoingError>,
        is_reported: bool,
    },
}

/// A leader's first word that its log ends below the position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ShortLog {
    pub(crate) end: i64,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) since: Instant,
}

/// The end of the log, as a broker last reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogEnd {
    /// As far as this consumer can read: the last stable offset, if it reads committed records.
    pub(crate) visible: i64,
    pub(crate) high_watermark: i64,
}

/// Which topic of its name a position lies in.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TopicIdentity {
    pub(crate) id: TopicId,
    /// Set when the topic was recreated, so that its old offsets are not committed to the new one.
    pub(crate) is_obsolete: bool,
    /// Whether the latest metadata says that the topic does not exist.
    pub(crate) is_missing: bool,
}

/// The offsets at which reading ends or has met something unusual. Most partitions have none.
#[derive(Debug, Default, PartialEq)]
struct Landmarks {
    /// Where reading stops, for a reader that stops at the end.
    stop_at: Option<i64>,
    /// The stop offset that the application gave. Reading never passes it, even within a batch.
    limit: Option<i64>,
    /// The offset of a batch that could not be read once.
    unreadable_at: Option<i64>,
    /// The offset just past the last batch in or before which records were missing, or else 0.
    compacted_below: i64,
    /// Set while the leader is being asked again whether its log really ends below the position.
    short_log: Option<ShortLog>,
}

impl Empty for Landmarks {
    const EMPTY: &'static Self = &Self {
        stop_at: None,
        limit: None,
        unreadable_at: None,
        compacted_below: 0,
        short_log: None,
    };

    fn is_empty(&self) -> bool {
        self == Self::EMPTY
    }
}

#[derive(Debug, Default)]
pub(crate) struct FetchPosition {
    pub(crate) topic: TopicIdentity,
    phase: Phase,
    at: Option<OffsetAndEpoch>,
    generation: u32,
    end: Option<LogEnd>,
    /// Whether a fetch has reported the end since the last seek.
    is_end_current: bool,
    landmarks: Sparse<Landmarks>,
    /// Whether `at` is the end of a batch that was fetched.
    follows_a_batch: bool,
    /// Set from finding the beginning of the log until the first batch. No gap can lose anything.
    follows_the_beginning: bool,
    /// The last leader epoch whose leader has said that its log leads up to the position.
    validated_for: LeaderEpoch,
}

impl FetchPosition {
    pub(crate) fn phase(&self) -> &Phase {
        &self.phase
    }

    #[inline]
    pub(crate) fn at(&self) -> Option<OffsetAndEpoch> {
        self.at
    }

    /// The position, or else the offset of a seek that the leader has yet to confirm.
    pub(crate) fn wanted(&self) -> Option<OffsetAndEpoch> {
        match self.phase {
            Phase::Locating(Position::Offset(offset)) => Some(OffsetAndEpoch::at(offset)),
            _ => self.at,
        }
    }

    #[inline]
    pub(crate) fn generation(&self) -> u32 {
        self.generation
    }

    pub(crate) fn end(&self) -> Option<LogEnd> {
        self.end
    }

    pub(crate) fn is_end_current(&self) -> bool {
        self.is_end_current
    }

    pub(crate) fn follows_a_batch(&self) -> bool {
        self.follows_a_batch
    }

    pub(crate) fn follows_the_beginning(&self) -> bool {
        self.follows_the_beginning
    }

    /// Whether no question to the leader of `epoch` is left that could show a truncation (KIP-320).
    pub(crate) fn is_valid_in(&self, epoch: LeaderEpoch) -> bool {
        let read = self.at.map_or(LeaderEpoch::NONE, |at| at.epoch);
        read == LeaderEpoch::NONE || read >= epoch || self.validated_for >= epoch
    }

    pub(crate) fn handle_validation(&mut self, epoch: LeaderEpoch) {
        self.validated_for = epoch;
    }

    /// The stop offset that the application gave.
    #[inline]
    pub(crate) fn limit(&self) -> Option<i64> {
        self.landmarks.limit
    }

    pub(super) fn set_limit(&mut self, limit: Option<i64>) {
        self.landmarks.update(|it| it.limit = limit);
    }

    pub(crate) fn compacted_below(&self) -> i64 {
        self.landmarks.compacted_below
    }

    /// Reading has passed offsets below `offset` that hold no record, as compaction leaves them.
    pub(super) fn note_compaction(&mut self, offset: i64) {
        self.landmarks.compacted_below = self.landmarks.compacted_below.max(offset);
    }

    /// Whether the log is known to hold nothing more for it.
    #[inline]
    pub(crate) fn is_caught_up(&self) -> bool {
        (self.at.zip(self.end)).is_some_and(|(at, end)| at.offset >= end.visible)
    }

    /// Whether an open transaction hides the records that follow.
    pub(crate) fn awaits_a_transaction(&self) -> bool {
        self.is_caught_up() && self.end.is_some_and(|end| end.visible < end.high_watermark)
    }

    #[inline]
    pub(crate) fn has_stopped(&self) -> bool {
        let has_reached = |stop| (self.at.zip(stop)).is_some_and(|(at, stop)| at.offset >= stop);
        has_reached(self.landmarks.stop_at) || has_reached(self.limit())
    }

    pub(crate) fn topic_checksum(&self) -> Option<u32> {
        (self.topic.id != TopicId::NONE).then(|| crc32fast::hash(&self.topic.id.0))
    }

    /// Takes in the id that the metadata gives the topic. Another id than before means a new topic.
    pub(crate) fn handle_topic_id(&mut self, id: TopicId) {
        let known = self.topic.id;
        if self.at.is_some() && known != TopicId::NONE {
            self.topic.is_obsolete |= id != known && id != TopicId::NONE;
        } else if id != TopicId::NONE && !self.topic.is_obsolete {
            self.topic.id = id;
        }
    }

    /// Makes the requests in flight void.
    pub(crate) fn cancel_requests(&mut self) {
        self.generation = self.generation.wrapping_add(1);
    }

    /// Starts again at `position`. If the position `will_be_committed`, an offset becomes the
    /// position only once the log is known to reach it. Otherwise the group would skip whatever is
    /// written below that offset later.
    pub(super) fn seek(&mut self, position: Position, will_be_committed: bool) {
        if std::mem::take(&mut self.topic.is_obsolete) {
            (self.topic.id, self.end) = (TopicId::NONE, None);
        }
        // In any other phase, the log may have become shorter since its end was reported.
        let known_end = self.end.filter(|_| matches!(self.phase, Phase::Reading));
        let limit = self.limit();
        *self = Self {
            topic: self.topic,
            phase: Phase::Locating(position),
            generation: self.generation.wrapping_add(1),
            end: self.end,
            ..Self::default()
        };
        self.set_limit(limit);
        if let Position::Offset(offset) = position
            && (!will_be_committed || offset <= known_end.map_or(0, |end| end.high_watermark))
        {
            self.place(OffsetAndEpoch::at(offset));
        }
    }

    /// Goes on reading from `at`.
    pub(crate) fn place(&mut self, at: OffsetAndEpoch) {
        self.follows_the_beginning |= matches!(self.phase, Phase::Locating(Position::Beginning));
        self.follows_a_batch &= self.at == Some(at);
        (self.phase, self.at) = (Phase::Reading, Some(at));
        self.set_short_log(None);
        self.cancel_requests();
    }

    /// Goes back to fetch again what was dropped. Whatever halted it will be met again.
    pub(super) fn rewind(&mut self, to: OffsetAndEpoch, follows_a_batch: bool) {
        if !self.topic.is_obsolete {
            self.phase = Phase::Reading;
        }
        (self.at, self.follows_a_batch) = (Some(to), follows_a_batch);
        self.cancel_requests();
    }

    /// Moves past a batch, or as far into it as the limit.
    pub(super) fn advance(&mut self, mut to: OffsetAndEpoch) {
        to.offset = to.offset.min(self.limit().unwrap_or(i64::MAX));
        self.at = Some(to);
        (self.follows_a_batch, self.follows_the_beginning) = (true, false);
    }

    pub(crate) fn handle_out_of_range(&mut self) {
        self.phase = Phase::OutOfRange;
        self.set_short_log(None);
    }

    pub(crate) fn short_log(&self) -> Option<ShortLog> {
        self.landmarks.short_log
    }

    pub(crate) fn set_short_log(&mut self, short: Option<ShortLog>) {
        self.landmarks.update(|it| it.short_log = short);
    }

    /// A fetch has reported the end of the log, if `end` is set. A position at the end gets no
    /// leader epoch from a record, so it takes that of the `leader`, by which a truncation shows.
    pub(crate) fn handle_fetched_end(&mut self, end: Option<LogEnd>, leader: LeaderEpoch) {
        (self.end, self.is_end_current) = (end.or(self.end), true);
        if let (Some(at), Some(end)) = (&mut self.at, end)
            && *at == OffsetAndEpoch::at(end.high_watermark)
        {
            at.epoch = leader;
        }
    }

    /// ListOffsets has reported the high watermark. The next fetch tells what of it is visible.
    pub(crate) fn handle_listed_end(&mut self, high_watermark: i64) {
        self.end = Some(LogEnd {
            visible: high_watermark,
            high_watermark,
        });
    }

    /// Stops reading at `offset`, unless it has a stop already.
    pub(crate) fn stop_at(&mut self, offset: i64) {
        self.landmarks.stop_at.get_or_insert(offset);
    }

    pub(crate) fn halt(&mut self, kind: ProblemKind, error: Error, now: Instant) {
        self.phase = Phase::Halted {
            kind,
            cause: Box::new(OngoingError { error, since: now }),
            is_reported: false,
        };
        self.cancel_requests();
    }

    /// Why it has halted, the first time that this is asked.
    pub(super) fn report_halt(&mut self) -> Option<Error> {
        let Phase::Halted {
            cause, is_reported, ..
        } = &mut self.phase
        else {
            return None;
        };
        (!std::mem::replace(is_reported, true)).then(|| cause.error.clone())
    }

    /// The next batch cannot be read. It gets a second fetch, as it may have been hurt on its way.
    pub(crate) fn handle_unreadable(&mut self, error: Error, now: Instant) {
        let offset = self.at.map(|at| at.offset);
        match std::mem::replace(&mut self.landmarks.unreadable_at, offset) == offset {
            true => self.halt(ProblemKind::UnreadableBatch, error, now),
            false => self.cancel_requests(),
        }
    }
}
