//! Whether the application has made progress within `max.poll.interval.ms`.
//!
//! While it holds records, progress is settling one. While it holds none, progress is asking for
//! one, or having none to ask for. Fetching is never progress, and time in which the process did
//! not run is not counted.

use std::time::Duration;

use tokio::time::Instant;

use crate::buffer::{DeliveryCounts, FetchBuffer, Ownership};

/// The way in which the application has exceeded the interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PollTimeout {
    /// It holds records, and has settled none.
    Holding,
    /// Records are ready, and it has asked for none.
    NotReceiving,
}

/// What the buffer shows of the application at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Activity {
    counts: DeliveryCounts,
    is_receiving: bool,
    is_holding: bool,
    is_backing_off: bool,
    has_ready_records: bool,
}

impl Activity {
    pub(super) fn of(buffer: &FetchBuffer, now: Instant) -> Self {
        let mut activity = Self {
            counts: buffer.counts(),
            is_receiving: buffer.wakers.is_receiver_waiting(),
            is_backing_off: buffer.is_receiver_resting,
            ..Self::default()
        };
        for partition in buffer.partitions().active() {
            let (ownership, failing) = (partition.ownership(), partition.retries().failing());
            activity.is_holding |=
                ownership != Ownership::Lost && partition.acks().outstanding() > 0;
            activity.is_backing_off |= failing.values().any(|record| record.is_backing_off(now));
            activity.has_ready_records |=
                ownership == Ownership::Owned && !partition.is_paused() && partition.has_records();
        }
        activity
    }
}

#[derive(Debug)]
pub(super) struct PollTimer {
    max_interval: Duration,
    seen: DeliveryCounts,
    progress_at: Instant,
    exceeded: Option<PollTimeout>,
}

impl PollTimer {
    pub(super) fn new(max_interval: Duration, now: Instant) -> Self {
        Self {
            max_interval,
            seen: DeliveryCounts::default(),
            progress_at: now,
            exceeded: None,
        }
    }

    /// How the interval was exceeded and when the last progress was, until the next progress.
    pub(super) fn exceeded(&self) -> Option<(PollTimeout, Instant)> {
        Some((self.exceeded?, self.progress_at))
    }

    /// `ran_since` tells for how long the process has run since a moment.
    pub(super) fn handle_activity(
        &mut self,
        activity: Activity,
        ran_since: impl Fn(Instant) -> Duration,
        now: Instant,
    ) {
        let before = std::mem::replace(&mut self.seen, activity.counts);
        let has_settled = before.settlements != self.seen.settlements;
        let has_asked = activity.is_receiving || before.delivered != self.seen.delivered;
        let is_progress = match self.exceeded {
            _ if has_settled || activity.is_backing_off => true,
            Some(PollTimeout::Holding) => false,
            Some(PollTimeout::NotReceiving) => has_asked,
            None => !activity.is_holding && (has_asked || !activity.has_ready_records),
        };
        if is_progress {
            (self.progress_at, self.exceeded) = (now, None);
        } else if ran_since(self.progress_at) >= self.max_interval {
            self.exceeded.get_or_insert(match activity.is_holding {
                true => PollTimeout::Holding,
                false => PollTimeout::NotReceiving,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::tests::SECOND;

    /// The timer's finding after each activity, if they are one interval apart.
    fn findings<const N: usize>(activities: [Activity; N]) -> [Option<PollTimeout>; N] {
        let mut now = Instant::now();
        let mut timer = PollTimer::new(SECOND, now);
        activities.map(|activity| {
            now += SECOND;
            timer.handle_activity(activity, |since| now - since, now);
            timer.exceeded().map(|(timeout, _)| timeout)
        })
    }

    #[test]
    fn only_settling_a_record_ends_a_timeout_for_holding_one() {
        let [mut holding, mut asking, mut settled] = [Activity::default(); 3];
        (
            holding.is_holding,
            asking.is_receiving,
            settled.counts.settlements,
        ) = (true, true, 1);
        let stuck = Some(PollTimeout::Holding);
        assert_eq!(findings([holding, asking, settled]), [stuck, stuck, None]);
    }

    #[test]
    fn not_asking_is_a_timeout_only_while_records_are_ready() {
        let [idle, mut ready, mut asking] = [Activity::default(); 3];
        (ready.has_ready_records, asking.is_receiving) = (true, true);
        let stuck = Some(PollTimeout::NotReceiving);
        assert_eq!(
            findings([idle, ready, idle, asking]),
            [None, stuck, stuck, None]
        );
    }
}
