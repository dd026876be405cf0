//! The offsets that a pipe's transactions commit, and what each outcome does to its input.
//!
//! The member's driver commits nothing for a pipe. An acknowledgement means only that a record was
//! taken into the open transaction, and stands until the pipe reports a commit or rewinds.

use std::collections::BTreeMap;

use steady_kafka_client::GroupOffsets;
use steady_kafka_client::internal::{FromMember, SharedName};

use crate::buffer::{
    AssignedPartition, AssignmentId, CommitStep, ConsumerState, Ownership, PartitionId, UserText,
};
use crate::position::OffsetAndEpoch;

/// Where each partition stood before the open transaction took from it.
pub(super) type Taken = BTreeMap<AssignmentId, Option<OffsetAndEpoch>>;

/// The offsets that a transaction commits, each with the application's text.
pub(super) type Committing = Vec<(PartitionId, i64, UserText)>;

/// Whether the open transaction may commit.
pub(super) enum Claim {
    Granted(GroupOffsets, Committing),
    /// A partition that it took from is no longer this member's, or has been moved.
    Forfeit,
}

pub(super) fn is_revoking(state: &ConsumerState) -> bool {
    state.lifecycle.shutdown_by().is_some()
        || any_active(state, |it| it.ownership() == Ownership::Revoking)
}

/// Whether an offset must be renewed, or has moved without a record: to its start, by a seek, or
/// past transaction markers.
pub(super) fn has_idle_progress(state: &ConsumerState) -> bool {
    state.group.is_member() && any_active(state, AssignedPartition::is_due_for_commit)
}

/// Whether a partition's start has yet to be committed, so that it delivers nothing.
pub(super) fn has_fresh_start(state: &ConsumerState) -> bool {
    state.group.is_member() && any_active(state, AssignedPartition::has_fresh_start)
}

fn any_active(state: &ConsumerState, test: impl Fn(&AssignedPartition) -> bool) -> bool {
    state.buffer.partitions().active().any(test)
}

/// `None` while partitions that were lost may yet come back with their offsets unmoved.
pub(super) fn claim(state: &mut ConsumerState, taken: &Taken) -> Option<Claim> {
    let (partitions, mut is_away) = (state.buffer.partitions(), false);
    for &assignment in taken.keys() {
        match partitions.assigned(assignment) {
            Some(partition) => is_away |= partition.ownership() == Ownership::Lost,
            None => return Some(Claim::Forfeit),
        }
    }
    let Some(mut offsets) = state.group.offsets_as_member().filter(|_| !is_away) else {
        let is_hopeless = state.group.transactional.is_assignment_final
            || state.lifecycle.end().is_some()
            || taken.is_empty();
        return (is_hopeless || is_revoking(state)).then_some(Claim::Forfeit);
    };
    let mut committing = Committing::new();
    for partition in partitions.active().filter(|it| it.is_due_for_commit()) {
        let (at, name) = (partition.finished()?, partition.name());
        let topic = name.name().clone();
        let user = state.group.user_text_for(partition, at.offset);
        let text = state.group.metadata.text_for(partition) + user.pair();
        offsets = offsets.offset_with(topic, name.partition(), at.offset, Some(at.epoch.0), text);
        committing.push((partition.id(), at.offset, user));
    }
    for &(id, ..) in &committing {
        (state.buffer).update(id, |it| it.committed.user.update(|user| user.note_sent()));
    }
    Some(Claim::Granted(offsets, committing))
}

pub(super) fn note_committed(state: &mut ConsumerState, committed: Committing) {
    for (id, offset, user) in committed {
        let step = state.buffer.update(id, |partition| {
            let from = partition.committed.offset();
            partition.committed.confirm(offset);
            (
                partition.name().clone(),
                CommitStep {
                    from,
                    to: offset,
                    user,
                },
            )
        });
        state.group.transactional.last_steps.extend(step);
    }
    if state.group.transactional.error.take().is_some() {
        state.set_stall(None);
    }
    state.counts.commits += 1;
    state.buffer.wakers.wake_driver();
}

/// The coordinator has refused some text as too long, so the longest is left out from now on.
pub(super) fn note_text_refused(state: &mut ConsumerState, refused: &Committing) {
    let texts = refused.iter().map(|(.., text)| text);
    if let Some(longest) = texts.max_by_key(|text| text.len()) {
        state.group.text_limit.handle_refusal(longest);
    }
}

/// Has everything in `taken` delivered again, unless its partition has been moved since.
pub(super) fn rewind(state: &mut ConsumerState, taken: Taken) {
    for (assignment, from) in taken {
        (state.buffer).settle(assignment, |partition| from.map(|it| partition.rewind(it)));
    }
}
