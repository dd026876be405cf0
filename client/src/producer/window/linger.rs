//! How long an open batch waits for more records.

use std::time::Duration;

use tokio::time::Instant;

use super::tuning::{LARGE_BATCH, SHORT_LINGER, TIMER_SLACK};

/// What the sender knows of a batch that callers are still filling.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenBatch {
    pub(crate) since: Instant,
    /// Whether a caller is waiting for it in `send`.
    pub(crate) is_awaited: bool,
    /// Its size when it last passed a [mark](next_mark).
    pub(crate) size: usize,
    /// The earliest of its records' own deadlines.
    pub(crate) deadline: Option<Instant>,
}

/// The age or the size, whichever comes first, at which a batch has waited enough.
#[derive(Clone, Copy, Default)]
pub(crate) struct Linger {
    time: Duration,
    size: usize,
    flushed_at: Option<Instant>,
}

impl Linger {
    pub(super) fn adapted(self, setting: Duration, round_trip: Duration) -> Self {
        let is_short = setting.max(round_trip) <= SHORT_LINGER;
        Self {
            time: setting.saturating_sub(TIMER_SLACK).max(setting / 2),
            size: if is_short {
                2 * LARGE_BATCH
            } else {
                usize::MAX
            },
            ..self
        }
    }

    pub(super) fn flush(&mut self, at: Instant) {
        self.flushed_at = self.flushed_at.max(Some(at));
    }

    /// The linger for joining a request that leaves anyway, which saves the batch one of its own.
    pub(crate) fn half(self) -> Self {
        let (time, size) = (self.time / 2, self.size / 2);
        Self { time, size, ..self }
    }

    /// A batch that is larger than this does not linger.
    pub(crate) fn size(self) -> usize {
        self.size
    }

    /// At least half of the time until a record's deadline is left for sending it.
    pub(crate) fn end(self, open: OpenBatch) -> Instant {
        let allowed = open.deadline.map(|at| (at - open.since) / 2);
        let end = open.since + allowed.map_or(self.time, |time| time.min(self.time));
        match self.flushed_at.filter(|at| open.since <= *at) {
            _ if open.size > self.size => open.since,
            Some(flushed_at) => flushed_at.min(end),
            None => end,
        }
    }
}

/// How far a batch of `size` bytes may grow before the sender is told of it again.
pub(crate) fn next_mark(size: usize) -> usize {
    size.div_ceil(LARGE_BATCH).next_power_of_two() * LARGE_BATCH
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = SHORT_LINGER;
    const RIPE_BATCH: usize = 2 * LARGE_BATCH;

    fn linger(setting: Duration, round_trip: Duration) -> Linger {
        Linger::default().adapted(setting, round_trip)
    }

    fn wait_from(since: Instant, linger: Linger, size: usize) -> Duration {
        let open = OpenBatch {
            since,
            is_awaited: false,
            size,
            deadline: None,
        };
        linger.end(open) - since
    }

    #[test]
    fn a_large_batch_ends_only_a_short_linger_on_a_short_link() {
        let wait = |linger, size| wait_from(Instant::now(), linger, size);
        let (short, long) = (linger(SHORT, SHORT), linger(100 * SHORT, SHORT));
        assert_eq!(wait(linger(SHORT, 2 * SHORT), 1 << 30), SHORT - TIMER_SLACK);
        assert_eq!(wait(short, RIPE_BATCH), SHORT - TIMER_SLACK);
        assert_eq!(wait(short, RIPE_BATCH + 1), Duration::ZERO);
        assert_eq!(wait(short.half(), LARGE_BATCH + 1), Duration::ZERO);
        assert_eq!(wait(long, 1 << 30), 100 * SHORT - TIMER_SLACK);
    }

    #[test]
    fn a_flush_ends_the_linger_only_of_batches_that_were_open() {
        let (mut linger, now) = (linger(100 * SHORT, SHORT), Instant::now());
        linger.flush(now);
        assert_eq!(wait_from(now, linger, 1), Duration::ZERO);
        assert_eq!(wait_from(now + SHORT, linger, 1), 100 * SHORT - TIMER_SLACK);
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
