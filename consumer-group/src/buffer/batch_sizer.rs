//! How many records a batch may hold, so that the application finishes it in time.
//!
//! Batches follow the speed at which earlier ones were settled. Until the first is, they follow how
//! much the application is willing to hold, so one that collects many before it acknowledges any is
//! not served record by record, and one with a few handlers still starts each with a few records.

use std::time::Duration;

/// How much larger than the last finished batch the next may be.
const GROWTH: usize = 8;

#[derive(Debug)]
pub(crate) struct BatchSizer {
    limit: usize,
    max: usize,
    target: Duration,
    /// How many records have been delivered, until a batch is settled.
    held: Option<usize>,
}

impl BatchSizer {
    /// A batch should take a quarter of the poll interval, which leaves room for slower records.
    pub(super) fn new(max: usize, max_poll_interval: Duration) -> Self {
        Self {
            limit: 1,
            max: max.max(1),
            target: max_poll_interval / 4,
            held: Some(0),
        }
    }

    /// A revocation must not wait longer for a batch either, and old brokers allow it less time.
    pub(crate) fn fit_into(&mut self, time: Duration) {
        self.target = self.target.min(time / 4);
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn batch_delivered(&mut self, records: usize) {
        if let Some(held) = &mut self.held {
            *held += records;
            self.limit = (*held / 4).clamp(1, self.max);
        }
    }

    /// A batch of `records` was settled after `took`, and `failed` of them will come again.
    pub(crate) fn batch_settled(&mut self, records: usize, failed: usize, took: Duration) {
        self.held = None;
        match records - failed {
            // It may have failed for its size, as under a timeout of the application's own.
            0 => self.limit = self.limit.min(records.div_ceil(2)),
            finished => self.batch_finished(finished, took),
        }
    }

    fn batch_finished(&mut self, records: usize, took: Duration) {
        let fits = (records as f64 * self.target.div_duration_f64(took)) as usize;
        self.limit = fits
            .min(self.limit.max(records * GROWTH))
            .clamp(1, self.max);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled_limit(sizer: &mut BatchSizer, per_record: Duration) -> usize {
        for _ in 0..10 {
            sizer.batch_finished(sizer.limit(), per_record * sizer.limit() as u32);
        }
        sizer.limit()
    }

    #[test]
    fn a_batch_that_fails_whole_comes_again_in_smaller_parts() {
        let mut sizer = BatchSizer::new(10_000, Duration::from_secs(300));
        settled_limit(&mut sizer, Duration::ZERO);
        sizer.batch_settled(10_000, 10_000, Duration::from_secs(30));
        assert_eq!(sizer.limit(), 5000);
    }

    #[test]
    fn batches_grow_slowly_for_an_application_that_holds_them_all() {
        let mut sizer = BatchSizer::new(10_000, Duration::from_secs(300));
        let mut deliver = |_| {
            let limit = sizer.limit();
            sizer.batch_delivered(limit);
            limit
        };
        let sizes: Vec<_> = (0..50).map(&mut deliver).collect();
        assert_eq!((&sizes[..8], sizes[49]), (&[1; 8][..], 10_000));

        sizer.batch_settled(1, 0, Duration::from_secs(25));
        sizer.batch_delivered(3);
        assert_eq!(sizer.limit(), 3);
    }

    #[test]
    fn batches_follow_the_speed_of_the_handler() {
        let mut sizer = BatchSizer::new(10_000, Duration::from_secs(300));
        assert_eq!(sizer.limit(), 1);
        assert_eq!(settled_limit(&mut sizer, Duration::ZERO), 10_000);
        assert_eq!(settled_limit(&mut sizer, Duration::from_secs(10)), 7);
        assert_eq!(settled_limit(&mut sizer, Duration::from_secs(400)), 1);
    }
}
