//! A consumer's counters and gauges.

use super::PartitionHealth;
use crate::inbox::Inbox;

/// A consumer's or reader's figures at one moment. Counters run from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerMetrics {
    /// Records handed to the caller, repeats included.
    pub records_delivered: u64,
    /// Records acknowledged.
    pub records_acknowledged: u64,
    /// Records given back to be delivered again.
    pub records_retried: u64,
    /// Fetch requests sent.
    pub fetches: u64,
    /// Bytes of batches received, as they were on the wire.
    pub bytes_fetched: u64,
    /// Commits that succeeded.
    pub commits: u64,
    /// Attempts to commit that failed.
    pub commit_failures: u64,
    /// Times that partitions were gained.
    pub assignments: u64,
    /// Times that a partition was restarted for not advancing.
    pub restarts: u64,
    /// Problems that have started.
    pub problems_started: u64,
    /// Problems now.
    pub problems: usize,
    /// Partitions held now.
    pub partitions: usize,
    /// The sum of their lags now.
    pub lag: u64,
    /// Bytes charged to the memory budget now.
    pub bytes_buffered: usize,
}

impl ConsumerMetrics {
    pub(crate) fn of(inbox: &Inbox) -> Self {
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
            bytes_buffered: inbox.budget.used(),
            ..Self::default()
        }
    }
}
