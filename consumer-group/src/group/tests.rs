//! What the unit tests of a member's parts share.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::View;
use steady_kafka_protocol::{BrokerId, LeaderEpoch, TopicId};

use crate::TopicPartition;
use crate::buffer::{ConsumerState, LogEnd, PartitionId, Shared};
use crate::position::OffsetAndEpoch;
use crate::settings::ConsumerSettings;
use crate::support::fixture;

pub(super) const SECOND: Duration = Duration::from_secs(1);

pub(super) fn at(index: i32) -> TopicPartition {
    TopicPartition::new("t", index)
}

/// A cluster whose only topic is `t`.
pub(super) fn view(partitions: usize) -> Arc<View> {
    fixture::view([fixture::topic(
        "t",
        TopicId([1; 16]),
        partitions,
        BrokerId(0),
    )])
}

pub(super) fn with_state(test: impl FnOnce(&mut ConsumerState)) {
    Shared::new(&ConsumerSettings::default()).with(test);
}

/// Adds a partition that has been read to its end at `offset`, and is committed there.
pub(super) fn add_idle(state: &mut ConsumerState, index: i32, offset: i64) -> PartitionId {
    state.buffer.assign(at(index), |partition| {
        let end = LogEnd {
            visible: offset,
            high_watermark: offset,
        };
        partition.position.place(OffsetAndEpoch::at(offset));
        partition
            .position
            .handle_fetched_end(Some(end), LeaderEpoch::NONE);
        partition.committed.confirm(offset);
    })
}

/// Has a partition finished up to `offset`.
pub(super) fn finish(state: &mut ConsumerState, id: PartitionId, offset: i64) {
    (state.buffer).update(id, |it| it.position.place(OffsetAndEpoch::at(offset)));
}
