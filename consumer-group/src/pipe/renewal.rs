//! How an application that runs a pipe's loop by itself keeps its offsets from expiring.
//!
//! The member cannot renew them, because its own commit could land after a transaction's offsets and
//! move the group back. So the renewal is one more of the application's transactions.

use steady_kafka_client::GroupOffsets;

use crate::buffer::{AssignedPartition, Ownership};
use crate::control::Control;
use crate::position::OffsetStore;

impl Control {
    /// The offsets from which this member would go on, in its name, for
    /// [`Transaction::add_offsets`](steady_kafka_client::Transaction::add_offsets).
    ///
    /// Under the consumer protocol (KIP-848), an offset that has not been committed for
    /// `offsets.retention.minutes` expires as soon as the group has no members, as during a restart.
    /// So a loop that commits [`Batch::offsets`](crate::Batch::offsets) must also commit these
    /// regularly, with the same producer and between its other transactions.
    ///
    /// A partition with a delivery in hand, or with a seek past the end of its log, is left out.
    /// The result is `None` if no partition is left, or if the consumer has no
    /// [external offsets](crate::ConsumerBuilder::external_offsets) and so renews them by itself.
    pub fn offsets_to_renew(&self) -> Option<GroupOffsets> {
        self.store.filter(|&it| it == OffsetStore::External)?;
        self.shared.with(|state| {
            let partitions = state.buffer.partitions().all();
            let mut settled =
                (partitions.filter_map(|it| Some((it.name(), settled_offset(it)?)))).peekable();
            settled.peek()?;
            let offsets = state.group.offsets_as_member()?;
            Some(settled.fold(offsets, |offsets, (name, next)| {
                offsets.offset(name.topic(), name.partition(), next)
            }))
        })
    }
}

/// A transaction may already have committed a delivery that has not been acknowledged yet, so such a
/// partition's offset is unknown. A seek may lie past the end of the log, so it counts only once the
/// log is known to reach it.
fn settled_offset(partition: &AssignedPartition) -> Option<i64> {
    let topic = partition.position.topic;
    let is_settled = partition.ownership() == Ownership::Owned
        && partition.acks().outstanding() == 0
        && !(topic.is_missing || topic.is_obsolete);
    let next = partition.finished()?.offset;
    let end = partition.position.end()?.high_watermark;
    (is_settled && (0..=end).contains(&next)).then_some(next)
}
