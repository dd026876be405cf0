//! What the coordinator has for one partition, and whether that may be out of date.
//!
//! A commit that was never answered may still land after its successors, and move the group back.
//! For as long as it may, an offset that differs from it is committed again before it is relied on.

use std::time::Duration;

use steady_kafka_client::ErrorKind;
use tokio::time::Instant;

use super::user_metadata::UserMetadata;
use crate::support::Sparse;

/// How long a request that was given up may still be on its way: as long as TCP tries by default.
const LONGEST_DELAY: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Default)]
pub(crate) struct CommitState {
    /// Whether Kafka stores this partition's offset at all.
    is_tracked: bool,
    /// The last offset that the coordinator is known to have had.
    offset: Option<i64>,
    /// Whether to commit even an offset that has not moved, so that it does not expire.
    needs_renewal: bool,
    /// Whether the coordinator may have another offset by now.
    is_outcome_unknown: bool,
    /// The offset in the commit that is in flight.
    sent: Option<i64>,
    unanswered: Option<Box<Unanswered>>,
    /// How many commits in a row were refused for lack of the right to the topic.
    denials: u32,
    /// Whether the last commit was refused because the coordinator knows no such topic.
    is_topic_unknown: bool,
    pub(crate) user: Sparse<UserMetadata>,
}

/// The commits that may still be on their way.
#[derive(Clone, Copy, Debug)]
struct Unanswered {
    /// Their offset, if they all have the same.
    offset: Option<i64>,
    until: Instant,
}

impl CommitState {
    pub(crate) fn offset(&self) -> Option<i64> {
        self.offset
    }

    pub(crate) fn denials(&self) -> u32 {
        self.denials
    }

    pub(super) fn is_tracked(&self) -> bool {
        self.is_tracked
    }

    pub(super) fn is_topic_unknown(&self) -> bool {
        self.is_topic_unknown
    }

    pub(super) fn needs_renewal(&self) -> bool {
        self.needs_renewal
    }

    /// Whether the group has no offset for the partition yet. Nothing is delivered before it has,
    /// because after a crash the next member would choose another start.
    #[inline]
    pub(super) fn awaits_start(&self) -> bool {
        self.is_tracked && self.offset.is_none()
    }

    /// Whether the coordinator may have, or be about to get, anything but `offset`.
    pub(super) fn may_differ_from(&self, offset: i64) -> bool {
        let differs = |other| other != Some(offset);
        self.is_outcome_unknown
            || self.user.has_changed()
            || differs(self.offset)
            || differs(self.sent.or(self.offset))
    }

    /// Whether an unanswered commit of another offset may still land.
    pub(super) fn may_be_overwritten(&self) -> bool {
        (self.unanswered.as_ref()).is_some_and(|known| known.offset != self.offset)
    }

    /// Takes the coordinator's word for a partition that has just been assigned.
    pub(crate) fn assign(&mut self, offset: Option<i64>) {
        *self = Self {
            is_tracked: true,
            offset,
            needs_renewal: true,
            unanswered: self.unanswered.take(),
            user: std::mem::take(&mut self.user),
            ..Self::default()
        };
    }

    /// Takes the coordinator's word that it has stored `offset`.
    pub(crate) fn confirm(&mut self, offset: i64) {
        self.assign(Some(offset));
        self.needs_renewal = false;
        self.user.update(|user| user.confirm(offset));
    }

    /// Has the offset committed again, whether or not it has moved.
    pub(crate) fn renew(&mut self, now: Instant) {
        self.needs_renewal = true;
        self.check_unanswered(now);
    }

    /// Has the offset committed again if an unanswered commit may have replaced it.
    pub(crate) fn check_unanswered(&mut self, now: Instant) {
        self.unanswered.take_if(|known| now >= known.until);
        self.is_outcome_unknown |= self.may_be_overwritten();
    }

    pub(crate) fn note_sent(&mut self, offset: i64) {
        self.sent = Some(offset);
    }

    /// Even a refused commit may have been stored, as when its replication timed out.
    pub(crate) fn note_refused(&mut self, why: Option<ErrorKind>) {
        let sent = self.sent.take();
        self.is_outcome_unknown |= sent.is_some() && sent != self.offset;
        if let Some(why) = why {
            self.denials += u32::from(why == ErrorKind::Denied);
            self.is_topic_unknown = why == ErrorKind::UnknownTopic;
        }
    }

    pub(crate) fn note_unanswered(&mut self, now: Instant) {
        self.unanswered.take_if(|known| now >= known.until);
        let is_alike =
            |sent: &i64| (self.unanswered.as_ref()).is_none_or(|known| known.offset == Some(*sent));
        self.unanswered = Some(Box::new(Unanswered {
            offset: self.sent.filter(is_alike),
            until: now + LONGEST_DELAY,
        }));
        self.note_refused(None);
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
        fn an_offset_is_unknown_exactly_when_the_coordinator_may_have_another(
            commits in prop::collection::vec((0..3i64, 0..3), 0..8),
        ) {
            let (mut committed, now) = (CommitState::default(), Instant::now());
            committed.assign(Some(0));
            let (mut possible, mut on_their_way) = (vec![0], Vec::new());
            for (offset, fate) in commits {
                committed.note_sent(offset);
                match fate {
                    0 => {
                        committed.confirm(offset);
                        possible.clear();
                    }
                    1 => committed.note_refused(None),
                    _ => {
                        committed.note_unanswered(now);
                        on_their_way.push(offset);
                    }
                }
                possible.push(offset);
            }
            committed.check_unanswered(now);
            let may_differ = possible.iter().chain(&on_their_way).any(|&o| Some(o) != committed.offset);
            prop_assert_eq!(committed.is_outcome_unknown, may_differ);
        }
    }
}
