//! The memory budget of a share consumer.
//!
//! The bytes in use are always the sum of the live [`Reservation`]s. A reservation lives as long as
//! a waiting or delivered record keeps its buffer alive. A fetch in flight also counts, with the
//! most that its response is expected to have. See [`FetchAllowance`].

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// What a batch is expected to take until one has arrived: about Kafka's default `message.max.bytes`.
const FIRST_BATCH_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct MemoryBudget {
    limit: usize,
    used: Arc<AtomicUsize>,
    /// The size of the largest recent batch. Each response with only smaller ones takes an eighth off.
    largest_batch: Option<usize>,
}

/// What one more fetch may ask for, and what it counts as until it is answered.
#[derive(Clone, Copy, Debug)]
pub(super) struct FetchAllowance {
    pub max_bytes: i32,
    /// This can exceed `max_bytes`, because a broker sends one whole batch whatever it is asked for.
    pub reserved_bytes: usize,
    available: usize,
}

impl FetchAllowance {
    /// Whether the fetch fits beside those that have reserved `in_flight` bytes. A lone fetch always
    /// does, or a batch that is larger than the budget would never arrive.
    pub fn fits(self, in_flight: usize) -> bool {
        in_flight == 0 || in_flight.saturating_add(self.reserved_bytes) <= self.available
    }

    /// Whether each of `brokers` can have a fetch in flight at the same time.
    pub fn fits_all(self, brokers: usize) -> bool {
        self.fits(
            brokers
                .saturating_sub(1)
                .saturating_mul(self.reserved_bytes),
        )
    }
}

/// Bytes that count against the budget until this is dropped.
#[derive(Debug)]
pub(super) struct Reservation {
    bytes: usize,
    used: Arc<AtomicUsize>,
    /// The reply that these bytes were decoded from.
    _source: Option<Arc<Reservation>>,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            used: Arc::default(),
            largest_batch: None,
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub fn available(&self) -> usize {
        self.limit.saturating_sub(self.used())
    }

    /// Notes the size of the largest batch in a response.
    pub fn handle_batch_size(&mut self, bytes: usize) {
        let earlier = self.largest_batch.unwrap_or(0);
        self.largest_batch = Some(bytes.max(earlier - earlier / 8));
    }

    /// The fetches from `brokers` together ask for half of what is available. The other half is for
    /// decompression, which would otherwise wait for the long polls of brokers that have no records.
    pub fn allowance(&self, brokers: usize, fetch_max_bytes: usize) -> FetchAllowance {
        let available = self.available();
        let max_bytes = (available / 2 / brokers.max(1)).min(fetch_max_bytes).max(1);
        FetchAllowance {
            max_bytes: max_bytes.try_into().unwrap_or(i32::MAX),
            reserved_bytes: max_bytes.max(self.largest_batch.unwrap_or(FIRST_BATCH_BYTES)),
            available,
        }
    }

    /// Counts memory that is already allocated, so the total may exceed the limit.
    pub fn reserve(&self, bytes: usize, source: Option<Arc<Reservation>>) -> Arc<Reservation> {
        self.used.fetch_add(bytes, Ordering::Relaxed);
        Arc::new(Reservation {
            bytes,
            used: self.used.clone(),
            _source: source,
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_counts_for_as_long_as_a_batch_decoded_from_it() {
        let budget = MemoryBudget::new(100);
        let reply = budget.reserve(30, None);
        let decoded = budget.reserve(90, Some(reply.clone()));
        assert_eq!(budget.available(), 0);
        let other = budget.reserve(10, Some(reply));
        drop(decoded);
        assert_eq!(budget.available(), 60);
        drop(other);
        assert_eq!(budget.available(), 100);
    }

    #[test]
    fn brokers_take_turns_only_while_their_batches_are_large() {
        let mut budget = MemoryBudget::new(1000);
        let fits_all = |budget: &MemoryBudget| budget.allowance(10, usize::MAX).fits_all(10);
        assert!(!fits_all(&budget));
        budget.handle_batch_size(400);
        let allowance = budget.allowance(10, usize::MAX);
        assert_eq!([400, 800].map(|it| allowance.fits(it)), [true, false]);
        (0..20).for_each(|_| budget.handle_batch_size(10));
        assert!(fits_all(&budget));
    }
}
