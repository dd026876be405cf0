//! The memory that one consumer's records take.
//!
//! Fetching stops once half of the limit is queued, which leaves room to inflate what was fetched.
//! While little is queued the caller is keeping up, and a fetch may ask for most of the limit, as it
//! must to fill a long link.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    limit: usize,
    /// Bytes of batches that are still as they were fetched.
    pub(super) queued: usize,
    /// Bytes of opened batches that still have a record to settle.
    pub(super) open: usize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            queued: 0,
            open: 0,
        }
    }

    pub(crate) fn used(&self) -> usize {
        self.queued + self.open
    }

    pub(crate) fn prefetch_limit(&self) -> usize {
        self.limit - self.limit / 8
    }

    /// How much more may be fetched, when `reserved` bytes have been asked for already.
    pub(crate) fn room(&self, reserved: usize) -> usize {
        let for_prefetch = self
            .prefetch_limit()
            .saturating_sub(self.queued / 4 * 7 + reserved);
        for_prefetch.min(self.limit.saturating_sub(self.used() + reserved))
    }

    /// Whether opened batches have taken the half that prefetch leaves them.
    pub(super) fn is_half_open(&self) -> bool {
        self.open >= self.limit / 2
    }

    /// One batch is always admitted, or a large one could never be read.
    pub(super) fn may_inflate(&self) -> bool {
        self.open == 0 || self.used() < self.limit
    }
}
