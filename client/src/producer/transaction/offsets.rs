//! A consumer group's offsets, as part of a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_protocol::LeaderEpoch;

use super::call::Place;

/// Offsets for a group that count if a [`Transaction`](super::Transaction) commits.
///
/// An abort does not move the consumer that read the records. Prefer `Pipe`, which does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct GroupOffsets {
    pub(super) group: Arc<str>,
    pub(super) member: Option<Member>,
    pub(super) offsets: BTreeMap<Place, Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub(super) id: String,
    pub(super) generation: i32,
    pub(super) instance_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) next: i64,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) metadata: String,
}

impl GroupOffsets {
    /// No offsets yet, from somebody who is not a member of `group`.
    pub fn new(group: impl AsRef<str>) -> Self {
        Self {
            group: group.as_ref().into(),
            member: None,
            offsets: BTreeMap::new(),
        }
    }

    /// Sets the offset of the next record to read in a partition.
    pub fn offset(self, topic: impl AsRef<str>, partition: i32, next: i64) -> Self {
        self.offset_with(topic.as_ref().into(), partition, next, None, String::new())
    }
}

/// What only a member of the group can say about its [`GroupOffsets`].
pub trait FromMember {
    /// Names the member that read the records, with its generation or member epoch. Brokers from
    /// 2.5 then refuse the offsets if the group has moved on without it (KIP-447).
    fn member(self, id: &str, generation: i32, instance_id: Option<&str>) -> Self;

    /// Sets an offset, with the leader epoch of the last record read and a text to store beside it.
    fn offset_with(
        self,
        topic: Arc<str>,
        partition: i32,
        next: i64,
        leader_epoch: Option<i32>,
        metadata: String,
    ) -> Self;
}

impl FromMember for GroupOffsets {
    fn member(mut self, id: &str, generation: i32, instance_id: Option<&str>) -> Self {
        self.member = Some(Member {
            id: id.into(),
            generation,
            instance_id: instance_id.map(Into::into),
        });
        self
    }

    fn offset_with(
        mut self,
        topic: Arc<str>,
        partition: i32,
        next: i64,
        leader_epoch: Option<i32>,
        metadata: String,
    ) -> Self {
        let entry = Entry {
            next,
            leader_epoch: leader_epoch.map_or(LeaderEpoch::NONE, LeaderEpoch),
            metadata,
        };
        self.offsets.insert((topic, partition), entry);
        self
    }
}
