//! A consumer's counters, gauges and histograms.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::Histogram;
use steady_kafka_client::internal::{
    Durations, MemberStatus, MetricsSource, Readings, TimingTotals,
};

use super::PartitionHealth;
use crate::buffer::{ConsumerState, DriverCounts, FetchBuffer, Ownership, Shared};
use crate::settings::ConsumerSettings;

/// A consumer's or reader's figures at one moment. Counters and histograms run from its start.
///
/// ```no_run
/// # fn example(control: steady_kafka_consumer_group::Control) {
/// let metrics = control.metrics();
/// println!("{} records acknowledged, lag {}", metrics.records_acknowledged(), metrics.lag());
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ConsumerMetrics {
    records_delivered: u64,
    records_acknowledged: u64,
    records_retried: u64,
    counts: DriverCounts,
    timings: TimingTotals,
    handler_times: Durations,
    problems_started: u64,
    problems: usize,
    /// How many partitions of each topic are held, and the sum of their lags.
    topics: BTreeMap<String, (usize, u64)>,
    buffered_bytes: usize,
}

impl ConsumerMetrics {
    /// The id by which the cluster knows this consumer's metrics (KIP-714). A broker that takes metrics assigns
    /// it about a second after the start. With any other, or `enable.metrics.push=false`, there is none.
    pub fn client_instance_id(&self) -> Option<String> {
        self.timings.instance_id.map(|id| id.to_string())
    }

    /// Records handed to the caller, repeats included.
    pub fn records_delivered(&self) -> u64 {
        self.records_delivered
    }

    /// Records acknowledged.
    pub fn records_acknowledged(&self) -> u64 {
        self.records_acknowledged
    }

    /// Records given back to be delivered again, and those that a runner's handler failed at.
    pub fn records_retried(&self) -> u64 {
        self.records_retried
    }

    /// Records that a [runner](crate::Runner) has stored in a retry topic.
    pub fn retry_topic_records(&self) -> u64 {
        self.counts.sent_to_retry_topics
    }

    /// Records that a [runner](crate::Runner) has stored in its dead-letter topic.
    pub fn dead_letters(&self) -> u64 {
        self.counts.dead_letters
    }

    /// The seconds that each call of a [runner](crate::Runner)'s handler took, whatever its result.
    ///
    /// The first 1,000 calls of each second are all timed. Of the rest about one in 32 is, and is
    /// counted for those before it, so the count may be up to 62 calls behind.
    pub fn handler_time(&self) -> &Histogram {
        self.handler_times.histogram()
    }

    /// The seconds from sending each Fetch request until the end of its reply. That includes the
    /// time for which a broker waits for records to arrive.
    pub fn fetch_latency(&self) -> &Histogram {
        self.timings.request_latency.histogram()
    }

    /// The seconds from sending each OffsetCommit request until its reply.
    pub fn commit_latency(&self) -> &Histogram {
        self.timings.commit_latency.histogram()
    }

    /// The sum of the times for which brokers have throttled it, for exceeding a quota.
    pub fn throttle_time(&self) -> Duration {
        self.timings.throttle_time
    }

    /// Fetch requests sent.
    pub fn fetches(&self) -> u64 {
        self.counts.fetches
    }

    /// Bytes of batches received, as they were on the wire.
    pub fn bytes_fetched(&self) -> u64 {
        self.counts.fetched_bytes
    }

    /// Commits that succeeded.
    pub fn commits(&self) -> u64 {
        self.counts.commits
    }

    /// Attempts to commit that failed.
    pub fn commit_failures(&self) -> u64 {
        self.counts.failed_commits
    }

    /// Times that partitions were gained.
    pub fn assignments(&self) -> u64 {
        self.counts.assignments
    }

    /// Times that a partition was restarted for not advancing.
    pub fn restarts(&self) -> u64 {
        self.counts.restarts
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
        self.topics.values().map(|&(count, _)| count).sum()
    }

    /// The sum of their lags now.
    pub fn lag(&self) -> u64 {
        (self.topics.values()).fold(0, |sum, &(_, lag)| sum.saturating_add(lag))
    }

    /// Bytes charged to the memory budget now.
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// `problems` are those that it has now, and those that have started.
    pub(crate) fn of(
        state: &ConsumerState,
        timings: TimingTotals,
        handler_times: Durations,
        (problems, problems_started): (usize, u64),
    ) -> Self {
        let deliveries = state.buffer.counts();
        let topics = by_topic(&state.buffer).into_iter();
        Self {
            records_delivered: deliveries.delivered,
            records_acknowledged: deliveries.acknowledged,
            records_retried: deliveries.retried,
            counts: state.counts,
            timings,
            handler_times,
            topics: topics.map(|(name, it)| (name.to_owned(), it)).collect(),
            buffered_bytes: state.buffer.window.usage().total(),
            problems,
            problems_started,
        }
    }

    /// The same figures for the `metrics` crate. Problems are published by their board.
    pub(crate) fn read(&self, readings: &mut Readings) {
        let counts = self.counts;
        let throttled = self.throttle_time().as_millis() as u64;
        #[rustfmt::skip]
        let counters = [
            ("steady_kafka_consumer_records_delivered_total", self.records_delivered),
            ("steady_kafka_consumer_records_acknowledged_total", self.records_acknowledged),
            ("steady_kafka_consumer_records_retried_total", self.records_retried),
            ("steady_kafka_consumer_retry_topic_records_total", counts.sent_to_retry_topics),
            ("steady_kafka_consumer_dead_letters_total", counts.dead_letters),
            ("steady_kafka_consumer_fetches_total", counts.fetches),
            ("steady_kafka_consumer_fetched_bytes_total", counts.fetched_bytes),
            ("steady_kafka_consumer_commits_total", counts.commits),
            ("steady_kafka_consumer_commit_failures_total", counts.failed_commits),
            ("steady_kafka_consumer_assignments_total", counts.assignments),
            ("steady_kafka_consumer_restarts_total", counts.restarts),
            ("steady_kafka_consumer_throttle_milliseconds_total", throttled),
        ];
        for (name, total) in counters {
            readings.counter(name, total);
        }
        readings.histogram(
            "steady_kafka_consumer_fetch_latency_seconds",
            self.fetch_latency(),
        );
        readings.histogram(
            "steady_kafka_consumer_commit_latency_seconds",
            self.commit_latency(),
        );
        readings.histogram("steady_kafka_consumer_handler_seconds", self.handler_time());
        let buffered = self.buffered_bytes as u64;
        readings.gauge("steady_kafka_consumer_buffered_bytes", Vec::new(), buffered);
        // By topic, since a series for each partition would outlive every rebalance.
        for (topic, &(count, lag)) in &self.topics {
            let labels = vec![("topic", topic.clone())];
            readings.gauge("steady_kafka_consumer_lag", labels.clone(), lag);
            readings.gauge("steady_kafka_consumer_partitions", labels, count as u64);
        }
    }
}

/// What a consumer or reader tells a cluster that subscribes to its metrics, beside its timings.
pub(crate) fn metrics_source(
    group: Option<&str>,
    settings: &ConsumerSettings,
    shared: &Arc<Shared>,
) -> MetricsSource {
    let shared = shared.clone();
    let status = move || {
        shared.with(|state| MemberStatus {
            partitions: by_topic(&state.buffer).values().map(|it| it.0).sum(),
            member_id: state.group.identity().map(|it| it.member_id().to_owned()),
        })
    };
    MetricsSource::Consumer {
        group: group.map(String::from),
        instance_id: group.and(settings.instance_id.clone()),
        status: Box::new(status),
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
