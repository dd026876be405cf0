//! A producer's counters.

use super::pending::Totals;
use super::request::Request;
use crate::health::Readings;

/// What has gone to brokers, retries included.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    requests: u64,
    batches: u64,
    retries: u64,
    bytes: u64,
}

impl Traffic {
    pub(super) fn count(&mut self, request: &Request) {
        self.requests += 1;
        self.batches += request.parts.len() as u64;
        self.retries += request.parts.iter().filter(|p| p.attempt.is_retry).count() as u64;
        self.bytes += request.wire_size() as u64;
    }
}

/// A producer's counters at one moment. All but [`buffered_bytes`](Self::buffered_bytes) only grow.
#[derive(Clone, Debug)]
pub struct ProducerMetrics {
    pub(super) records: Totals,
    pub(super) traffic: Traffic,
    pub(super) buffered_bytes: usize,
    pub(super) problems_started: u64,
}

impl ProducerMetrics {
    pub(super) fn read(&self, readings: &mut Readings) {
        let (records, traffic) = (self.records, self.traffic);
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
        let buffered = self.buffered_bytes as u64;
        readings.gauge("steady_kafka_producer_buffered_bytes", Vec::new(), buffered);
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

    /// How much of the memory budget is in use.
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// How many health problems have started.
    pub fn problems_started(&self) -> u64 {
        self.problems_started
    }
}
