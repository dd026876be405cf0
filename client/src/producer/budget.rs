//! The memory that one producer's records may take, and the buffers that are reused within it.
//!
//! A buffer is charged at its capacity until the last reader has let go of it, which may be a
//! connection that is still writing a batch that has expired. Spare buffers fill only what is free.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::task::lock;

const SMALLEST: usize = 256;
/// Smaller buffers cost the allocator next to nothing, and larger ones are rare.
const REUSED: std::ops::RangeInclusive<usize> = 4 << 10..=4 << 20;

pub(super) struct Budget {
    limit: usize,
    state: Mutex<State>,
    /// Told whenever bytes come back.
    pub(super) freed: Notify,
}

#[derive(Default)]
struct State {
    charged: usize,
    spare_bytes: usize,
    /// By the logarithm of their capacity. The last used is the first reused, as it may be cached.
    spare: [Vec<Vec<u8>>; 23],
}

/// Whether a charge may pass the limit. Work that will free memory must never wait for memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Credit {
    WithinLimit,
    Overdraft,
}

/// Bytes of the budget, given back on drop.
pub(super) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl State {
    fn take_spare(&mut self, class: usize) -> Option<Vec<u8>> {
        let buffer = self.spare.get_mut(class)?.pop()?;
        self.spare_bytes -= buffer.capacity();
        Some(buffer)
    }

    fn take_spare_of(&mut self, capacity: usize) -> Option<Vec<u8>> {
        let class = capacity.is_power_of_two().then(|| capacity.ilog2());
        self.take_spare(class? as usize)
    }

    fn keep(&mut self, mut buffer: Vec<u8>, limit: usize) {
        let capacity = buffer.capacity();
        let fits = self.charged + self.spare_bytes + capacity <= limit;
        if fits && capacity.is_power_of_two() && REUSED.contains(&capacity) {
            buffer.clear();
            self.spare_bytes += capacity;
            self.spare[capacity.ilog2() as usize].push(buffer);
        }
    }

    fn evict_past(&mut self, limit: usize) {
        for class in 0..self.spare.len() {
            while self.charged + self.spare_bytes > limit && self.take_spare(class).is_some() {}
        }
    }
}

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            state: Mutex::default(),
            freed: Notify::new(),
        })
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn charged(&self) -> usize {
        lock(&self.state).charged
    }

    /// The capacity of a buffer for `bytes`.
    fn capacity_for(&self, bytes: usize) -> usize {
        match bytes.max(SMALLEST).next_power_of_two() {
            rounded if rounded <= self.limit.min(*REUSED.end()) => rounded,
            _ => bytes,
        }
    }

    pub(super) fn charge(self: &Arc<Self>, bytes: usize, credit: Credit) -> Option<Charge> {
        let mut state = lock(&self.state);
        self.admits(&state, bytes, credit).then(|| {
            state.charged += bytes;
            state.evict_past(self.limit);
            let budget = self.clone();
            Charge { budget, bytes }
        })
    }

    fn admits(&self, state: &State, more: usize, credit: Credit) -> bool {
        credit == Credit::Overdraft || state.charged + more <= self.limit
    }

    /// An empty buffer with room for `bytes`.
    pub(super) fn lend(
        self: &Arc<Self>,
        bytes: usize,
        credit: Credit,
    ) -> Option<(Vec<u8>, Charge)> {
        let (capacity, state) = (self.capacity_for(bytes), lock(&self.state));
        self.admits(&state, capacity, credit)
            .then(|| self.issue(capacity, state, 0))
    }

    /// The same, whatever is charged already.
    pub(super) fn overdraw(self: &Arc<Self>, bytes: usize) -> (Vec<u8>, Charge) {
        self.issue(self.capacity_for(bytes), lock(&self.state), 0)
    }

    /// Charges for a buffer in place of one of `replaced` bytes.
    fn issue(
        self: &Arc<Self>,
        capacity: usize,
        mut state: MutexGuard<'_, State>,
        replaced: usize,
    ) -> (Vec<u8>, Charge) {
        let spare = state.take_spare_of(capacity);
        state.charged = state.charged - replaced + capacity;
        state.evict_past(self.limit);
        drop(state);
        let charge = Charge {
            budget: self.clone(),
            bytes: capacity,
        };
        (
            spare.unwrap_or_else(|| Vec::with_capacity(capacity)),
            charge,
        )
    }

    /// Gives the spare buffers back to the allocator.
    pub(super) fn trim(&self) {
        lock(&self.state).evict_past(0);
    }
}

impl Charge {
    /// Moves what is in `buffer`, which this charge is for, to one with room for `bytes`.
    pub(super) fn enlarge(&mut self, buffer: &mut Vec<u8>, bytes: usize, credit: Credit) -> bool {
        let (budget, state) = (&self.budget, lock(&self.budget.state));
        let capacity = budget.capacity_for(bytes);
        if !budget.admits(&state, capacity.saturating_sub(self.bytes), credit) {
            return false;
        }
        let (mut larger, charge) = budget.issue(capacity, state, self.bytes);
        larger.extend_from_slice(buffer);
        lock(&budget.state).keep(std::mem::replace(buffer, larger), budget.limit);
        self.bytes = 0;
        *self = charge;
        true
    }

    /// Shares `buffer`, which goes back to the budget when the last clone is dropped.
    pub(super) fn freeze(self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Loan {
            buffer,
            charge: self,
        })
    }

    fn repay(&mut self, buffer: Vec<u8>) {
        let mut state = lock(&self.budget.state);
        state.charged -= std::mem::take(&mut self.bytes);
        state.keep(buffer, self.budget.limit);
        drop(state);
        self.budget.freed.notify_waiters();
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.repay(Vec::new());
        }
    }
}

struct Loan {
    buffer: Vec<u8>,
    charge: Charge,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.charge.repay(std::mem::take(&mut self.buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_charged_until_its_last_reader_is_done_and_is_then_reused() {
        let budget = Budget::new(8192);
        let (buffer, charge) = budget.lend(5000, Credit::WithinLimit).unwrap();
        let address = buffer.as_ptr();
        let (first, second) = {
            let bytes = charge.freeze(buffer);
            (bytes.clone(), bytes)
        };
        drop(first);
        assert!(budget.lend(1, Credit::WithinLimit).is_none());
        drop(second);
        assert_eq!(
            (budget.charged(), lock(&budget.state).spare_bytes),
            (0, 8192)
        );
        assert_eq!(
            budget.lend(8000, Credit::WithinLimit).unwrap().0.as_ptr(),
            address
        );
    }

    #[test]
    fn spare_buffers_make_way_for_a_charge_of_the_whole_budget() {
        let budget = Budget::new(10_000);
        let (buffer, charge) = budget.lend(4096, Credit::WithinLimit).unwrap();
        drop(charge.freeze(buffer));
        let _all = budget.lend(10_000, Credit::WithinLimit).unwrap();
        assert_eq!(lock(&budget.state).spare_bytes, 0);
        assert!(budget.charge(1, Credit::WithinLimit).is_none());
        assert!(budget.charge(1, Credit::Overdraft).is_some());
    }
}
