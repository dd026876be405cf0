//! Which records wait while a topic's keys are checked, for a producer with no chosen partitioner.
//!
//! The first record that is placed by its key begins the check. Every later record for the topic
//! waits with it, keyed or not, so that none overtakes another.

use super::{Accumulator, Declined, Offer, Placed, Shared, TopicSlots};
use crate::error::{Error, Result};

pub(super) enum KeyCheck {
    /// No record has been placed by its key yet.
    Due,
    Running,
    /// Or not needed.
    Passed,
    /// Records that would be placed by their keys get this error.
    Failed(Error),
}

impl KeyCheck {
    pub(super) fn initial(shared: &Shared) -> Self {
        match shared.settings.partitioning.is_some() || shared.partitioner.is_some() {
            true => Self::Passed,
            false => Self::Due,
        }
    }
}

impl TopicSlots {
    #[inline]
    pub(super) fn must_wait_for_key_check(&mut self, offer: &Offer<'_>) -> Result<bool, Declined> {
        let is_placed_by_key = offer.hash.is_some() && offer.record.partition.is_none();
        match &self.key_check {
            KeyCheck::Running => Ok(true),
            KeyCheck::Due if is_placed_by_key => {
                if self.partitions == 1 {
                    self.key_check = KeyCheck::Passed;
                }
                Ok(self.partitions > 1)
            }
            KeyCheck::Failed(error) if is_placed_by_key => Err(Declined::Failed(error.clone())),
            _ => Ok(false),
        }
    }
}

impl Accumulator {
    #[cold]
    pub(super) fn wait_for_key_check(
        &mut self,
        number: usize,
        offer: &Offer<'_>,
        shared: &Shared,
    ) -> Result<Placed, Declined> {
        let topic = &mut self.topics[number];
        if let KeyCheck::Due = std::mem::replace(&mut topic.key_check, KeyCheck::Running) {
            self.news.to_check.push(number);
            shared.wake.notify_one();
        }
        self.park(number, offer, shared)
    }

    pub(in crate::producer) fn handle_key_check(
        &mut self,
        number: usize,
        result: Result<()>,
        shared: &Shared,
    ) {
        self.topics[number].key_check = result.map_or_else(KeyCheck::Failed, |()| KeyCheck::Passed);
        self.place_parked(number, shared);
    }
}
