//! The lock that a table's task and its handles share, and waiting for the table.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use steady_kafka_client::internal::Stopwatch;
use steady_kafka_client::{Error, Result};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::state::{Round, TableState};

/// How often a caller that waits for the table looks for what holds it up.
const STALL_CHECK: Duration = Duration::from_secs(1);

pub(super) struct SharedTable {
    pub(super) topic: Arc<str>,
    state: RwLock<TableState>,
    /// Wakes callers after a checkpoint or a failure.
    settled: Notify,
    /// Wakes the task for a checkpoint.
    pub(super) requested: Notify,
}

impl SharedTable {
    pub(super) fn new(topic: Arc<str>, state: TableState) -> Self {
        Self {
            topic,
            state: RwLock::new(state),
            settled: Notify::new(),
            requested: Notify::new(),
        }
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, TableState> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn write(&self) -> RwLockWriteGuard<'_, TableState> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn complete(&self, round: Round) {
        self.write().complete(round);
        self.settled.notify_waiters();
    }

    pub(super) fn fail(&self, error: Error) {
        self.write().fail(error, Instant::now());
        self.settled.notify_waiters();
    }

    /// Waits until the table answers, and a checkpoint has answered `request`.
    pub(super) async fn wait_until_ready(&self, request: u64) -> Result<()> {
        let mut stopwatch = Stopwatch::start();
        loop {
            let settled = self.settled.notified();
            if (self.read()).has_answered(request, stopwatch.elapsed(), Instant::now())? {
                return Ok(());
            }
            let _ = tokio::time::timeout(STALL_CHECK, settled).await;
        }
    }
}
