//! The link to one broker. Its rate is shared by all connections, piece by piece.

use std::time::Duration;

use tokio::time::Instant;

const PACKET: u64 = 1400;
/// Timers fire late. Letting the next piece make up for that keeps the average rate true.
const TIMER_SLACK: Duration = Duration::from_millis(2);
/// Longer than any test, and short enough to add to an `Instant`.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Default)]
pub(crate) struct Link {
    pub(crate) up: Lane,
    pub(crate) down: Lane,
    pub(crate) delay: Duration,
    pub(crate) stalled: bool,
    pub(crate) cut_after: Option<usize>,
    /// A connection closes when this changes.
    pub(crate) cuts: u64,
    pub(crate) connections: usize,
}

impl Link {
    pub(crate) fn cut(&mut self) {
        self.cuts += 1;
    }

    /// When what is sent now reaches the other end.
    pub(crate) fn arrival(&self, now: Instant) -> Instant {
        now + self.delay.min(LONGEST_DELAY)
    }
}

/// One direction of a link.
#[derive(Default)]
pub(crate) struct Lane {
    pub(crate) rate: Option<u64>,
    pub(crate) bytes: u64,
    busy_until: Option<Instant>,
}

impl Lane {
    /// Takes the next turn: how many of `wanted` bytes go, and when they are through.
    ///
    /// A piece lasts 20 ms, or one packet if that is longer, but at most half a second. So a new
    /// rate soon takes effect, and hours on a thin link still take few steps.
    pub(crate) fn book(&mut self, now: Instant, wanted: usize) -> (usize, Instant) {
        let Some(rate) = self.rate.map(|rate| rate.max(1)) else {
            return (wanted, now);
        };
        let size = (rate / 50)
            .max(PACKET.min(rate.div_ceil(2)))
            .min(wanted as u64);
        let start = self
            .busy_until
            .filter(|&until| until + TIMER_SLACK > now)
            .unwrap_or(now);
        let due = start + Duration::from_secs_f64(size as f64 / rate as f64);
        self.busy_until = Some(due);
        (size as usize, due)
    }
}
