//! A producer's counters.

use super::ledger::Totals;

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
