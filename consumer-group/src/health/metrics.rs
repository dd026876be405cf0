//! A consumer's counters and gauges.

use std::collections::BTreeMap;

use steady_kafka_client::internal::Readings;

use super::PartitionHealth;
use crate::buffer::{ConsumerState, FetchBuffer, Ownership};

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

    pub(crate) fn of(state: &ConsumerState, problems: usize, problems_started: u64) -> Self {
        let (deliveries, counters) = (state.buffer.counts(), state.counts);
        let topics = by_topic(&state.buffer);
        Self {
            records_delivered: deliveries.delivered,
            records_acknowledged: deliveries.acknowledged,
            records_retried: deliveries.retried,
            fetches: counters.fetches,
            bytes_fetched: counters.fetched_bytes,
            commits: counters.commits,
            commit_failures: counters.failed_commits,
            assignments: counters.assignments,
            restarts: counters.restarts,
            partitions: topics.values().map(|&(count, _)| count).sum(),
            lag: (topics.values()).fold(0, |sum: u64, &(_, lag)| sum.saturating_add(lag)),
            buffered_bytes: state.buffer.window.usage().total(),
            problems,
            problems_started,
        }
    }
}

/// The same figures for the `metrics` crate. Problems are published by their board.
pub(crate) fn read(state: &ConsumerState, readings: &mut Readings) {
    let (deliveries, counters) = (state.buffer.counts(), state.counts);
    for (name, total) in [
        (
            "steady_kafka_consumer_records_delivered_total",
            deliveries.delivered,
        ),
        (
            "steady_kafka_consumer_records_acknowledged_total",
            deliveries.acknowledged,
        ),
        (
            "steady_kafka_consumer_records_retried_total",
            deliveries.retried,
        ),
        ("steady_kafka_consumer_fetches_total", counters.fetches),
        (
            "steady_kafka_consumer_fetched_bytes_total",
            counters.fetched_bytes,
        ),
        ("steady_kafka_consumer_commits_total", counters.commits),
        (
            "steady_kafka_consumer_commit_failures_total",
            counters.failed_commits,
        ),
        (
            "steady_kafka_consumer_assignments_total",
            counters.assignments,
        ),
        ("steady_kafka_consumer_restarts_total", counters.restarts),
    ] {
        readings.counter(name, total);
    }
    let buffered = state.buffer.window.usage().total() as u64;
    readings.gauge("steady_kafka_consumer_buffered_bytes", Vec::new(), buffered);
    // By topic, since a series for each partition would outlive every rebalance.
    for (topic, (count, lag)) in by_topic(&state.buffer) {
        let labels = vec![("topic", topic.to_owned())];
        readings.gauge("steady_kafka_consumer_lag", labels.clone(), lag);
        readings.gauge("steady_kafka_consumer_partitions", labels, count as u64);
    }
}

/// How many partitions of each topic are held, and the sum of their lags. Idle ones have none.
fn by_topic(buffer: &FetchBuffer) -> BTreeMap<&str, (usize, u64)> {
    let counts = buffer.partitions().per_topic().iter();
    let mut topics: BTreeMap<_, _> = counts
        .map(|(name, &count)| (&**name, (count, 0u64)))
        .collect();
    for partition in buffer.partitions().active() {
        let (count, lag) = topics.entry(partition.name().topic()).or_default();
        match partition.ownership() {
            Ownership::Lost => *count -= 1,
            _ => *lag = lag.saturating_add(PartitionHealth::of(partition, None).lag().unwrap_or(0)),
        }
    }
    topics
}
