//! The order of the records that must wait for each other.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use super::Id;

/// A record without a lane has no neighbours.
#[derive(Default)]
pub(super) struct Lanes(BTreeSet<(u64, Id)>);

impl Lanes {
    pub(super) fn insert(&mut self, lane: Option<u64>, id: Id) {
        self.0.extend(lane.map(|lane| (lane, id)));
    }

    pub(super) fn remove(&mut self, lane: Option<u64>, id: Id) {
        if let Some(lane) = lane {
            self.0.remove(&(lane, id));
        }
    }

    pub(super) fn before(&self, lane: Option<u64>, id: Id) -> Option<Id> {
        let &(found, id) = self.0.range(..(lane?, id)).next_back()?;
        (Some(found) == lane).then_some(id)
    }

    pub(super) fn after(&self, lane: Option<u64>, id: Id) -> Option<Id> {
        let &(found, id) = self.0.range((Excluded((lane?, id)), Unbounded)).next()?;
        (Some(found) == lane).then_some(id)
    }
}
