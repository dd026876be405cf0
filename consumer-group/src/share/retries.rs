//! When a released record is delivered again, and whether the handler is failing as a whole.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_client::internal::Backoff;
use tokio::time::Instant;

use super::{PROBLEM_MEMORY, RecordId};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// This many failures, of one record or of any records in a row, are a problem.
const REPEATED: u32 = 3;
/// Nothing is fetched while this many records are failing. That bounds the load that retries put on
/// a dependency which is down, and the number of records that lose a delivery to a restart.
pub(super) const MAX_RETRYING: usize = 500;

#[derive(Debug)]
struct ScheduledRetry {
    backoff: Backoff,
    first_failed: Instant,
    /// `None` while the application has the record.
    due: Option<Instant>,
    was_cut_short: bool,
}

/// The unsettled records from one broker that the application has released at least once.
#[derive(Debug)]
pub(super) struct RetrySchedule {
    retries: BTreeMap<RecordId, ScheduledRetry>,
    rng: fastrand::Rng,
}

impl RetrySchedule {
    pub fn new(seed: u64) -> Self {
        Self {
            retries: BTreeMap::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn len(&self) -> usize {
        self.retries.len()
    }

    pub fn records(&self) -> impl Iterator<Item = RecordId> {
        self.retries.keys().copied()
    }

    pub fn contains(&self, id: RecordId) -> bool {
        self.retries.contains_key(&id)
    }

    pub fn failed(&mut self, id: RecordId, now: Instant) {
        let retry = self.retries.entry(id).or_insert_with(|| ScheduledRetry {
            backoff: Backoff::new(FIRST_DELAY, LONGEST_DELAY, self.rng.u64(..)),
            first_failed: now,
            due: None,
            was_cut_short: false,
        });
        retry.due = Some(now + retry.backoff.next_delay());
    }

    pub fn forget(&mut self, id: RecordId) {
        self.retries.remove(&id);
    }

    /// The earliest retry and when it is due, which may be in the future.
    pub fn next(&self) -> Option<(Instant, RecordId)> {
        let turns = (self.retries.iter()).filter_map(|(&id, retry)| Some((retry.due?, id)));
        turns.min()
    }

    /// Notes that a record is delivered again, and returns how often it has failed.
    pub fn begin(&mut self, id: RecordId) -> u32 {
        self.retries.get_mut(&id).map_or(0, |retry| {
            retry.due = None;
            retry.backoff.failures()
        })
    }

    /// Ends the back-offs, because an outage is over. That is done only once for each record, or
    /// records that always fail would be tried again after every success of another.
    pub fn end_back_offs(&mut self, now: Instant) {
        for retry in self.retries.values_mut().filter(|r| !r.was_cut_short) {
            (retry.due, retry.was_cut_short) = (retry.due.map(|due| due.min(now)), true);
        }
    }

    /// The records that keep failing, with how often and since when.
    pub fn repeated(&self) -> impl Iterator<Item = (RecordId, u32, Instant)> {
        (self.retries.iter())
            .map(|(&id, retry)| (id, retry.backoff.failures(), retry.first_failed))
            .filter(|&(_, failures, _)| failures >= REPEATED)
    }
}

/// The deliveries that were released or handed back since one was last accepted or rejected.
#[derive(Debug, Default)]
pub(super) struct FailuresInARow {
    count: u32,
    first_and_last: Option<(Instant, Instant)>,
}

impl FailuresInARow {
    pub fn add(&mut self, now: Instant) {
        self.count = self.count.saturating_add(1);
        self.first_and_last.get_or_insert((now, now)).1 = now;
    }

    /// How many deliveries have failed and since when, if the handler is failing as a whole.
    pub fn outage(&self, now: Instant) -> Option<(u32, Instant)> {
        let (first, last) = self.first_and_last?;
        (self.count >= REPEATED && now < last + PROBLEM_MEMORY).then_some((self.count, first))
    }
}
