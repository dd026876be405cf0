//! How much one fetch asks for.
//!
//! Small enough to arrive within a few seconds, so that every partition gets its turn on a thin
//! link, and large enough to fill a long one.

use std::time::Duration;

const MIB: usize = 1 << 20;
/// On a short link a larger fetch is no faster, and only takes more memory and cache.
const AMPLE: usize = 4 * MIB;
/// Bytes a second that a fetch is sized to sustain across a round trip.
const TOP_RATE: f64 = 1e9;

/// What is known of one broker's link and partitions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Conditions {
    /// What the link delivers in a few seconds.
    pub(super) link_size: usize,
    pub(super) rate: Option<f64>,
    pub(super) round_trip: Duration,
    /// The least of the configured maximum and this broker's share of the budget.
    pub(super) limit: usize,
    /// How many of its partitions are not caught up.
    pub(super) behind: usize,
}

impl Conditions {
    /// The size of a whole reply.
    pub(super) fn total(&self) -> usize {
        self.link_size.min(self.ample()).min(self.limit).max(1)
    }

    fn ample(&self) -> usize {
        AMPLE.max((TOP_RATE * self.round_trip.as_secs_f64()) as usize)
    }

    /// What keeps the fastest receiver busy until the next reply begins.
    pub(super) fn enough_stock(&self) -> usize {
        self.ample() / 2
    }

    /// A partition is fetched while it has less than this queued.
    pub(super) fn low_water(&self) -> usize {
        (2 * self.total() / self.behind.max(1)).max(MIB.min(self.limit))
    }

    /// The size for one of `sharers`, where the total also applies. A broker cuts the last batch
    /// short, so several batches must fit. It changes rarely, as a change must be sent.
    pub(super) fn per_partition(&self, sharers: usize, batch_size: usize) -> usize {
        let share = self.total() / sharers.max(1);
        share
            .max(batch_size.saturating_mul(4))
            .clamp(MIB, 1 << 30)
            .next_power_of_two()
    }

    /// Before Fetch v3 there is no total, and a message larger than this never arrives.
    pub(super) fn per_partition_without_total(&self, sharers: usize, batch_size: usize) -> usize {
        (self.total() / sharers.max(1)).max(batch_size).max(1024)
    }

    /// Whether to ask for a single batch. That costs a round trip for each, but on a thin link the
    /// batch that the broker cuts short at the end of a larger reply can cost more.
    pub(super) fn prefers_one_batch(&self, batch_size: usize) -> bool {
        let Some(rate) = self.rate.filter(|_| self.link_size < self.ample()) else {
            return false;
        };
        let (batch, total) = (batch_size as f64, self.total() as f64);
        let idle = rate * self.round_trip.as_secs_f64();
        batch / (batch + idle) > (total - batch / 2.0) / (total + idle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(rate: usize, round_trip_ms: u64) -> Conditions {
        Conditions {
            link_size: rate * 3,
            rate: Some(rate as f64),
            round_trip: Duration::from_millis(round_trip_ms),
            limit: 32 * MIB,
            behind: 3,
        }
    }

    #[test]
    fn a_long_round_trip_makes_fetches_larger() {
        assert_eq!(link(500 * MIB, 0).total(), AMPLE);
        assert_eq!(link(500 * MIB, 100).total(), 32 * MIB);
    }

    #[test]
    fn a_thin_link_takes_large_batches_singly_and_small_ones_together() {
        assert_eq!(link(8000, 100).total(), 24_000);
        assert!(link(8000, 100).prefers_one_batch(16_384));
        assert!(!link(8000, 100).prefers_one_batch(200));
        assert!(!link(500 * MIB, 0).prefers_one_batch(MIB));
    }
}
