//! Steering a consumer or reader from any task.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Cluster, DEFAULT_SHUTDOWN, FAR, Stopwatch, lock};
use steady_kafka_client::{Error, ErrorKind, Outcome, Result, TopicPartition};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::buffer::{Ownership, Shared};
use crate::health::{ConsumerMetrics, Health, PartitionHealth, Published, Timeouts};
use crate::position::{OffsetStore, Position};

/// A handle that watches and steers a consumer or reader while another task receives from it.
///
/// Cheap to clone. Only [`commit`](Self::commit) waits; nothing else does any I/O.
#[derive(Clone)]
pub struct Control {
    pub(crate) shared: Arc<Shared>,
    pub(crate) published: Arc<Mutex<Published>>,
    pub(crate) cluster: Cluster,
    pub(crate) timeouts: Timeouts,
    /// `None` for a reader.
    pub(crate) store: Option<OffsetStore>,
}

impl Control {
    /// Its problems, and the state and lag of each of its partitions.
    pub fn health(&self) -> Health {
        let published = lock(&self.published);
        let problems = published.problems(self.timeouts.standstill, Instant::now());
        let stuck = published.stuck().clone();
        drop(published);
        let partitions = self
            .shared
            .with(|state| PartitionHealth::all(&state.buffer, &stuck));
        Health {
            problems,
            partitions,
            links: self.cluster.links(),
        }
    }

    /// Its counters and gauges.
    pub fn metrics(&self) -> ConsumerMetrics {
        let published = lock(&self.published);
        let problems = published.problems(self.timeouts.standstill, Instant::now());
        let started = published.problems_started();
        drop(published);
        self.shared
            .with(|state| ConsumerMetrics::of(state, problems.len(), started))
    }

    /// Delivers no more of a partition until it is resumed. The pause outlasts rebalances, and may
    /// be set before the partition is assigned.
    pub fn pause(&self, partition: &TopicPartition) {
        self.shared
            .with(|state| state.buffer.set_paused(Some(partition), true));
    }

    /// Ends the pause of a partition.
    pub fn resume(&self, partition: &TopicPartition) {
        self.shared
            .with(|state| state.buffer.set_paused(Some(partition), false));
    }

    /// Pauses every partition, also those assigned later. A member keeps its place in its group.
    pub fn pause_all(&self) {
        self.shared
            .with(|state| state.buffer.set_paused(None, true));
    }

    /// Ends every pause.
    pub fn resume_all(&self) {
        self.shared
            .with(|state| state.buffer.set_paused(None, false));
    }

    /// Moves a partition. Its next record comes from `position`, which a group also commits.
    /// Acknowledgements of records that were delivered before no longer count.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownPartition`] if it does not hold that partition.
    pub fn seek(&self, partition: &TopicPartition, position: impl Into<Position>) -> Result<()> {
        let position = position.into();
        let moved = self.shared.with(|state| {
            let held = state.buffer.partitions().named(partition);
            let id = held.filter(|it| it.ownership() == Ownership::Owned)?.id();
            state.buffer.update(id, |held| held.seek(position))
        });
        moved.ok_or_else(|| {
            let message = format!("{partition} is not being read here");
            Error::new(ErrorKind::UnknownPartition, message)
                .with_partition(partition.topic(), partition.partition())
        })
    }

    /// Commits now what has been acknowledged in the partitions that the member holds.
    ///
    /// # Errors
    ///
    /// The coordinator's refusal, the loss of the partitions, or a timeout after the stall timeout.
    /// [`ErrorKind::Config`] for a reader, a pipe or external offsets, where there is no such commit.
    ///
    /// # Cancellation
    ///
    /// The commit goes ahead.
    pub async fn commit(&self) -> Result<()> {
        if self.store != Some(OffsetStore::Group) {
            let message =
                "there is no commit to ask for in a reader, in a pipe, or with external offsets";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let (sender, committed) = oneshot::channel();
        self.shared.with(|state| {
            if state.lifecycle.end().is_none() {
                state.group.commit_requests.push(sender);
                state.buffer.wakers.wake_driver();
            }
        });
        match Stopwatch::start()
            .timeout(self.timeouts.stall, committed)
            .await
        {
            Some(Ok(result)) => result,
            Some(Err(_)) => self.ended().await,
            None => {
                let message = "the commit was not confirmed in time. It is still being tried, and health says why";
                Err(Error::new(ErrorKind::Timeout, message).with_outcome(Outcome::Unknown))
            }
        }
    }

    /// Begins to shut down, and returns at once.
    ///
    /// Nothing new is delivered, and receiving returns `None`. A member waits for its deliveries
    /// to be settled, commits and leaves its group, all within `deadline`.
    /// [`Consumer::close`](crate::Consumer::close) then gives the result.
    pub fn shutdown(&self, deadline: Duration) {
        let deadline = Instant::now() + deadline.min(FAR);
        self.shared.with(|state| state.shut_down(deadline));
    }

    /// Shuts down for a receiver that is going away, keeping a deadline that was set before.
    pub(crate) fn abandon(&self) {
        let deadline = Instant::now() + DEFAULT_SHUTDOWN;
        self.shared.with(|state| {
            state.shut_down(state.lifecycle.shutdown_by().unwrap_or(deadline));
            state.receiver_left();
        });
    }

    pub(crate) async fn ended(&self) -> Result<()> {
        self.shared
            .wait_for(|state| state.lifecycle.end().cloned())
            .await
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").finish_non_exhaustive()
    }
}
