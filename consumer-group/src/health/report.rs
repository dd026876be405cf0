//! One look at everything that is wrong, and whether it adds up to a stall.
//!
//! Every duration here counts only the time in which this process ran. So a process that was frozen
//! blames neither a broker nor a handler when it wakes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Finding, OngoingError, PauseDetector};
use steady_kafka_client::{ErrorKind, ProblemKind, TopicPartition};
use tokio::time::Instant;

use crate::buffer::{AssignedPartition, PartitionId, Stall};
use crate::settings::ConsumerSettings;

/// How many pauses are remembered. Older ones count as time in which the process ran.
const PAUSES_KEPT: usize = 64;

/// How long each kind of fault may last before it is a problem. Most heal by themselves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// Requests that keep failing.
    pub(crate) failure: Duration,
    /// A request that gets no answer.
    pub(crate) silence: Duration,
    /// A partition that does not move.
    pub(crate) standstill: Duration,
    /// A record that is not settled.
    pub(crate) handler: Duration,
    pub(crate) stall: Duration,
}

impl Timeouts {
    pub(crate) fn new(settings: &ConsumerSettings) -> Self {
        let stall = settings.stall_timeout;
        let silence = stall.min(Duration::from_secs(10));
        Self {
            failure: stall.min(Duration::from_secs(5)),
            silence,
            // Later than the others, so that a known cause is named first.
            standstill: (stall / 2).max(silence + settings.fetch_max_wait + Duration::from_secs(2)),
            handler: settings.max_poll_interval,
            stall,
        }
    }
}

/// The pauses of this process, as one driver has seen them.
#[derive(Debug)]
pub(crate) struct RunningTime {
    detector: PauseDetector,
    /// When each pause ended, and its length.
    pauses: VecDeque<(Instant, Duration)>,
}

impl RunningTime {
    pub(crate) fn new(now: Instant) -> Self {
        let (detector, pauses) = (PauseDetector::new(now), VecDeque::new());
        Self { detector, pauses }
    }

    /// The driver is awake, as it must be at least once a second. Returns whether a pause has just ended.
    pub(crate) fn observe(&mut self, now: Instant) -> bool {
        let pause = self.detector.observe(now);
        if !pause.is_zero() {
            self.pauses.truncate(PAUSES_KEPT - 1);
            self.pauses.push_front((now, pause));
        }
        !pause.is_zero()
    }

    /// For how long the process ran from `since` to `now`.
    pub(crate) fn between(&self, since: Instant, now: Instant) -> Duration {
        let later = self.pauses.iter().take_while(|&&(end, _)| end > since);
        let paused = later.map(|&(end, length)| length.min(end - since)).sum();
        (now - since).saturating_sub(paused)
    }
}

#[derive(Debug)]
pub(crate) struct Report<'a> {
    pub(crate) now: Instant,
    pub(crate) timeouts: Timeouts,
    /// The logs that a member which stops at the end has to read.
    pub(crate) logs_to_read: Option<Arc<BTreeMap<TopicPartition, Range<i64>>>>,
    running: &'a RunningTime,
    pub(super) findings: Vec<Finding>,
    /// What is in the way of each partition that cannot advance.
    pub(super) stuck: BTreeMap<PartitionId, ProblemKind>,
    /// The oldest finding that keeps the whole consumer from working.
    blocker: Option<Finding>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(timeouts: Timeouts, running: &'a RunningTime, now: Instant) -> Self {
        Self {
            now,
            timeouts,
            logs_to_read: None,
            running,
            findings: Vec::new(),
            stuck: BTreeMap::new(),
            blocker: None,
        }
    }

    /// Whether the process has run for `limit` since `since`.
    pub(crate) fn has_lasted(&self, since: Instant, limit: Duration) -> bool {
        self.running.between(since, self.now) >= limit
    }

    /// Tells for how long the process has run since a moment, while findings are being added.
    pub(crate) fn clock(&self) -> impl Fn(Instant) -> Duration + use<'a> {
        let (running, now) = (self.running, self.now);
        move |since| running.between(since, now)
    }

    /// Whether an error has gone on for long enough to be a problem.
    pub(crate) fn is_lasting(&self, error: &OngoingError) -> bool {
        self.has_lasted(error.since, self.timeouts.failure)
    }

    /// Whether a member that stops at the end has delivered all that it must of `partition`.
    pub(super) fn is_at_end(&self, partition: &AssignedPartition) -> bool {
        let log = (self.logs_to_read.as_ref()).and_then(|logs| logs.get(partition.name()));
        (log.zip(partition.undelivered())).is_some_and(|(log, next)| next.offset >= log.end)
    }

    pub(crate) fn add(&mut self, finding: Finding, blocks_everything: bool) {
        if blocks_everything {
            self.block(finding.clone());
        }
        self.findings.push(finding);
    }

    pub(super) fn block(&mut self, finding: Finding) {
        if (self.blocker.as_ref()).is_none_or(|known| finding.since < known.since) {
            self.blocker = Some(finding);
        }
    }

    /// The error for a consumer that has been unable to work for the stall timeout.
    pub(crate) fn stall(&self, settlements: u64) -> Option<Stall> {
        let blocker = self.blocker.as_ref()?;
        let lasted = self.running.between(blocker.since, self.now);
        let is_the_applications = matches!(
            blocker.kind,
            ProblemKind::HandlerStuck | ProblemKind::HeldRecords
        );
        (lasted >= self.timeouts.stall).then(|| {
            let seconds = lasted.as_secs();
            let context = format_args!("the consumer has been unable to work for {seconds} s");
            Stall {
                error: (blocker.cause.clone().context(context)).with_kind(ErrorKind::Stalled),
                settlements: is_the_applications.then_some(settlements),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_against_nothing_that_began_before_or_during_it() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut running = RunningTime::new(start);
        let resumed = (1..=5).chain(75..=80).filter(|&s| running.observe(at(s)));
        assert!(resumed.eq([75]));
        let ran = |since| running.between(at(since), at(80)).as_secs();
        assert_eq!([ran(0), ran(40), ran(77)], [10, 5, 3]);
    }
}
