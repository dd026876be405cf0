//! The order of the records that must wait for each other.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use super::Id;

/// Each lane is a linked list. A record without a lane has no neighbours.
#[derive(Default)]
pub(super) struct Lanes {
    /// The last record of each lane.
    last: HashMap<u64, Id, RandomState>,
    /// A record that came when there was no other. It enters `last` only if another comes.
    alone: Option<(u64, Id)>,
    /// By the [index](Id::index) of the record.
    neighbours: Vec<Neighbours>,
}

#[derive(Clone, Copy, Default)]
struct Neighbours {
    before: Option<Id>,
    after: Option<Id>,
}

impl Lanes {
    /// Puts a record at the end of its lane.
    #[inline(always)]
    pub(super) fn push(&mut self, lane: Option<u64>, id: Id) {
        if self.neighbours.len() <= id.index() {
            (self.neighbours).resize(id.index() + 1, Neighbours::default());
        }
        let Some(lane) = lane else { return };
        if self.alone.is_none() && self.last.is_empty() {
            self.alone = Some((lane, id));
            return;
        }
        self.last.extend(self.alone.take());
        if let Some(before) = self.last.insert(lane, id) {
            self.neighbours[id.index()].before = Some(before);
            self.neighbours[before.index()].after = Some(id);
        }
    }

    /// Returns the record that came after it.
    #[inline(always)]
    pub(super) fn remove(&mut self, lane: Option<u64>, id: Id) -> Option<Id> {
        if self.alone.take_if(|(_, alone)| *alone == id).is_some() {
            return None;
        }
        let Neighbours { before, after } = std::mem::take(&mut self.neighbours[id.index()]);
        if let Some(before) = before {
            self.neighbours[before.index()].after = after;
        }
        match (after, before) {
            (Some(after), _) => self.neighbours[after.index()].before = before,
            (None, Some(before)) => drop(self.last.insert(lane?, before)),
            (None, None) => drop(self.last.remove(&lane?)),
        }
        after
    }

    #[inline]
    pub(super) fn before(&self, id: Id) -> Option<Id> {
        self.neighbours[id.index()].before
    }

    pub(super) fn after(&self, id: Id) -> Option<Id> {
        self.neighbours[id.index()].after
    }
}
