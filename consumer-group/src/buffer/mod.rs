//! Where the driver and the application meet.
//!
//! ```text
//! position  ->  queue (as fetched)  ->  decoded batch  ->  acknowledgement tracker  ->  commit
//! ```
//!
//! The [`FetchBuffer`] holds all four stages of every partition behind one lock, so a seek, a
//! revocation and an acknowledgement are atomic with each other, from any thread. It knows nothing
//! of brokers, of the group protocol or of who takes its records. Nothing slow happens under the
//! lock: batches are checked and decompressed outside it, and tasks are woken after it is released.

mod acks;
mod batch_sizer;
mod catch_up;
mod charges;
mod commit_metadata;
mod committed;
pub(crate) mod decoder;
mod delivery_rules;
mod events;
mod fetch_buffer;
mod group_state;
mod in_order;
mod lifecycle;
mod partition;
mod partitions;
mod pauses;
mod position;
mod queue;
mod ready;
mod receiver;
mod reclaim;
mod retries;
mod run;
mod snapshot;
mod state;
mod state_hold;
mod subscription_changes;
mod user_metadata;
mod wakers;

pub(crate) use catch_up::CaughtUp;
pub(crate) use commit_metadata::{CommitMetadata, StartAt};
pub(crate) use delivery_rules::NextStep;
pub(crate) use events::PartitionEvent;
pub(crate) use fetch_buffer::{DeliveryCounts, FetchBuffer};
pub use group_state::MemberIdentity;
pub(crate) use group_state::{CommitStep, GroupState, MetadataTemplate};
pub(crate) use lifecycle::{Approach, Stall};
pub(crate) use partition::{AssignedPartition, FetchNeed, Ownership};
pub(crate) use partitions::{AssignmentId, PartitionId};
pub(crate) use position::{FetchPosition, LogEnd, Phase, ShortLog};
pub(crate) use receiver::{Received, Receiver};
pub(crate) use reclaim::reclaim;
pub(crate) use retries::FailingRecord;
pub(crate) use run::{Attempt, DecodedBatch, RecordRun};
pub(crate) use state::{ConsumerState, DriverCounts, Shared};
pub(crate) use subscription_changes::{ExpectedChange, SubscriptionChange};
pub(crate) use user_metadata::UserText;

#[cfg(test)]
pub(crate) mod tests;
