//! A producer's counters and histograms.

use std::time::Duration;

use super::pending::Totals;
use super::request::Request;
use crate::health::{Histogram, Readings, Sizes, TimingTotals, Timings};

/// What has gone to brokers, retries included.
#[derive(Clone, Debug, Default)]
pub(super) struct Traffic {
    requests: u64,
    batches: u64,
    retries: u64,
    bytes: u64,
    batch_sizes: Sizes,
}

impl Traffic {
    pub(super) fn count(&mut self, request: &Request, timings: &Timings) {
        self.requests += 1;
        self.batches += request.parts.len() as u64;
        self.retries += request.parts.iter().filter(|p| p.attempt.is_retry).count() as u64;
        self.bytes += request.wire_size() as u64;
        for part in &request.parts {
            self.batch_sizes.record(part.wire_size());
        }
        timings.record_queue_times(request.parts.iter().map(|part| part.attempt.queue_time));
    }
}

/// A producer's figures at one moment. All but [`buffered_bytes`](Self::buffered_bytes) only grow.
///
/// ```no_run
/// # fn example(producer: steady_kafka_client::Producer) {
/// let metrics = producer.metrics();
/// let p99 = metrics.request_latency().quantile(0.99);
/// println!("{} records stored, p99 latency {p99:?} s", metrics.records_stored());
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ProducerMetrics {
    pub(super) records: Totals,
    pub(super) traffic: Traffic,
    pub(super) timings: TimingTotals,
    pub(super) buffered_bytes: usize,
    pub(super) memory_max_bytes: usize,
    pub(super) problems_started: u64,
}

impl ProducerMetrics {
    pub(super) fn read(&self, readings: &mut Readings) {
        let (records, traffic) = (self.records, &self.traffic);
        let mut count = |name, total| readings.counter(name, total);
        count("steady_kafka_producer_records_stored_total", records.stored);
        count(
            "steady_kafka_producer_records_not_stored_total",
            records.not_stored,
        );
        count(
            "steady_kafka_producer_records_unknown_total",
            records.unknown,
        );
        count(
            "steady_kafka_producer_requests_sent_total",
            traffic.requests,
        );
        count("steady_kafka_producer_batches_sent_total", traffic.batches);
        count(
            "steady_kafka_producer_batches_retried_total",
            traffic.retries,
        );
        count("steady_kafka_producer_sent_bytes_total", traffic.bytes);
        let throttled = self.throttle_time().as_millis() as u64;
        count(
            "steady_kafka_producer_throttle_milliseconds_total",
            throttled,
        );
        readings.histogram(
            "steady_kafka_producer_request_latency_seconds",
            self.request_latency(),
        );
        readings.histogram("steady_kafka_producer_batch_size_bytes", self.batch_size());
        // Judged here, since in a sum over several producers an idle one would hide a full one.
        let is_full = self.buffered_bytes > self.memory_max_bytes / 3 * 2;
        readings.gauge(
            "steady_kafka_producer_memory_full",
            Vec::new(),
            is_full.into(),
        );
        let buffered = self.buffered_bytes as u64;
        readings.gauge("steady_kafka_producer_buffered_bytes", Vec::new(), buffered);
    }

    /// The id by which the cluster knows this producer's metrics (KIP-714). A broker that takes metrics assigns
    /// it about a second after the start. With any other, or `enable.metrics.push=false`, there is none.
    pub fn client_instance_id(&self) -> Option<String> {
        self.timings.instance_id.map(|id| id.to_string())
    }

    /// Records that were stored.
    pub fn records_stored(&self) -> u64 {
        self.records.stored
    }

    /// Records that were taken, and then failed for certain.
    pub fn records_not_stored(&self) -> u64 {
        self.records.not_stored
    }

    /// Records that failed, and may have been stored all the same.
    pub fn records_unknown(&self) -> u64 {
        self.records.unknown
    }

    /// Produce requests sent.
    pub fn requests_sent(&self) -> u64 {
        self.traffic.requests
    }

    /// Batches sent, retries included.
    pub fn batches_sent(&self) -> u64 {
        self.traffic.batches
    }

    /// How many of those were retries.
    pub fn batches_retried(&self) -> u64 {
        self.traffic.retries
    }

    /// Bytes of batches sent, after compression.
    pub fn bytes_sent(&self) -> u64 {
        self.traffic.bytes
    }

    /// The bytes of each batch sent, after compression. A retry counts again.
    pub fn batch_size(&self) -> &Histogram {
        self.traffic.batch_sizes.histogram()
    }

    /// The seconds from handing each Produce request to its connection until the end of its reply.
    /// A request that gets no reply is not counted.
    pub fn request_latency(&self) -> &Histogram {
        self.timings.request_latency.histogram()
    }

    /// The sum of the times for which brokers have throttled it, for exceeding a quota.
    pub fn throttle_time(&self) -> Duration {
        self.timings.throttle_time
    }

    /// How much of the memory budget is in use.
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// How many health problems have started.
    pub fn problems_started(&self) -> u64 {
        self.problems_started
    }
}
