//! How long an open batch waits for more records.

use std::time::Duration;

use tokio::time::Instant;

/// A batch of this size is only a little cheaper for each byte than the largest.
pub(super) const LARGE_BATCH: usize = 96 << 10;
/// A batch of this size is best sent at once, while it is still in the processor's cache.
const RIPE_BATCH: usize = 2 * LARGE_BATCH;
/// Whoever sets a longer linger than this wants large batches. A longer round trip needs them, since
/// only five can be on their way.
const SHORT: Duration = Duration::from_millis(5);
/// Tokio's timers fire up to this late, and the linger is meant as the longest wait.
pub(super) const TIMER_SLACK: Duration = Duration::from_millis(1);

/// What the sender knows of an open batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lingering {
    pub(super) since: Instant,
    /// Whether a caller is waiting for it in `send`.
    pub(super) awaited: bool,
    /// As of the last [mark](next_mark) that it passed.
    pub(super) size: usize,
}

/// The age or the size, whichever comes first, at which a batch has waited enough.
#[derive(Clone, Copy, Default)]
pub(super) struct Linger {
    time: Duration,
    size: usize,
}

impl Linger {
    pub(super) fn new(setting: Duration, round_trip: Duration) -> Self {
        Self {
            time: setting.saturating_sub(TIMER_SLACK).max(setting / 2),
            size: if setting.max(round_trip) <= SHORT {
                RIPE_BATCH
            } else {
                usize::MAX
            },
        }
    }

    pub(super) fn half(self) -> Self {
        Self {
            time: self.time / 2,
            size: self.size / 2,
        }
    }

    pub(super) fn is_ripe(self, size: usize) -> bool {
        size > self.size
    }

    pub(super) fn end(self, open: Lingering) -> Instant {
        match self.is_ripe(open.size) {
            true => open.since,
            false => open.since + self.time,
        }
    }
}

/// How far a batch of `size` bytes may grow before the sender hears of it again.
pub(super) fn next_mark(size: usize) -> usize {
    size.div_ceil(LARGE_BATCH).next_power_of_two() * LARGE_BATCH
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(linger: Linger, size: usize) -> Duration {
        let (since, awaited) = (Instant::now(), false);
        linger.end(Lingering {
            since,
            awaited,
            size,
        }) - since
    }

    #[test]
    fn a_large_batch_ends_only_a_short_linger_on_a_short_link() {
        let (short, long) = (Linger::new(SHORT, SHORT), Linger::new(100 * SHORT, SHORT));
        assert_eq!(
            wait(Linger::new(SHORT, 2 * SHORT), 1 << 30),
            SHORT - TIMER_SLACK
        );
        assert_eq!(wait(short, RIPE_BATCH), SHORT - TIMER_SLACK);
        assert_eq!(wait(short, RIPE_BATCH + 1), Duration::ZERO);
        assert_eq!(wait(short.half(), LARGE_BATCH + 1), Duration::ZERO);
        assert_eq!(wait(long, 1 << 30), 100 * SHORT - TIMER_SLACK);
    }

    #[test]
    fn the_sender_hears_of_a_batch_as_soon_as_its_size_matters() {
        let marks = [1, LARGE_BATCH, LARGE_BATCH + 1, RIPE_BATCH + 1].map(next_mark);
        assert_eq!(
            marks,
            [LARGE_BATCH, LARGE_BATCH, RIPE_BATCH, 2 * RIPE_BATCH]
        );
    }
}
