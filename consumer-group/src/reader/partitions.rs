//! Changing a reader's partitions while it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use steady_kafka_client::internal::{Annotate, Interest, SharedName, check_topic_name, lock};
use steady_kafka_client::{Error, ErrorKind, Result, TopicPartition};

use crate::buffer::{ConsumerState, Ownership, Phase};
use crate::control::Control;
use crate::position::Position;

/// A handle that adds and removes a [`Reader`](crate::Reader)'s partitions from any task.
/// Cheap to clone.
///
/// ```no_run
/// # use steady_kafka_client::{Result, TopicPartition};
/// # use steady_kafka_consumer_group::{Position, Reader};
/// # async fn example(reader: Reader) -> Result<()> {
/// let partitions = reader.partitions();
/// partitions.add(&TopicPartition::new("rates", 0), Position::Beginning).await?;
/// partitions.remove(&TopicPartition::new("prices", 3))?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct ReaderPartitions {
    control: Control,
    /// Keeps the topics of the added partitions in the client's metadata.
    interests: Arc<Mutex<BTreeMap<Arc<str>, Vec<Interest>>>>,
}

impl ReaderPartitions {
    pub(super) fn new(control: Control) -> Self {
        let interests = Arc::default();
        Self { control, interests }
    }

    /// The partitions that are being read, in order.
    pub fn list(&self) -> Vec<TopicPartition> {
        self.control.shared.with(|state| {
            let held = state.buffer.partitions().all();
            held.map(|partition| partition.name().clone()).collect()
        })
    }

    /// Begins to read a partition of any topic. As [`open`](crate::ReaderBuilder::open) does, it
    /// returns once the position has been fixed, or after 5 s without the partition's leader.
    ///
    /// # Errors
    ///
    /// A topic that stays missing for 10 s, a missing partition, or a denial.
    /// [`ErrorKind::Config`] if the partition is being read already, and [`ErrorKind::Closed`]
    /// after a shutdown.
    ///
    /// # Cancellation
    ///
    /// The partition may have been added. [`list`](Self::list) tells.
    pub async fn add(&self, partition: &TopicPartition, from: impl Into<Position>) -> Result<()> {
        let (control, from) = (&self.control, from.into());
        check_topic_name(partition.topic())?;
        let topic = BTreeSet::from([partition.name().clone()]);
        let interest = control.cluster.follow(&topic).await?;
        (control.cluster.view().topic(partition.topic())?).require(partition.partition())?;
        let id = {
            let mut interests = lock(&self.interests);
            let id = control.shared.with(|state| {
                check_vacancy(state, partition)?;
                Ok::<_, Error>(state.buffer.assign(partition.clone(), |it| it.seek(from)))
            })?;
            interests.insert(partition.name().clone(), interest);
            id
        };
        let placed = control.shared.wait_for(|state| {
            let phase = state
                .buffer
                .partitions()
                .get(id)
                .map(|it| it.position.phase());
            (!matches!(phase, Some(Phase::Locating(_)))).then_some(())
        });
        let _ = tokio::time::timeout(control.timeouts.failure, placed).await;
        Ok(())
    }

    /// Stops reading a partition. No receive that begins after this returns a record of it.
    /// If its topic is read whole, partitions that the topic gains are still added.
    ///
    /// A [runner](crate::Runner) that keeps state for the partition flushes that first. The partition
    /// is listed until then, and cannot be added.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownPartition`] if it is not being read.
    pub fn remove(&self, partition: &TopicPartition) -> Result<()> {
        let mut interests = lock(&self.interests);
        let was_last_of_topic = self.control.shared.with(|state| {
            let held = state.buffer.partitions().named(partition)?;
            match (held.id(), held.state.is_open()) {
                (id, true) => drop(state.buffer.set_ownership(&[id], Ownership::Revoking)),
                (id, false) => state.buffer.remove(id),
            }
            Some(!(state.buffer.partitions().per_topic()).contains_key(partition.topic()))
        });
        let not_read = || {
            about(
                partition,
                ErrorKind::UnknownPartition,
                "is not being read here",
            )
        };
        if was_last_of_topic.ok_or_else(not_read)? {
            interests.remove(partition.topic());
        }
        Ok(())
    }
}

fn check_vacancy(state: &ConsumerState, partition: &TopicPartition) -> Result<()> {
    if state.lifecycle.shutdown_by().is_some() || state.lifecycle.end().is_some() {
        let what = "cannot be added, because the reader has been shut down";
        return Err(about(partition, ErrorKind::Closed, what).fatal());
    }
    if state.buffer.partitions().named(partition).is_some() {
        let what = "is being read already. To move it, seek it";
        return Err(about(partition, ErrorKind::Config, what));
    }
    Ok(())
}

fn about(partition: &TopicPartition, kind: ErrorKind, what: &str) -> Error {
    Error::new(kind, format!("{partition} {what}"))
        .with_partition(partition.topic(), partition.partition())
}

impl fmt::Debug for ReaderPartitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReaderPartitions").finish_non_exhaustive()
    }
}
