//! Offsets for a transaction of the caller's own, in the name of the member that read the records.
//!
//! The member's identity and its ownership of the partition are read under one lock. So the offsets
//! name a generation in which the member owned the partition, and a coordinator that has since
//! given the partition to another member refuses them (KIP-447).

use std::sync::Arc;

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, GroupOffsets, Result};
use steady_kafka_protocol::record::Span;

use super::{Inbox, Tenure, Ticket};
use crate::group::membership::Identity;
use crate::message::DecodedBatch;

impl Inbox {
    /// Called at the end of each step, so that the identity always fits the partitions held.
    pub(crate) fn note_member(&mut self, group: &Arc<str>, identity: Option<&Identity>) {
        if self.member.as_ref().map(|(_, known)| known) != identity {
            self.member = identity.map(|identity| (group.clone(), identity.clone()));
        }
    }

    /// No offsets yet, from this member, if what was delivered under `ticket` still counts.
    fn offsets_as_owner(&mut self, ticket: Ticket) -> Option<GroupOffsets> {
        (self.slots.delivering(ticket)).filter(|slot| slot.tenure != Tenure::Lost)?;
        self.offsets_as_member()
    }

    /// No offsets yet, from this member, if it has a place in its group.
    pub(super) fn offsets_as_member(&self) -> Option<GroupOffsets> {
        let (group, member) = self.member.as_ref()?;
        let instance = member.instance_id.as_deref();
        Some(GroupOffsets::new(group).member(&member.member_id, member.generation, instance))
    }
}

impl DecodedBatch {
    /// The group's offset after the records of `span`.
    pub(crate) fn offsets_after(&self, span: Span) -> Result<GroupOffsets> {
        let (topic, index) = (self.partition.topic(), self.partition.partition());
        let offsets = (self.origin.as_ref()).and_then(|origin| {
            origin
                .shared
                .with(|inbox| inbox.offsets_as_owner(origin.ticket))
        });
        match offsets.zip(self.records.last_offset(span)) {
            Some((offsets, last)) => Ok(offsets.offset(topic, index, last + 1)),
            None => {
                let message = format!(
                    "{} has been lost or moved since these records were delivered. Abort the \
                     transaction",
                    self.partition
                );
                Err(Error::new(ErrorKind::UnknownPartition, message).with_partition(topic, index))
            }
        }
    }
}
