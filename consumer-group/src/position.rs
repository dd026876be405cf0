//! Places in a partition's log.

use std::time::SystemTime;

use steady_kafka_protocol::LeaderEpoch;

/// Where to read a partition from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that is still kept.
    Beginning,
    /// After the newest record, so that only later ones are read.
    End,
    /// This offset. If the log does not hold it, that is a gap: see [`OnGap`].
    Offset(i64),
    /// This many offsets before the end, or the beginning if the log is shorter.
    BeforeEnd(u64),
    /// The first record stamped at or after this time, or the end. Needs brokers from 0.10.1.
    Time(SystemTime),
}

impl From<i64> for Position {
    fn from(offset: i64) -> Self {
        Self::Offset(offset)
    }
}

/// Where a group begins a partition that has never had a committed offset.
///
/// A partition that is known to have been added after the group began is always read from its
/// beginning. Nothing is delivered from a partition until its start is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest record that is still kept.
    Earliest,
    /// At the end, if the group has no offsets at all. In any other group, at the time of its last
    /// committed record, or with an error if timestamps cannot tell where that is.
    Latest,
    /// Nowhere: a missing offset is an error. This catches a misspelt or expired group.
    Committed,
    /// At this position. An offset past the end of the log is a gap, and is not committed.
    At(Position),
}

impl Start {
    /// Whether the group's other offsets matter. The beginning is the same whatever they are.
    pub(crate) fn depends_on_group(self) -> bool {
        self.position() != Some(Position::Beginning)
    }

    pub(crate) fn is_latest(self) -> bool {
        self.position() == Some(Position::End)
    }

    pub(crate) fn position(self) -> Option<Position> {
        match self {
            Self::Earliest => Some(Position::Beginning),
            Self::Latest => Some(Position::End),
            Self::Committed => None,
            Self::At(position) => Some(position),
        }
    }
}

/// What to do when the records that were to be read next no longer exist: retention removed them,
/// an unclean election truncated the log, or the topic was recreated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnGap {
    /// Return an error that names the range, and hold the partition until a seek.
    #[default]
    Stop,
    /// Log the range, and go on with the earliest record that has not been read.
    SkipToEarliest,
}

/// Who stores a group member's offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OffsetStore {
    /// The member commits them to its group.
    Group,
    /// The member reads them from its group, and only transactions commit them.
    Transactional,
    /// The application keeps them, and says where each partition begins.
    External,
}

/// An offset, and the leader epoch of the log there, by which a truncation shows (KIP-320).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OffsetAndEpoch {
    pub(crate) offset: i64,
    pub(crate) epoch: LeaderEpoch,
}

impl OffsetAndEpoch {
    pub(crate) fn at(offset: i64) -> Self {
        Self {
            offset,
            epoch: LeaderEpoch::NONE,
        }
    }
}
