//! What the coordinator has for one partition, and whether the member owes it a commit.
//!
//! A commit that was never answered may still land after its successors, and move the group back.
//! For as long as it may, an offset that differs from it is in doubt whenever it must be relied on.

use std::time::Duration;

use steady_kafka_protocol::TopicId;
use tokio::time::Instant;

use super::CommitMetadata;
use crate::buffer::{Slot, Tenure};
use crate::position::OffsetAndEpoch;

/// How long a request that was given up may still be on its way, as long as TCP tries by default.
const STRAGGLING: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Default)]
pub(crate) struct Stored {
    /// The last offset that the coordinator is known to have had.
    pub(crate) offset: Option<i64>,
    /// What to store beside the next one.
    pub(crate) metadata: CommitMetadata,
    /// Set until the partition has an offset. Nothing is delivered before, because after a crash
    /// the next member would choose another start.
    pub(crate) awaits_start: bool,
    /// Whether records were fetched meanwhile and dropped for lack of room. Fetching them again
    /// before the commit would only evict those of the next waiting partition, without end.
    pub(crate) was_evicted: bool,
    /// Whether to commit even an offset that has not moved, so that it does not expire.
    needs_renewal: bool,
    /// Whether the coordinator may have another offset by now.
    is_in_doubt: bool,
    /// The offset in the commit under way.
    sent: Option<i64>,
    unanswered: Option<Unanswered>,
    /// How many commits in a row were refused for lack of the right to the topic.
    pub(crate) denials: u32,
    /// Whether the last commit was refused because the coordinator knows no such topic.
    pub(super) is_topic_unknown: bool,
}

/// The commits that may still be on their way.
#[derive(Clone, Copy, Debug)]
struct Unanswered {
    /// Their offset, if they all have the same.
    offset: Option<i64>,
    until: Instant,
}

impl Stored {
    /// Takes the coordinator's word for a partition that has just been assigned.
    pub(crate) fn assign(&mut self, offset: Option<i64>) {
        *self = Self {
            offset,
            awaits_start: offset.is_none(),
            needs_renewal: true,
            unanswered: self.unanswered,
            ..Self::default()
        };
    }

    /// Has the offset committed again, whether or not it has moved.
    pub(crate) fn renew(&mut self, now: Instant) {
        self.needs_renewal = true;
        self.check_unanswered(now);
    }

    /// Puts the offset in doubt if an unanswered commit may have replaced it.
    pub(crate) fn check_unanswered(&mut self, now: Instant) {
        self.unanswered.take_if(|known| now >= known.until);
        self.is_in_doubt |= (self.unanswered).is_some_and(|known| known.offset != self.offset);
    }

    pub(super) fn note_sent(&mut self, offset: i64) {
        self.sent = Some(offset);
    }

    pub(crate) fn confirm(&mut self, offset: i64) {
        *self = Self {
            offset: Some(offset),
            metadata: self.metadata,
            unanswered: self.unanswered,
            ..Self::default()
        };
    }

    /// Even a refused commit may have been stored, as when its replication timed out.
    pub(super) fn note_refused(&mut self) {
        let sent = self.sent.take();
        self.is_in_doubt |= sent.is_some() && sent != self.offset;
    }

    pub(super) fn note_unanswered(&mut self, now: Instant) {
        self.unanswered.take_if(|known| now >= known.until);
        let is_alike =
            |sent: &i64| (self.unanswered).is_none_or(|known| known.offset == Some(*sent));
        self.unanswered = Some(Unanswered {
            offset: self.sent.filter(is_alike),
            until: now + STRAGGLING,
        });
        self.note_refused();
    }
}

impl Slot {
    /// The offset to commit, if any may be. A deleted topic has none, once both the metadata and
    /// the coordinator say so.
    pub(crate) fn committable(&self) -> Option<OffsetAndEpoch> {
        let is_deleted = self.cursor.is_topic_missing && self.stored.is_topic_unknown;
        self.finished()
            .filter(|mark| mark.offset >= 0 && !self.cursor.is_obsolete && !is_deleted)
    }

    /// The text to store beside its offset.
    pub(crate) fn commit_metadata(&self) -> String {
        let topic = self.topic_checksum();
        CommitMetadata {
            topic,
            ..self.stored.metadata
        }
        .to_string()
    }

    pub(crate) fn topic_checksum(&self) -> Option<u32> {
        let id = self.cursor.topic_id;
        (id != TopicId::NONE).then(|| crc32fast::hash(&id.0))
    }

    /// Whether the partition has moved since its last commit.
    pub(crate) fn has_uncommitted(&self) -> bool {
        self.committable()
            .is_some_and(|mark| Some(mark.offset) != self.stored.offset)
    }

    /// Whether the group may have, or be about to get, another offset than the partition's.
    pub(crate) fn owes_commit(&self) -> bool {
        let Stored { offset, sent, .. } = self.stored;
        self.committable().is_some_and(|mark| {
            let differs = |other| other != Some(mark.offset);
            self.stored.is_in_doubt || differs(offset) || differs(sent.or(offset))
        })
    }

    /// Whether the next commit should hold this partition.
    pub(crate) fn is_due_for_commit(&self) -> bool {
        let renews = self.stored.needs_renewal && !self.cursor.is_topic_missing;
        self.tenure != Tenure::Lost
            && (self.owes_commit() || (renews && self.committable().is_some()))
    }

    /// Whether the partition's start is known, and waits to be committed.
    pub(crate) fn has_fresh_start(&self) -> bool {
        self.stored.awaits_start && self.is_due_for_commit()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each commit is an offset and its fate: confirmed, refused or unanswered.
        #[test]
        fn an_offset_is_in_doubt_exactly_when_the_coordinator_may_have_another(
            commits in prop::collection::vec((0..3i64, 0..3), 0..8),
        ) {
            let (mut stored, now) = (Stored::default(), Instant::now());
            stored.assign(Some(0));
            let (mut possible, mut on_their_way) = (vec![0], Vec::new());
            for (offset, fate) in commits {
                stored.note_sent(offset);
                match fate {
                    0 => {
                        stored.confirm(offset);
                        possible.clear();
                    }
                    1 => stored.note_refused(),
                    _ => {
                        stored.note_unanswered(now);
                        on_their_way.push(offset);
                    }
                }
                possible.push(offset);
            }
            stored.check_unanswered(now);
            let may_differ = possible.iter().chain(&on_their_way).any(|&o| Some(o) != stored.offset);
            prop_assert_eq!(stored.is_in_doubt, may_differ);
        }
    }
}
