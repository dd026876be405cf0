//! What a producer's handles and its task share.
//!
//! Locks nest in one order: the accumulator, then the ledger, then a cell or the budget.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use steady_kafka_protocol::compression::Codec;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::accumulator::{Accumulator, Claim, Manner, Offer};
use super::backlog::Backlog;
use super::budget::Budget;
use super::ledger::Ledger;
use super::lookup::Patience;
use super::metrics::Traffic;
use super::transaction::Transactions;
use super::{Partitioner, Record};
use crate::cluster::Cluster;
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind};
use crate::health::{Finding, ProblemBoard, ProblemKind};
use crate::net::Pool;
use crate::task::{Task, lock};

/// By default a broker hangs up on a request over 100 MiB.
pub(super) const RECORD_MAX: usize = 99 << 20;

pub(super) struct Shared {
    pub(super) cluster: Cluster,
    pub(super) pool: Pool,
    pub(super) settings: ProducerSettings,
    pub(super) codec: Codec,
    /// The largest body of a batch with more than one record.
    pub(super) batch_max: usize,
    pub(super) partitioner: Option<Arc<dyn Partitioner>>,
    /// Set if every record belongs to a transaction.
    pub(super) transactions: Option<Arc<Transactions>>,
    pub(super) accumulator: Mutex<Accumulator>,
    pub(super) budget: Arc<Budget>,
    pub(super) backlog: Arc<Backlog>,
    pub(super) ledger: Ledger,
    pub(super) status: Mutex<Status>,
    /// Tells the sender that the accumulator has news.
    pub(super) wake: Notify,
    /// Tells callers that a look-up has ended, or the producer has.
    pub(super) changed: Notify,
    /// Callers wait for memory in turn.
    pub(super) turnstile: tokio::sync::Mutex<()>,
    /// Set when the task has ended, with the reason unless it was closed.
    pub(super) ended: OnceLock<Option<Error>>,
    /// Kept here, so that the task outlives the handles for as long as it has records.
    pub(super) task: OnceLock<Task>,
}

/// What the sender has found out.
pub(super) struct Status {
    pub(super) board: ProblemBoard,
    pub(super) traffic: Traffic,
    /// Whether the cluster refuses to give out a producer id.
    pub(super) lacks_identity: bool,
    /// Topics whose log is in format 0 or 1, though their brokers know format 2.
    pub(super) old_format: BTreeSet<Arc<str>>,
}

impl Shared {
    #[inline(always)]
    pub(super) fn offer<'a>(&self, record: &'a Record<'a>, manner: Manner) -> Offer<'a> {
        Offer {
            record,
            size: record.max_size(),
            hash: (self.settings.partitioning.unwrap_or_default()).hash(record.key),
            timestamp: record.timestamp,
            manner,
            claim: Claim::Newcomer,
        }
    }

    pub(super) fn record_max(&self) -> usize {
        self.budget.limit().min(RECORD_MAX)
    }

    pub(super) fn oversized(&self, size: usize) -> Error {
        let message = match self.budget.limit() {
            budget @ ..RECORD_MAX => format!(
                "a record of {size} bytes is larger than the producer's whole memory budget of {budget}. Raise memory.max.bytes, or send less"
            ),
            _ => format!("a record of {size} bytes is over the limit of {RECORD_MAX}. Send less"),
        };
        Error::new(ErrorKind::TooLarge, message)
    }

    pub(super) fn patience(&self) -> Patience {
        Patience {
            missing_topic: self.cluster.settings().client.missing_topic_timeout,
            no_answer: self.settings.delivery_timeout,
        }
    }

    /// Takes no more records, and has the sender end by `deadline` at the latest.
    pub(super) fn close_by(&self, deadline: Instant, error: Error) {
        let mut accumulator = lock(&self.accumulator);
        accumulator.closed.get_or_insert(error);
        let known = accumulator.news.close_by;
        accumulator.news.close_by = Some(known.map_or(deadline, |known| known.min(deadline)));
        accumulator.hurry(self);
        drop(accumulator);
        self.release_waiters();
    }

    /// Fails whatever is left with `error`. It is a `fault` unless the producer was closed.
    pub(super) fn end(&self, error: Error, fault: bool) {
        let mut accumulator = lock(&self.accumulator);
        accumulator.closed.get_or_insert_with(|| error.clone());
        accumulator.clear();
        drop(accumulator);
        self.ledger.abandon(&error);
        self.budget.trim();
        let (now, fault) = (Instant::now(), fault.then_some(error));
        let stopped = |cause| Finding {
            kind: ProblemKind::Stopped,
            cause,
            since: now,
        };
        lock(&self.status)
            .board
            .update(fault.clone().map(stopped), now);
        let _ = self.ended.set(fault);
        self.release_waiters();
    }

    fn release_waiters(&self) {
        self.changed.notify_waiters();
        self.budget.freed.notify_waiters();
    }
}

/// With the handles and the task gone, the log is the last place to say that records were lost.
impl Drop for Shared {
    fn drop(&mut self) {
        if let Err(error) = self.ledger.report() {
            tracing::warn!(
                target: "steady_kafka::producer",
                event = "dropped_with_failures",
                "a producer was dropped without being closed: {error}",
            );
        }
    }
}
