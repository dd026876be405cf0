//! Which delivered offsets of one partition are finished.
//!
//! `first_unfinished` never passes an offset that was delivered and not acknowledged.

use std::collections::VecDeque;

use crate::position::OffsetAndEpoch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DeliveryState {
    /// In the application's hands.
    Outstanding,
    /// Given back, and to be delivered again.
    Returned,
    /// Finished, but behind one that is not.
    Done,
}

/// One delivered record or batch.
#[derive(Clone, Copy, Debug)]
struct Entry {
    /// Its first offset, by which it is settled.
    key: i64,
    /// Above `key` once a batch is partly acknowledged.
    unfinished: OffsetAndEpoch,
    /// How many records were delivered before it.
    ordinal: u64,
    attempt: u32,
    state: DeliveryState,
}

#[derive(Debug, Default)]
pub(crate) struct AckTracker {
    /// In order of offset. The first is never done.
    entries: VecDeque<Entry>,
    delivered: u64,
    outstanding: usize,
    highest_done: Option<i64>,
    /// Set once a record has been put back: the receiver then fills the holes that it can itself.
    leaves_holes: bool,
}

impl AckTracker {
    pub(super) const NONE: Self = Self {
        entries: VecDeque::new(),
        delivered: 0,
        outstanding: 0,
        highest_done: None,
        leaves_holes: false,
    };

    /// Records the first delivery of `count` records, above all earlier ones.
    #[inline]
    pub(super) fn deliver(&mut self, from: OffsetAndEpoch, count: usize) {
        self.entries.push_back(Entry {
            key: from.offset,
            unfinished: from,
            ordinal: self.delivered,
            attempt: 1,
            state: DeliveryState::Outstanding,
        });
        self.delivered += count as u64;
        self.outstanding += 1;
    }

    /// Records another delivery of a returned entry, and gives the number of this attempt.
    /// If only `count` of its records go out, `rest` is where the others begin.
    pub(super) fn deliver_again(&mut self, key: i64, count: usize, rest: Option<i64>) -> u32 {
        let Some((index, entry)) = self.find(key, DeliveryState::Returned) else {
            return 1;
        };
        let whole = *entry;
        entry.state = DeliveryState::Outstanding;
        entry.attempt = entry.attempt.saturating_add(1);
        self.outstanding += 1;
        if let Some(key) = rest {
            let unfinished = OffsetAndEpoch {
                offset: key,
                ..whole.unfinished
            };
            let ordinal = whole.ordinal + count as u64;
            self.entries.insert(
                index + 1,
                Entry {
                    key,
                    unfinished,
                    ordinal,
                    ..whole
                },
            );
        }
        whole.attempt.saturating_add(1)
    }

    #[inline]
    pub(super) fn acknowledge(&mut self, key: i64) {
        let Some((_, entry)) = self.find(key, DeliveryState::Outstanding) else {
            return;
        };
        entry.state = DeliveryState::Done;
        self.outstanding -= 1;
        self.highest_done = self.highest_done.max(Some(key));
        while self
            .entries
            .pop_front_if(|entry| entry.state == DeliveryState::Done)
            .is_some()
        {}
    }

    /// Finishes the offsets of an entry that lie below `next`.
    pub(super) fn acknowledge_part(&mut self, key: i64, next: i64) {
        let Some((_, entry)) = self.find(key, DeliveryState::Outstanding) else {
            return;
        };
        entry.unfinished.offset = entry.unfinished.offset.max(next);
        self.highest_done = self.highest_done.max(Some(key));
    }

    /// The first unfinished offset of an entry that is outstanding.
    pub(super) fn unfinished_in(&mut self, key: i64) -> Option<i64> {
        self.find(key, DeliveryState::Outstanding)
            .map(|(_, entry)| entry.unfinished.offset)
    }

    /// Takes an entry back, to be known from now on by `from`, its first unfinished record.
    /// Gives the number of the attempt that failed.
    pub(super) fn give_back(&mut self, key: i64, from: i64) -> u32 {
        let Some((_, entry)) = self.find(key, DeliveryState::Outstanding) else {
            return 1;
        };
        // The first unfinished record is a new one, which has failed only this once.
        let attempt = if from > key { 1 } else { entry.attempt };
        (entry.state, entry.key, entry.unfinished.offset) = (DeliveryState::Returned, from, from);
        entry.attempt = attempt;
        self.outstanding -= 1;
        attempt
    }

    /// Takes an entry back, and forgets that it was delivered.
    pub(super) fn put_back(&mut self, key: i64) {
        self.leaves_holes = true;
        if let Some((_, entry)) = self.find(key, DeliveryState::Outstanding) {
            (entry.state, entry.attempt) = (DeliveryState::Returned, 0);
            self.outstanding -= 1;
        }
    }

    /// Forgets the last delivery, if it is the single record at `key`.
    pub(super) fn undeliver(&mut self, key: i64) -> Option<OffsetAndEpoch> {
        let entry = self.entries.pop_back_if(|entry| {
            (entry.key, entry.state) == (key, DeliveryState::Outstanding)
                && entry.ordinal + 1 == self.delivered
        })?;
        (self.delivered, self.outstanding) = (entry.ordinal, self.outstanding - 1);
        Some(entry.unfinished)
    }

    #[inline]
    fn find(&mut self, key: i64, state: DeliveryState) -> Option<(usize, &mut Entry)> {
        let index = match self.entries.front()?.key == key {
            true => 0,
            false => self
                .entries
                .binary_search_by_key(&key, |entry| entry.key)
                .ok()?,
        };
        self.entries
            .get_mut(index)
            .filter(|entry| entry.state == state)
            .map(|entry| (index, entry))
    }

    #[inline]
    pub(crate) fn first_unfinished(&self) -> Option<OffsetAndEpoch> {
        self.entries.front().map(|entry| entry.unfinished)
    }

    /// How often the first unfinished record has been delivered, and whether it is outstanding.
    pub(crate) fn first_attempt(&self) -> Option<(u32, bool)> {
        self.entries
            .front()
            .map(|entry| (entry.attempt, entry.state == DeliveryState::Outstanding))
    }

    /// How many records have been delivered from the first unfinished one on.
    #[inline]
    pub(super) fn run_ahead(&self) -> usize {
        self.entries
            .front()
            .map_or(0, |entry| (self.delivered - entry.ordinal) as usize)
    }

    /// How many deliveries are in the application's hands.
    #[inline]
    pub(crate) fn outstanding(&self) -> usize {
        self.outstanding
    }

    /// Whether finished work lies above `offset`, and would be repeated if it stayed unfinished.
    pub(super) fn is_hole(&self, offset: i64) -> bool {
        self.highest_done > Some(offset) && !self.leaves_holes
    }
}
