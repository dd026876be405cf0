//! A consumer group's offsets, as part of a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_protocol::LeaderEpoch;

use super::request::TxnPartition;
use crate::TopicPartition;
use crate::error::{Annotate, Error, ErrorKind};
use crate::remedy::Remedy;

/// Offsets for a group that count if a [`Transaction`](crate::Transaction) commits.
///
/// A member with external offsets gets them from `Delivery::offsets` or `Batch::offsets`. Those name
/// the member, so the coordinator refuses them once the group has moved on without it (KIP-447).
///
/// Prefer `Pipe`, which also rewinds its input after an abort and keeps its offsets from expiring.
///
/// ```no_run
/// # use steady_kafka_client::{GroupOffsets, Record, Result, TransactionalProducer};
/// # async fn example(mut producer: TransactionalProducer) -> Result<()> {
/// let transaction = producer.begin().await?;
/// transaction.enqueue(Record::to("invoices").value("for offset 41")).await?;
/// transaction.add_offsets(GroupOffsets::new("billing").offset("orders", 0, 42));
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct GroupOffsets {
    pub(crate) group: Arc<str>,
    pub(crate) member: Option<GroupMember>,
    pub(crate) offsets: BTreeMap<TxnPartition, OffsetAndMetadata>,
    pub(crate) owner: Option<Box<Owner>>,
}

/// The text that another group's offset must have for these offsets to be committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) group: String,
    pub(crate) partition: TopicPartition,
    pub(crate) token: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupMember {
    pub(crate) id: String,
    pub(crate) generation: i32,
    pub(crate) instance_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OffsetAndMetadata {
    pub(crate) next: i64,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) metadata: String,
}

impl GroupOffsets {
    /// No offsets yet, from somebody who is not a member of `group`. The transaction is aborted
    /// with [`ErrorKind::Config`] if the group has members, unless one is [named](Self::member).
    pub fn new(group: impl AsRef<str>) -> Self {
        Self {
            group: group.as_ref().into(),
            member: None,
            offsets: BTreeMap::new(),
            owner: None,
        }
    }

    /// Names the member that read the records, with the generation or member epoch in which it
    /// owned their partitions. This is for a member that another client library runs.
    pub fn member(mut self, id: &str, generation: i32, instance_id: Option<&str>) -> Self {
        // A coordinator checks nothing for an empty id or a negative generation.
        self.member = (!id.is_empty() && generation >= 0).then(|| GroupMember {
            id: id.into(),
            generation,
            instance_id: instance_id.map(Into::into),
        });
        self
    }

    /// Sets the offset of the next record to read in a partition.
    pub fn offset(self, topic: impl AsRef<str>, partition: i32, next: i64) -> Self {
        self.offset_with(topic.as_ref().into(), partition, next, None, String::new())
    }
}

/// What only the consumer crate can say about [`GroupOffsets`].
pub trait FromMember {
    /// Sets an offset, with the leader epoch of the last record read and a text to store beside it.
    fn offset_with(
        self,
        topic: Arc<str>,
        partition: i32,
        next: i64,
        leader_epoch: Option<i32>,
        metadata: String,
    ) -> Self;

    /// Aborts the transaction unless `group` has `token` beside its offset in `partition`. That is
    /// read once these offsets are pending.
    fn while_owner(self, group: &str, partition: TopicPartition, token: &str) -> Self;
}

impl FromMember for GroupOffsets {
    fn offset_with(
        mut self,
        topic: Arc<str>,
        partition: i32,
        next: i64,
        leader_epoch: Option<i32>,
        metadata: String,
    ) -> Self {
        let entry = OffsetAndMetadata {
            next,
            leader_epoch: leader_epoch.map_or(LeaderEpoch::NONE, LeaderEpoch),
            metadata,
        };
        self.offsets.insert((topic, partition), entry);
        self
    }

    fn while_owner(mut self, group: &str, partition: TopicPartition, token: &str) -> Self {
        self.owner = Some(Box::new(Owner {
            group: group.into(),
            partition,
            token: token.into(),
        }));
        self
    }
}

/// The error of a copy that `group` no longer names as the owner of its place.
pub fn taken_over(group: &str) -> Error {
    let message = format!(
        "group {group:?} no longer names this copy: another has taken over, or the group or the \
         target topic was deleted"
    );
    Error::new(ErrorKind::Fenced, message)
}

pub(crate) fn not_a_member() -> Error {
    let message = "the group has members, and these offsets name none, so they could undo a \
                   member's commits. Stop the members, or commit as one of them";
    Error::new(ErrorKind::Config, message)
}

pub(crate) fn cannot_fence() -> Error {
    let message = "the coordinator cannot refuse the offsets of a member that was replaced, as Kafka \
                   can from 2.5, so records can be doubled if the group has more than one member";
    let advice = "To accept that, set allow.unfenced.offsets=true";
    Error::new(ErrorKind::Unsupported, message).with_remedy(Remedy::AllowUnfencedOffsets, advice)
}
