//! What the inbox does differently for a pipe, which commits in transactions of its own.
//!
//! The driver commits nothing for it. An acknowledgement means only that a record was taken into
//! the open transaction, and stands until the pipe reports a commit or rewinds. A handover waits
//! for one or the other, as it waits for any finished work that is not committed.

use std::collections::BTreeMap;

use steady_kafka_client::GroupOffsets;
use steady_kafka_client::internal::{FromMember, SharedName};

use super::{Inbox, Slot, SlotId, Tenure, Ticket};
use crate::TopicPartition;
use crate::position::OffsetAndEpoch;
use crate::support::OngoingError;

/// What the driver and a pipe tell each other.
#[derive(Debug, Default)]
pub(crate) struct Piped {
    /// Whether the member has all the partitions that it is going to get.
    is_settled: bool,
    /// Why no transaction has committed lately.
    pub(crate) trouble: Option<OngoingError>,
    /// From which offset to which its last commit of each partition moved the group.
    pub(crate) last_steps: BTreeMap<TopicPartition, (Option<i64>, i64)>,
    /// The pipe is gone, so there is no commit to wait for.
    pub(crate) is_gone: bool,
}

/// Where each partition stood before the open transaction took from it.
pub(crate) type Taken = BTreeMap<Ticket, Option<OffsetAndEpoch>>;

/// The offsets that a transaction commits.
pub(crate) type Marks = Vec<(SlotId, i64)>;

/// Whether the open transaction may commit.
pub(crate) enum Claim {
    Granted(GroupOffsets, Marks),
    /// A partition that it took from is no longer this member's, or has been moved.
    Forfeit,
}

impl Inbox {
    /// Called at the end of each step, after [`note_member`](Self::note_member).
    pub(crate) fn tell_pipe(&mut self, is_settled: bool) {
        self.pipe.is_settled = is_settled && self.member.is_some();
        self.signals.changed = true;
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        self.announcement.is_some()
            || self.shutdown_by.is_some()
            || self.slots.iter().any(|s| s.tenure == Tenure::Revoking)
    }

    /// Changes when a handover begins.
    pub(crate) fn handovers(&self) -> u64 {
        self.announcements
    }

    /// Whether an offset must be renewed, or has moved without a record: to its start, by a seek,
    /// or past markers.
    pub(crate) fn has_idle_progress(&self) -> bool {
        self.member.is_some() && self.slots.iter().any(Slot::is_due_for_commit)
    }

    /// Whether a partition's start has yet to be committed, so that it delivers nothing.
    pub(crate) fn has_fresh_start(&self) -> bool {
        self.member.is_some() && self.slots.iter().any(Slot::has_fresh_start)
    }

    /// Where the record that has just been delivered under `ticket` begins.
    pub(crate) fn first_unfinished(&mut self, ticket: Ticket) -> Option<OffsetAndEpoch> {
        self.slots.delivering(ticket)?.finished()
    }

    /// `None` while partitions that were lost may yet come back with their offsets unmoved.
    pub(crate) fn claim(&mut self, taken: &Taken) -> Option<Claim> {
        let mut is_away = false;
        for &ticket in taken.keys() {
            match self.slots.delivering(ticket) {
                Some(slot) => is_away |= slot.tenure == Tenure::Lost,
                None => return Some(Claim::Forfeit),
            }
        }
        let Some(mut offsets) = self.offsets_as_member().filter(|_| !is_away) else {
            let is_hopeless = self.pipe.is_settled || self.end.is_some() || taken.is_empty();
            return (is_hopeless || self.is_handing_over()).then_some(Claim::Forfeit);
        };
        let mut marks = Marks::new();
        for slot in self.slots.iter().filter(|slot| slot.is_due_for_commit()) {
            let (mark, topic) = (slot.finished()?, slot.partition.name().clone());
            let (index, text) = (slot.partition.partition(), slot.commit_metadata());
            offsets = offsets.offset_with(topic, index, mark.offset, Some(mark.epoch.0), text);
            marks.push((slot.id, mark.offset));
        }
        Some(Claim::Granted(offsets, marks))
    }

    pub(crate) fn note_committed(&mut self, marks: Marks) {
        for (id, offset) in marks {
            if let Some(slot) = self.slots.get(id) {
                let step = (slot.stored.offset, offset);
                self.pipe.last_steps.insert(slot.partition.clone(), step);
            }
            self.confirm_commit(id, offset);
        }
        if self.pipe.trouble.take().is_some() {
            self.set_stall(None);
        }
        self.counters.commits += 1;
        self.wake_driver();
    }

    /// Has everything in `taken` delivered again, unless its partition has been moved since.
    pub(crate) fn rewind(&mut self, taken: Taken) {
        for (ticket, mark) in taken {
            if let (Some(slot), Some(mark)) = (self.slots.delivering(ticket), mark) {
                slot.forget(&mut self.budget);
                slot.cursor.rewind(mark);
            }
        }
        self.memory_freed();
        self.wake_driver();
    }
}
