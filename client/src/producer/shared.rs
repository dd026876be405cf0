//! What a producer's handles and its task share.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::Interceptor;
use super::accumulator::Accumulator;
use super::metrics::{ProducerMetrics, Traffic};
use super::sender::Downgrades;
use super::timeouts::Timeouts;
use super::transaction::Transactions;
use crate::cluster::Cluster;
use crate::codec_outages::CodecOutages;
use crate::config::ProducerSettings;
use crate::error::{Annotate, Error, ErrorKind};
use crate::health::{Finding, ProblemBoard, ProblemKind};
use crate::net::Pool;
use crate::task::{Task, lock};

pub(super) struct Shared {
    pub(super) cluster: Cluster,
    pub(super) pool: Pool,
    pub(super) settings: ProducerSettings,
    pub(super) interceptors: Vec<Arc<dyn Interceptor>>,
    pub(super) timeouts: Timeouts,
    /// Set if every record belongs to a transaction.
    pub(super) transactions: Option<Arc<Transactions>>,
    pub(super) accumulator: Accumulator,
    pub(super) status: Mutex<Status>,
    pub(super) codec_outages: Arc<CodecOutages>,
    /// Set when the task has ended, with the reason unless it was closed.
    pub(super) ended: SetOnce<Option<Error>>,
    /// Kept here, so that the task outlives the handles for as long as it has records.
    pub(super) task: OnceLock<Task>,
}

/// What the task has found out.
pub(super) struct Status {
    pub(super) board: ProblemBoard,
    pub(super) traffic: Traffic,
    pub(super) downgrades: Downgrades,
}

impl Shared {
    pub(super) fn metrics(&self) -> ProducerMetrics {
        let records = self.accumulator.pending().totals();
        let timings = self.cluster.timings().totals();
        let (buffered_bytes, status) = (self.accumulator.pool().charged(), lock(&self.status));
        ProducerMetrics {
            records,
            traffic: status.traffic.clone(),
            timings,
            memory_max_bytes: self.settings.memory_max_bytes,
            buffered_bytes,
            problems_started: status.board.started() + self.codec_outages.started(),
        }
    }

    /// Takes no more records, and has the task end within `limit`, not counting pauses of this process.
    pub(super) fn close_within(&self, limit: Duration) {
        let closed = Error::new(ErrorKind::Closed, "the producer has been closed");
        self.accumulator.close_within(limit, closed.fatal());
    }

    /// Fails whatever is left with `error`. That is a `fault` unless the producer was closed.
    pub(super) fn end(&self, error: Error, fault: bool) {
        // A producer that is closed and has no records has only not yet noticed that it is done.
        let pending = self.accumulator.pending();
        let is_done = pending.check_open().is_err() && pending.is_settled();
        self.accumulator.abandon(&error);
        let (now, fault) = (Instant::now(), (fault && !is_done).then_some(error));
        let (kind, since) = (ProblemKind::Stopped, now);
        let stopped = fault.clone().map(|cause| Finding { kind, cause, since });
        lock(&self.status).board.update(stopped, now);
        let _ = self.ended.set(fault);
    }
}

/// With the handles and the task gone, the log is the last place to say that records were lost.
impl Drop for Shared {
    fn drop(&mut self) {
        if let Err(error) = self.accumulator.pending().report() {
            tracing::warn!(
                target: "steady_kafka::producer",
                event = "dropped_with_failures",
                "a producer was dropped without being closed: {error}",
            );
        }
    }
}
