//! A consumer's counters and gauges.

use super::PartitionHealth;
use crate::inbox::Inbox;

/// A consumer's or reader's figures at one moment. Counters run from its start.
#[derive(Clone, Debug)]
pub struct ConsumerMetrics {
    records_delivered: u64,
    records_acknowledged: u64,
    records_retried: u64,
    fetches: u64,
    bytes_fetched: u64,
    commits: u64,
    commit_failures: u64,
    assignments: u64,
    restarts: u64,
    problems_started: u64,
    problems: usize,
    partitions: usize,
    lag: u64,
    buffered_bytes: usize,
}

impl ConsumerMetrics {
    /// Records handed to the caller, repeats included.
    pub fn records_delivered(&self) -> u64 {
        self.records_delivered
    }

    /// Records acknowledged.
    pub fn records_acknowledged(&self) -> u64 {
        self.records_acknowledged
    }

    /// Records given back to be delivered again.
    pub fn records_retried(&self) -> u64 {
        self.records_retried
    }

    /// Fetch requests sent.
    pub fn fetches(&self) -> u64 {
        self.fetches
    }

    /// Bytes of batches received, as they were on the wire.
    pub fn bytes_fetched(&self) -> u64 {
        self.bytes_fetched
    }

    /// Commits that succeeded.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// Attempts to commit that failed.
    pub fn commit_failures(&self) -> u64 {
        self.commit_failures
    }

    /// Times that partitions were gained.
    pub fn assignments(&self) -> u64 {
        self.assignments
    }

    /// Times that a partition was restarted for not advancing.
    pub fn restarts(&self) -> u64 {
        self.restarts
    }

    /// Problems that have started.
    pub fn problems_started(&self) -> u64 {
        self.problems_started
    }

    /// Problems now.
    pub fn problems(&self) -> usize {
        self.problems
    }

    /// Partitions held now.
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// The sum of their lags now.
    pub fn lag(&self) -> u64 {
        self.lag
    }

    /// Bytes charged to the memory budget now.
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    pub(crate) fn of(inbox: &Inbox, problems: usize, problems_started: u64) -> Self {
        let (counters, partitions) = (&inbox.counters, PartitionHealth::all(inbox));
        Self {
            records_delivered: counters.delivered,
            records_acknowledged: counters.acknowledged,
            records_retried: counters.retried,
            fetches: counters.fetches,
            bytes_fetched: counters.fetched_bytes,
            commits: counters.commits,
            commit_failures: counters.failed_commits,
            assignments: counters.assignments,
            restarts: counters.restarts,
            partitions: partitions.len(),
            lag: partitions
                .iter()
                .filter_map(PartitionHealth::lag)
                .fold(0, u64::saturating_add),
            buffered_bytes: inbox.budget.used(),
            problems,
            problems_started,
        }
    }
}
