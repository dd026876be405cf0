//! The memory budget of a share consumer.
//!
//! The bytes in use are always the sum of the live [`Reservation`]s. A reservation lives as long as
//! a waiting or delivered record keeps its buffer alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Debug)]
pub(super) struct MemoryBudget {
    limit: usize,
    used: Arc<AtomicUsize>,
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
        let used = Arc::default();
        Self { limit, used }
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub fn available(&self) -> usize {
        self.limit.saturating_sub(self.used())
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
}
