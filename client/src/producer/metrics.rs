//! A producer's counters.

use super::ledger::Totals;
use super::shared::Shared;
use crate::health::Readings;
use crate::task::lock;

/// What has gone to brokers, retries included.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    pub(super) requests: u64,
    pub(super) batches: u64,
    pub(super) retries: u64,
    pub(super) bytes: u64,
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
    pub(super) fn of(shared: &Shared) -> Self {
        let (records, buffered_bytes) = (shared.ledger.totals(), shared.budget.charged());
        let status = lock(&shared.status);
        Self {
            records,
            traffic: status.traffic,
            buffered_bytes,
            problems_started: status.board.started(),
        }
    }

    pub(super) fn read(&self, readings: &mut Readings) {
        let Self {
            records, traffic, ..
        } = self;
        for (name, total) in [
            ("steady_kafka_producer_records_stored_total", records.stored),
            (
                "steady_kafka_producer_records_not_stored_total",
                records.not_stored,
            ),
            (
                "steady_kafka_producer_records_unknown_total",
                records.unknown,
            ),
            (
                "steady_kafka_producer_requests_sent_total",
                traffic.requests,
            ),
            ("steady_kafka_producer_batches_sent_total", traffic.batches),
            (
                "steady_kafka_producer_batches_retried_total",
                traffic.retries,
            ),
            ("steady_kafka_producer_sent_bytes_total", traffic.bytes),
        ] {
            readings.counter(name, total);
        }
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
