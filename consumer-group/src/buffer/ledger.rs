//! Which delivered offsets of one partition are finished.
//!
//! `first_unfinished` never passes an offset that was delivered and not acknowledged.

use std::collections::VecDeque;

use crate::position::OffsetAndEpoch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// In the caller's hands.
    Out,
    /// Given back, and to be delivered again.
    Returned,
    /// Finished, but behind one that is not.
    Done,
}

/// One delivered record or batch.
#[derive(Clone, Copy, Debug)]
struct Hold {
    /// Its first offset, by which it is settled.
    key: i64,
    /// Above `key` once a batch is partly acknowledged.
    unfinished: OffsetAndEpoch,
    /// How many records were delivered before it.
    ordinal: u64,
    attempt: u32,
    state: State,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// In order of offset. The first is never done.
    holds: VecDeque<Hold>,
    delivered: u64,
    out: usize,
    highest_done: Option<i64>,
}

impl Ledger {
    /// Records the first delivery of `count` records, above all earlier ones.
    #[inline]
    pub(super) fn hand_out(&mut self, from: OffsetAndEpoch, count: usize) {
        self.holds.push_back(Hold {
            key: from.offset,
            unfinished: from,
            ordinal: self.delivered,
            attempt: 1,
            state: State::Out,
        });
        self.delivered += count as u64;
        self.out += 1;
    }

    /// Records another delivery of a returned hold, and gives the number of this attempt.
    /// If only `count` of its records go out, `rest` is where the others begin.
    pub(super) fn hand_out_again(&mut self, key: i64, count: usize, rest: Option<i64>) -> u32 {
        let Some((index, hold)) = self.find(key, State::Returned) else {
            return 1;
        };
        let whole = *hold;
        hold.state = State::Out;
        hold.attempt = hold.attempt.saturating_add(1);
        self.out += 1;
        if let Some(key) = rest {
            let unfinished = OffsetAndEpoch {
                offset: key,
                ..whole.unfinished
            };
            let ordinal = whole.ordinal + count as u64;
            self.holds.insert(
                index + 1,
                Hold {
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
        let Some((_, hold)) = self.find(key, State::Out) else {
            return;
        };
        hold.state = State::Done;
        self.out -= 1;
        self.highest_done = self.highest_done.max(Some(key));
        while self
            .holds
            .pop_front_if(|hold| hold.state == State::Done)
            .is_some()
        {}
    }

    /// Finishes the offsets of a hold that lie below `next`.
    pub(super) fn acknowledge_part(&mut self, key: i64, next: i64) {
        let Some((_, hold)) = self.find(key, State::Out) else {
            return;
        };
        hold.unfinished.offset = hold.unfinished.offset.max(next);
        self.highest_done = self.highest_done.max(Some(key));
    }

    /// The first unfinished offset of a hold that is out.
    pub(super) fn unfinished_in(&mut self, key: i64) -> Option<i64> {
        self.find(key, State::Out)
            .map(|(_, hold)| hold.unfinished.offset)
    }

    /// Takes a hold back, to be known from now on by `from`, its first unfinished record.
    /// Gives the number of the attempt that failed.
    pub(super) fn give_back(&mut self, key: i64, from: i64) -> u32 {
        let Some((_, hold)) = self.find(key, State::Out) else {
            return 1;
        };
        // The first unfinished record is a new one, which has failed only this once.
        let attempt = if from > key { 1 } else { hold.attempt };
        (hold.state, hold.key, hold.unfinished.offset) = (State::Returned, from, from);
        hold.attempt = attempt;
        self.out -= 1;
        attempt
    }

    /// Takes a hold back, and forgets that it was delivered.
    pub(super) fn put_back(&mut self, key: i64) {
        if let Some((_, hold)) = self.find(key, State::Out) {
            (hold.state, hold.attempt) = (State::Returned, 0);
            self.out -= 1;
        }
    }

    #[inline]
    fn find(&mut self, key: i64, state: State) -> Option<(usize, &mut Hold)> {
        let index = match self.holds.front()?.key == key {
            true => 0,
            false => self
                .holds
                .binary_search_by_key(&key, |hold| hold.key)
                .ok()?,
        };
        self.holds
            .get_mut(index)
            .filter(|hold| hold.state == state)
            .map(|hold| (index, hold))
    }

    #[inline]
    pub(crate) fn first_unfinished(&self) -> Option<OffsetAndEpoch> {
        self.holds.front().map(|hold| hold.unfinished)
    }

    /// How often the first unfinished record has been delivered, and whether it is out now.
    pub(crate) fn first_attempt(&self) -> Option<(u32, bool)> {
        self.holds
            .front()
            .map(|hold| (hold.attempt, hold.state == State::Out))
    }

    /// How many records have been delivered from the first unfinished one on.
    #[inline]
    pub(super) fn run_ahead(&self) -> usize {
        self.holds
            .front()
            .map_or(0, |hold| (self.delivered - hold.ordinal) as usize)
    }

    /// How many deliveries are in the caller's hands.
    pub(crate) fn out(&self) -> usize {
        self.out
    }

    /// Whether finished work lies above `offset`, and would be repeated if it stayed unfinished.
    pub(super) fn is_hole(&self, offset: i64) -> bool {
        self.highest_done > Some(offset)
    }
}
