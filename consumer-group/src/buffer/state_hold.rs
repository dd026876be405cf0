//! What follows for a partition when the receiver keeps state for it in memory.
//!
//! An acknowledged record's effect then lives only in that state until the state is flushed. So
//! nothing is delivered before the state is open, nothing is committed beyond the last flush, and
//! a partition that is lost goes back to that flush.

use crate::position::OffsetAndEpoch;
use crate::support::Empty;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Status {
    #[default]
    Closed,
    Open,
    /// It takes no record before a flush has succeeded: the last one failed, or its start is new.
    Held,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct StateHold {
    status: Status,
    /// Where the last flush was, for as long as the state holds anything from after it.
    flushed: Option<OffsetAndEpoch>,
    /// Whether the state may hold something that the flush under way does not.
    is_dirty: bool,
    is_flushing: bool,
    losses: u32,
}

impl Empty for StateHold {
    const EMPTY: &'static Self = &Self {
        status: Status::Closed,
        flushed: None,
        is_dirty: false,
        is_flushing: false,
        losses: 0,
    };

    fn is_empty(&self) -> bool {
        self == Self::EMPTY
    }
}

impl StateHold {
    /// How often the partition has been lost. A state is good only while this stays the same.
    pub(crate) fn losses(&self) -> u32 {
        self.losses
    }

    /// Whether there is a state that has yet to be flushed for the last time.
    pub(crate) fn is_open(&self) -> bool {
        self.status != Status::Closed
    }

    #[inline]
    pub(super) fn takes_records(&self) -> bool {
        self.status == Status::Open
    }

    pub(super) fn is_flushing(&self) -> bool {
        self.is_flushing
    }

    /// How far a partition that is `finished` this far may be committed.
    pub(super) fn limit(&self, finished: OffsetAndEpoch) -> OffsetAndEpoch {
        (self.flushed.filter(|it| it.offset < finished.offset)).unwrap_or(finished)
    }

    pub(crate) fn open(&mut self) {
        self.status = Status::Open;
    }

    /// What was not flushed by now is never committed.
    pub(crate) fn close(&mut self) {
        self.status = Status::Closed;
    }

    /// A record is about to be handled. Returns whether that is the first since a flush began.
    pub(crate) fn note_record(&mut self, finished: Option<OffsetAndEpoch>) -> bool {
        // After a seek, the records since the last flush may begin below it.
        self.flushed = finished.map(|it| self.limit(it)).or(self.flushed);
        !std::mem::replace(&mut self.is_dirty, true)
    }

    /// Records that are `in_hand` may reach the state too late for this flush.
    pub(crate) fn begin_flush(&mut self, in_hand: usize) {
        (self.is_flushing, self.is_dirty) = (true, in_hand > 0);
    }

    /// The flush that began when the partition was finished up `to` there has succeeded. Returns
    /// whether another is needed.
    pub(crate) fn end_flush(&mut self, to: Option<OffsetAndEpoch>) -> bool {
        (self.status, self.is_flushing) = (Status::Open, false);
        self.flushed = to.or(self.flushed).filter(|_| self.is_dirty);
        self.is_dirty
    }

    pub(crate) fn await_flush(&mut self) {
        (self.status, self.is_dirty, self.is_flushing) = (Status::Held, true, false);
    }

    /// Forgets the state. If there was one, returns where to go on should the partition come back.
    pub(super) fn lose(&mut self, finished: Option<OffsetAndEpoch>) -> Option<OffsetAndEpoch> {
        let had_state = self.is_open() || self.flushed.is_some();
        let resume_at = finished.map(|it| self.limit(it)).or(self.flushed);
        *self = Self {
            losses: self.losses.wrapping_add(1),
            ..Self::default()
        };
        resume_at.filter(|_| had_state)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The steps are: deliver, finish, begin a flush, end it, and fail it.
        #[test]
        fn the_limit_never_passes_a_flush_and_reaches_the_end_once_no_flush_is_due(
            steps in prop::collection::vec(0..5, 0..60),
        ) {
            let (mut hold, at) = (StateHold::default(), OffsetAndEpoch::at);
            let (mut delivered, mut finished, mut durable) = (0, 0, 0);
            let (mut flushing, mut is_due) = (None, false);
            hold.open();
            for step in steps {
                match (step, flushing) {
                    (0, _) => {
                        is_due |= hold.note_record(Some(at(finished)));
                        delivered += 1;
                    }
                    (1, _) => finished = delivered.min(finished + 1),
                    (2, None) if is_due => {
                        hold.begin_flush((delivered - finished) as usize);
                        (flushing, is_due) = (Some(finished), false);
                    }
                    (3, Some(to)) => {
                        is_due |= hold.end_flush(Some(at(to)));
                        (flushing, durable) = (None, to);
                    }
                    (4, Some(_)) => {
                        hold.await_flush();
                        (flushing, is_due) = (None, true);
                    }
                    _ => {}
                }
                prop_assert_eq!(hold.limit(at(finished)).offset, durable);
                prop_assert!(is_due || flushing.is_some() || durable == delivered);
            }
            prop_assert_eq!(hold.lose(Some(at(finished))), Some(at(durable)));
        }
    }
}
