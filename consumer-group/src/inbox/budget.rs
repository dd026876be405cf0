//! The memory that one consumer's records take.
//!
//! Prefetch may use half of the limit, so there is always room to inflate what was fetched.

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
        self.limit.div_ceil(2)
    }

    /// How much more may be fetched, when `reserved` bytes have been asked for already.
    pub(crate) fn room(&self, reserved: usize) -> usize {
        let for_prefetch = self.prefetch_limit().saturating_sub(self.queued + reserved);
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
