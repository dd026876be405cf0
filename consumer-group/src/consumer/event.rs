//! What a group consumer reports besides records.

use std::fmt;
use std::sync::Arc;

use steady_kafka_client::TopicPartition;

use super::Batch;
use crate::buffer::{AssignmentId, Ownership, PartitionEvent, Shared};
use crate::position::Position;

/// What [`Consumer::next_event`](crate::Consumer::next_event) returns.
///
/// The events about partitions name what changed, not the whole assignment.
///
/// ```no_run
/// # use steady_kafka_client::Result;
/// # use steady_kafka_consumer_group::{Consumer, Event};
/// # async fn example(mut consumer: Consumer) -> Result<()> {
/// while let Some(event) = consumer.next_event().await? {
///     match event {
///         Event::Batch(batch) => {
///             println!("{} records", batch.len());
///             batch.ack();
///         }
///         Event::Assigned(assigned) => println!("assigned {:?}", assigned.partitions()),
///         Event::Revoked(revoked) => println!("revoked {:?}", revoked.partitions()),
///         Event::Lost(lost) => println!("lost {:?}", lost.partitions()),
///         _ => {}
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Records to handle.
    Batch(Batch),
    /// Partitions that are now this member's. It comes before any of their records.
    Assigned(Assigned),
    /// Partitions that are about to be handed over.
    Revoked(Revoked),
    /// Partitions that another member may be reading already.
    Lost(Lost),
}

/// An event that is not a batch.
pub(crate) enum PartitionChange {
    Assigned(Assigned),
    Revoked(Revoked),
    Lost(Lost),
}

impl PartitionChange {
    pub(crate) fn new(event: PartitionEvent, shared: &Arc<Shared>) -> Self {
        let shared = shared.clone();
        match event {
            PartitionEvent::Assigned(partitions, assignments) => Self::Assigned(Assigned {
                shared,
                partitions,
                assignments,
            }),
            PartitionEvent::Revoked(partitions, revocation) => Self::Revoked(Revoked {
                shared,
                partitions,
                revocation,
            }),
            PartitionEvent::Lost(partitions) => Self::Lost(Lost { partitions }),
        }
    }
}

impl From<PartitionChange> for Event {
    fn from(change: PartitionChange) -> Self {
        match change {
            PartitionChange::Assigned(assigned) => Self::Assigned(assigned),
            PartitionChange::Revoked(revoked) => Self::Revoked(revoked),
            PartitionChange::Lost(lost) => Self::Lost(lost),
        }
    }
}

/// Partitions that this member has gained.
pub struct Assigned {
    pub(crate) shared: Arc<Shared>,
    pub(crate) partitions: Vec<TopicPartition>,
    pub(crate) assignments: Vec<AssignmentId>,
}

impl Assigned {
    /// The partitions, in order.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// The text that the application last committed with a partition's offset, on this client or
    /// another. `None` if there is none, or the member has given the partition up since.
    pub fn commit_metadata(&self, partition: &TopicPartition) -> Option<String> {
        self.shared.with(|state| state.commit_metadata(partition))
    }

    /// Says where to read from: the offset of the next record to handle, or any [`Position`].
    ///
    /// With [external offsets](crate::ConsumerBuilder::external_offsets), a partition that is left
    /// out stays stuck until a seek. Entries for other partitions are ignored, and so are those
    /// that the member has given up since.
    pub fn resume_from<P: Into<Position>>(
        self,
        positions: impl IntoIterator<Item = (TopicPartition, P)>,
    ) {
        for (partition, position) in positions {
            let index = self.partitions.binary_search(&partition).ok();
            if let Some(&assignment) = index.and_then(|index| self.assignments.get(index)) {
                let position = position.into();
                self.shared.with(|state| {
                    state.buffer.settle(assignment, |held| {
                        (held.ownership() == Ownership::Owned).then(|| held.seek(position))
                    })
                });
            }
        }
    }
}

/// Partitions that this member is giving up.
///
/// They start nothing new. The revocation waits, up to its deadline, until this is dropped and
/// their delivered records are settled. It then commits and releases them.
pub struct Revoked {
    pub(crate) shared: Arc<Shared>,
    pub(crate) partitions: Vec<TopicPartition>,
    pub(crate) revocation: u64,
}

impl Revoked {
    /// The partitions, in order.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }
}

impl Drop for Revoked {
    fn drop(&mut self) {
        self.shared
            .with(|state| state.revocation_heard(self.revocation));
    }
}

/// Partitions that were taken away without a revocation, because the member's session ended.
#[derive(Debug)]
pub struct Lost {
    pub(crate) partitions: Vec<TopicPartition>,
}

impl Lost {
    /// The partitions, in order.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }
}

impl fmt::Debug for Assigned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Assigned").field(&self.partitions).finish()
    }
}

impl fmt::Debug for Revoked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Revoked").field(&self.partitions).finish()
    }
}
