//! How many records a batch may hold, so that the application finishes it in time.

use std::time::Duration;

/// How much larger than the last finished batch the next may be.
const GROWTH: usize = 8;

#[derive(Debug)]
pub(crate) struct BatchSizer {
    limit: usize,
    max: usize,
    target: Duration,
}

impl BatchSizer {
    /// A batch should take a quarter of the poll interval, which leaves room for slower records.
    pub(super) fn new(max: usize, max_poll_interval: Duration) -> Self {
        Self {
            limit: 1,
            max: max.max(1),
            target: max_poll_interval / 4,
        }
    }

    /// A revocation must not wait longer for a batch either, and old brokers allow it less time.
    pub(crate) fn fit_into(&mut self, time: Duration) {
        self.target = self.target.min(time / 4);
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// A batch of `records` was settled after `took`, and `failed` of them will come again.
    pub(crate) fn batch_settled(&mut self, records: usize, failed: usize, took: Duration) {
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
    fn batches_follow_the_speed_of_the_handler() {
        let mut sizer = BatchSizer::new(10_000, Duration::from_secs(300));
        assert_eq!(sizer.limit(), 1);
        assert_eq!(settled_limit(&mut sizer, Duration::ZERO), 10_000);
        assert_eq!(settled_limit(&mut sizer, Duration::from_secs(10)), 7);
        assert_eq!(settled_limit(&mut sizer, Duration::from_secs(400)), 1);
    }
}
