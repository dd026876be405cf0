//! How far a reader of one topic has come.

use std::collections::BTreeMap;

use steady_kafka_client::internal::{Annotate, Topic};
use steady_kafka_client::{Error, ErrorKind, Result, TopicPartition};

use crate::buffer::AssignedPartition;
use crate::control::Control;
use crate::message::Messages;
use crate::reader::{Reader, ReaderEvent, advises_seeking};

pub(super) type Offsets = BTreeMap<TopicPartition, i64>;

/// The next records, or `None` if the reader may have reached what it was [aimed at](aim_at).
pub(super) async fn next_batch(reader: &mut Reader) -> Result<Option<Messages>> {
    loop {
        match reader.next_event().await {
            Ok(Some(ReaderEvent::Batch(batch))) => return Ok(Some(batch)),
            Ok(Some(ReaderEvent::CaughtUp)) => return Ok(None),
            Ok(Some(ReaderEvent::PartitionCaughtUp(_))) => {}
            // An outage shows in health, and in the table's staleness.
            Err(error) if error.kind() == ErrorKind::Stalled && !error.is_fatal() => {}
            // A table's caller cannot seek.
            Err(error) if advises_seeking(&error) => {
                return Err(error.clone().reworded(error.without_advice().into()));
            }
            Err(error) => return Err(error),
            Ok(None) => return Err(Error::new(ErrorKind::Closed, "its reader has ended")),
        }
    }
}

/// Whether the reader has returned every record below `ends`. If not, it will say when it may have.
pub(super) fn aim_at(reader: &Control, ends: &Offsets) -> bool {
    reader.shared.with(|state| {
        let (buffer, mut has_reached) = (&mut state.buffer, true);
        for (name, &end) in ends {
            // One that the reader has yet to take up catches up by itself.
            let held = buffer.partitions().named(name);
            let held = held.map(|it| (it.id(), it.has_finished(end)));
            has_reached &= held.is_some_and(|(_, has_finished)| has_finished);
            if let (Some((id, false)), Some(catch_up)) = (held, &mut buffer.catch_up) {
                catch_up.restart(id, Some(end));
            }
        }
        has_reached
    })
}

/// Whether the reader has checked each partition for a truncation by the leader that `topic` names.
pub(super) fn is_validated(reader: &Control, topic: &Topic) -> bool {
    reader.shared.with(|state| {
        state.buffer.partitions().all().all(|held| {
            let listed = topic.partition(held.name().partition());
            listed.is_none_or(|listed| held.position.is_valid_in(listed.epoch))
        })
    })
}

/// The offset in each partition below which the reader has returned every record.
pub(super) fn positions(reader: &Control) -> Offsets {
    of_each(reader, |partition| Some(partition.finished()?.offset))
}

/// For each partition in which the reader has passed records that compaction removed, an offset
/// that is just above the last of them.
pub(super) fn compacted(reader: &Control) -> Offsets {
    of_each(reader, |it| {
        Some(it.position.compacted_below()).filter(|&offset| offset > 0)
    })
}

fn of_each(reader: &Control, offset: impl Fn(&AssignedPartition) -> Option<i64>) -> Offsets {
    reader.shared.with(|state| {
        let all = state.buffer.partitions().all();
        all.filter_map(|it| Some((it.name().clone(), offset(it)?)))
            .collect()
    })
}
