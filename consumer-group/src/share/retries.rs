//! When a released record is delivered again, and whether the handler is failing as a whole.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_client::internal::Backoff;
use tokio::time::Instant;

use super::RecordId;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// This many failures, of one record or of any records in a row, are a problem.
const REPEATED: u32 = 3;
/// How long failures in a row count as a problem when no delivery follows them.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);

#[derive(Debug)]
struct Retry {
    backoff: Backoff,
    first_failed: Instant,
    /// `None` while the application has the record.
    due: Option<Instant>,
    was_hastened: bool,
}

/// The unsettled records from one broker that the application has released at least once.
#[derive(Debug)]
pub(super) struct RetrySchedule {
    retries: BTreeMap<RecordId, Retry>,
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
        let retry = self.retries.entry(id).or_insert_with(|| Retry {
            backoff: Backoff::new(FIRST_DELAY, LONGEST_DELAY, self.rng.u64(..)),
            first_failed: now,
            due: None,
            was_hastened: false,
        });
        retry.due = Some(now + retry.backoff.next_delay());
    }

    pub fn forget(&mut self, id: RecordId) {
        self.retries.remove(&id);
    }

    /// The next record's turn, which may still be to come.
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
    pub fn hasten(&mut self, now: Instant) {
        for retry in self.retries.values_mut().filter(|r| !r.was_hastened) {
            (retry.due, retry.was_hastened) = (retry.due.map(|due| due.min(now)), true);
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
#[derive(Clone, Copy, Debug)]
pub(super) struct FailuresInARow {
    pub count: u32,
    pub first: Instant,
    last: Instant,
}

impl FailuresInARow {
    pub fn note(failures: &mut Option<Self>, now: Instant) {
        let (count, first) = failures.map_or((0, now), |known| (known.count, known.first));
        *failures = Some(Self {
            count: count.saturating_add(1),
            first,
            last: now,
        });
    }

    pub fn is_outage(&self, now: Instant) -> bool {
        self.count >= REPEATED && now < self.last + FAILURE_MEMORY
    }
}
