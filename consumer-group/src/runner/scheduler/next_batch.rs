//! The records that have been gathered for the next call of the handler.

use tokio::time::Instant;

use super::{Id, Ids};

/// It never has more records than the strictest of them allows.
#[derive(Default)]
pub(super) struct NextBatch {
    ids: Ids,
    max: usize,
    /// Until when it may wait for more records.
    lingers_until: Option<Instant>,
}

impl NextBatch {
    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        !self.is_empty() && self.ids.len() >= self.max
    }

    pub(super) fn lingers_until(&self) -> Option<Instant> {
        self.lingers_until.filter(|_| !self.is_empty())
    }

    /// Adds a record that may be in a batch of up to `max`, if there is room.
    pub(super) fn try_add(&mut self, id: Id, max: usize, lingers_until: Option<Instant>) -> bool {
        if self.is_empty() {
            (self.max, self.lingers_until) = (max, lingers_until);
        } else if self.ids.len() >= self.max.min(max) {
            return false;
        }
        self.max = self.max.min(max);
        self.lingers_until = self.lingers_until.min(lingers_until);
        self.ids.push(id);
        true
    }

    pub(super) fn remove(&mut self, id: Id) {
        if let Some(index) = self.ids.iter().rposition(|&it| it == id) {
            self.ids.remove(index);
        }
    }

    pub(super) fn stop_lingering(&mut self) {
        self.lingers_until = None;
    }

    /// The records, in the order in which they came.
    pub(super) fn take(&mut self) -> Ids {
        self.ids.sort_unstable();
        std::mem::take(&mut self.ids)
    }
}
