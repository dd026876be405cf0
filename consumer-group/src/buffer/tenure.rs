//! Partitions entering and leaving the inbox.

use tokio::time::Instant;

use super::{Inbox, Notice, Slot, SlotId, Tenure};
use crate::TopicPartition;
use crate::fetch::{Cursor, Phase};

impl Inbox {
    /// Begins to read a partition that has no slot.
    pub(crate) fn add(&mut self, partition: TopicPartition, cursor: Cursor) -> &mut Slot {
        let paused = self.is_paused(&partition);
        self.note_placement();
        self.slots
            .insert(|id| Slot::new(id, partition, cursor, paused))
    }

    /// Whether there are partitions, and no leader has still to say where one begins.
    pub(crate) fn is_placed(&self) -> bool {
        let is_locating = |slot: &Slot| matches!(slot.cursor.phase, Phase::Locating(_));
        self.end.is_some()
            || (self.slots.iter().next().is_some() && !self.slots.iter().any(is_locating))
    }

    /// Wakes whoever waits for [`is_placed`](Self::is_placed).
    pub(crate) fn note_placement(&mut self) {
        self.signals.changed = true;
    }

    pub(crate) fn remove(&mut self, id: SlotId) {
        if let Some(mut slot) = self.slots.remove(id) {
            slot.release_all(&mut self.budget);
            self.signals.changed = true;
            self.memory_freed();
            self.wake_receiver();
        }
    }

    /// Takes up a lost slot again, with the work that was finished in it since.
    pub(crate) fn revive(&mut self, id: SlotId) {
        if let Some(slot) = self.slots.get(id) {
            slot.tenure = Tenure::Owned;
            self.offer(id);
        }
    }

    /// Takes the coordinator's word that it has stored `offset`.
    pub(crate) fn confirm_commit(&mut self, id: SlotId, offset: i64) {
        if let Some(slot) = self.slots.get(id) {
            let was_held_up = slot.stored.awaits_start;
            slot.stored.confirm(offset);
            if was_held_up {
                self.offer(id);
            }
        }
    }

    /// Has every offset committed again, whether or not it has moved.
    pub(crate) fn renew_offsets(&mut self, now: Instant) {
        (self.slots.iter_mut()).for_each(|slot| slot.stored.renew(now));
    }

    /// Tells the receiver of partitions that have just been added or revived.
    pub(crate) fn announce_assigned(&mut self, partitions: Vec<TopicPartition>) {
        let slots = partitions
            .iter()
            .filter_map(|p| self.slots.named(p).map(|s| s.ticket()));
        let tickets = slots.collect();
        self.counters.assignments += 1;
        self.notify(Notice::Assigned(partitions, tickets));
    }

    /// Begins a handover: these partitions start nothing new.
    pub(crate) fn revoke(&mut self, ids: &[SlotId]) {
        let partitions = self.change_tenure(ids, Tenure::Revoking);
        self.announcements += 1;
        self.announcement = Some(self.announcements);
        self.notify(Notice::Revoked(partitions, self.announcements));
    }

    pub(crate) fn announcement_heard(&mut self, announcement: u64) {
        if self
            .announcement
            .take_if(|open| *open == announcement)
            .is_some()
        {
            self.wake_driver();
        }
    }

    /// Whether the handover has nothing more to wait for.
    pub(crate) fn is_drained(&self) -> bool {
        let is_busy = |slot: &Slot| {
            slot.tenure == Tenure::Revoking
                && (slot.ledger.out() > 0 || (slot.has_hole() && !self.receiver_gone))
        };
        let is_unheard = self.announcement.is_some() && self.takes_events && !self.receiver_gone;
        !is_unheard && !self.slots.iter().any(is_busy)
    }

    /// Ends the tenure of partitions. Their ledgers stay, for acknowledgements that come late.
    pub(crate) fn release(&mut self, ids: &[SlotId], announce: bool) {
        let partitions = self.change_tenure(ids, Tenure::Lost);
        self.announcement = None;
        if announce && !partitions.is_empty() {
            self.notify(Notice::Lost(partitions));
        }
    }

    fn change_tenure(&mut self, ids: &[SlotId], tenure: Tenure) -> Vec<TopicPartition> {
        let mut partitions = Vec::new();
        for &id in ids {
            let Some(slot) = self.slots.get(id) else {
                continue;
            };
            slot.tenure = tenure;
            match tenure {
                Tenure::Lost => slot.release_all(&mut self.budget),
                _ => slot.drop_undelivered(&mut self.budget),
            }
            partitions.push(slot.partition.clone());
            self.offer(id);
        }
        self.signals.changed = true;
        self.memory_freed();
        partitions
    }

    fn notify(&mut self, notice: Notice) {
        self.notices.push_back(notice);
        self.wake_receiver();
    }
}
