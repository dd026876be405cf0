//! The buffers that hold a producer's records, lent within its [`MemoryBudget`] and then reused.
//!
//! A buffer is charged at its capacity until the last reader has let go of it, which may be a
//! connection that is still writing a batch that has expired. Spare buffers fill only what is free.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::window::{AccountId, Claim, MemoryBudget};
use crate::task::lock;

const SMALLEST: usize = 256;
/// Smaller buffers cost the allocator next to nothing, and larger ones are rare.
const REUSED: std::ops::RangeInclusive<usize> = 4 << 10..=4 << 20;

pub(super) struct BufferPool {
    limit: usize,
    buffers: Mutex<Buffers>,
    freed: Notify,
}

struct Buffers {
    budget: MemoryBudget,
    spare_bytes: usize,
    /// By the logarithm of their capacity. The last used is the first reused, as it may be cached.
    spare: [Vec<Vec<u8>>; 23],
}

/// One partition's access to the pool.
#[derive(Clone)]
pub(super) struct Account {
    pool: Arc<BufferPool>,
    id: AccountId,
}

/// Bytes of the budget, which are given back on drop.
pub(super) struct Charge {
    account: Account,
    bytes: usize,
}

/// A caller's place among those that wait for memory, which it gives up on drop.
pub(super) struct Waiter<'a> {
    pool: &'a BufferPool,
    ticket: u64,
}

impl Buffers {
    fn take_spare(&mut self, class: usize) -> Option<Vec<u8>> {
        let buffer = self.spare.get_mut(class)?.pop()?;
        self.spare_bytes -= buffer.capacity();
        Some(buffer)
    }

    fn keep(&mut self, mut buffer: Vec<u8>, limit: usize) {
        let capacity = buffer.capacity();
        let fits = self.budget.charged() + self.spare_bytes + capacity <= limit;
        if fits && capacity.is_power_of_two() && REUSED.contains(&capacity) {
            buffer.clear();
            self.spare_bytes += capacity;
            self.spare[capacity.ilog2() as usize].push(buffer);
        }
    }

    fn evict_past(&mut self, limit: usize) {
        let charged = self.budget.charged();
        let mut class = 0;
        while charged + self.spare_bytes > limit && class < self.spare.len() {
            class += usize::from(self.take_spare(class).is_none());
        }
    }
}

impl BufferPool {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        let buffers = Mutex::new(Buffers {
            budget: MemoryBudget::new(limit),
            spare_bytes: 0,
            spare: Default::default(),
        });
        let freed = Notify::new();
        Arc::new(Self {
            limit,
            buffers,
            freed,
        })
    }

    pub(super) fn open_account(self: &Arc<Self>) -> Account {
        let (pool, id) = (self.clone(), lock(&self.buffers).budget.open_account());
        Account { pool, id }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn charged(&self) -> usize {
        lock(&self.buffers).budget.charged()
    }

    /// A copy of the budget, in which many accounts can be compared for the price of one lock.
    pub(super) fn snapshot(&self) -> MemoryBudget {
        lock(&self.buffers).budget.clone()
    }

    /// Completes when a caller that was refused memory should ask again.
    pub(super) fn freed(&self) -> Notified<'_> {
        self.freed.notified()
    }

    pub(super) fn wake_waiters(&self) {
        self.freed.notify_waiters();
    }

    /// Gives the spare buffers back to the allocator.
    pub(super) fn trim(&self) {
        lock(&self.buffers).evict_past(0);
    }

    fn capacity_for(&self, bytes: usize) -> usize {
        match bytes.max(SMALLEST).next_power_of_two() {
            rounded if rounded <= self.limit.min(*REUSED.end()) => rounded,
            _ => bytes,
        }
    }
}

impl Account {
    pub(super) fn held(&self) -> usize {
        lock(&self.pool.buffers).budget.held(self.id)
    }

    pub(super) fn held_in(&self, snapshot: &MemoryBudget) -> usize {
        snapshot.held(self.id)
    }

    /// Begins to wait for a buffer of `bytes`. Only one caller of an account may wait at a time.
    pub(super) fn wait_for(&self, bytes: usize) -> Waiter<'_> {
        let (pool, needed) = (&*self.pool, self.pool.capacity_for(bytes));
        let ticket = lock(&pool.buffers).budget.add_waiter(self.id, needed);
        Waiter { pool, ticket }
    }

    /// A charge of no bytes, to be [enlarged](Charge::enlarge).
    fn empty_charge(&self) -> Charge {
        let account = self.clone();
        Charge { account, bytes: 0 }
    }

    /// Charges for `bytes` that are kept outside the pool's buffers.
    pub(super) fn charge(&self, bytes: usize, claim: Claim) -> Option<Charge> {
        let mut charge = self.empty_charge();
        charge.raise(bytes, claim, None).map(|_| charge)
    }

    /// An empty buffer with room for `bytes`.
    pub(super) fn lend(&self, bytes: usize, claim: Claim) -> Option<(Vec<u8>, Charge)> {
        let (mut buffer, mut charge) = (Vec::new(), self.empty_charge());
        (charge.enlarge(&mut buffer, bytes, claim)).then_some((buffer, charge))
    }

    /// The same, whatever is charged already.
    pub(super) fn overdraw(&self, bytes: usize) -> (Vec<u8>, Charge) {
        let (mut buffer, mut charge) = (Vec::new(), self.empty_charge());
        charge.enlarge(&mut buffer, bytes, Claim::Overdraft);
        (buffer, charge)
    }
}

impl Charge {
    /// Raises the charge to `bytes`, if the budget allows that. Returns a spare buffer of `class`,
    /// or one without capacity if there is none.
    fn raise(&mut self, bytes: usize, claim: Claim, class: Option<usize>) -> Option<Vec<u8>> {
        let Account { pool, id } = &self.account;
        let (mut buffers, more) = (lock(&pool.buffers), bytes.saturating_sub(self.bytes));
        buffers.budget.admits(*id, more, claim).then(|| {
            let spare = class.and_then(|class| buffers.take_spare(class));
            (buffers.budget).adjust(*id, bytes, std::mem::replace(&mut self.bytes, bytes));
            buffers.evict_past(pool.limit);
            spare.unwrap_or_default()
        })
    }

    /// Moves what is in `buffer`, which this charge is for, to one with room for `bytes`.
    pub(super) fn enlarge(&mut self, buffer: &mut Vec<u8>, bytes: usize, claim: Claim) -> bool {
        let capacity = self.account.pool.capacity_for(bytes);
        let class = capacity
            .is_power_of_two()
            .then(|| capacity.ilog2() as usize);
        let Some(mut larger) = self.raise(capacity, claim, class) else {
            return false;
        };
        larger.reserve_exact(capacity);
        larger.extend_from_slice(buffer);
        let (smaller, pool) = (std::mem::replace(buffer, larger), &self.account.pool);
        if REUSED.contains(&smaller.capacity()) {
            lock(&pool.buffers).keep(smaller, pool.limit);
        }
        true
    }

    /// Shares `buffer`, which goes back to the pool when the last clone is dropped.
    pub(super) fn freeze(self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Loan(buffer, self))
    }

    fn repay(&mut self, buffer: Vec<u8>) {
        let Account { pool, id } = &self.account;
        let mut buffers = lock(&pool.buffers);
        (buffers.budget).adjust(*id, 0, std::mem::take(&mut self.bytes));
        buffers.keep(buffer, pool.limit);
        drop(buffers);
        pool.wake_waiters();
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.repay(Vec::new());
        }
    }
}

impl Waiter<'_> {
    pub(super) fn claim(&self) -> Claim {
        Claim::Waiter(self.ticket)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        lock(&self.pool.buffers).budget.remove_waiter(self.ticket);
        self.pool.wake_waiters();
    }
}

struct Loan(Vec<u8>, Charge);

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.1.repay(std::mem::take(&mut self.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_charged_until_its_last_reader_is_done_and_is_then_reused() {
        let pool = BufferPool::new(8192);
        let account = pool.open_account();
        let (buffer, charge) = account.lend(5000, Claim::Newcomer).unwrap();
        let address = buffer.as_ptr();
        let (first, second) = {
            let bytes = charge.freeze(buffer);
            (bytes.clone(), bytes)
        };
        drop(first);
        assert!(account.lend(1, Claim::Newcomer).is_none());
        drop(second);
        assert_eq!((pool.charged(), lock(&pool.buffers).spare_bytes), (0, 8192));
        assert_eq!(
            account.lend(8000, Claim::Newcomer).unwrap().0.as_ptr(),
            address
        );
    }

    #[test]
    fn spare_buffers_make_way_for_a_charge_of_the_whole_budget() {
        let pool = BufferPool::new(10_000);
        let account = pool.open_account();
        let (buffer, charge) = account.lend(4096, Claim::Newcomer).unwrap();
        drop(charge.freeze(buffer));
        let _all = account.lend(10_000, Claim::Newcomer).unwrap();
        assert_eq!(lock(&pool.buffers).spare_bytes, 0);
        assert!(account.charge(1, Claim::Newcomer).is_none());
        assert!(account.charge(1, Claim::Overdraft).is_some());
    }
}
