//! Consumer groups: their committed offsets, their members, and who coordinates them.

mod classic;
mod member;
mod rebalance;

use std::collections::BTreeMap;

use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch, ProducerEpoch, ProducerId};

pub(crate) use self::classic::{Classic, Identity};
pub(crate) use self::member::Member;
use super::Model;

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub(super) const OFFSETS_PARTITIONS: i32 = 50;

#[derive(Default)]
pub(crate) struct Group {
    pub(crate) classic: Classic,
    pub(crate) offsets: BTreeMap<String, BTreeMap<i32, Committed>>,
    /// The offsets in transactions that are still open.
    pub(crate) pending: BTreeMap<ProducerId, BTreeMap<(String, i32), Committed>>,
    /// The epoch of each producer's last marker.
    pub(crate) epochs: BTreeMap<ProducerId, ProducerEpoch>,
}

#[derive(Clone, Default)]
pub(crate) struct Committed {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) metadata: String,
}

impl Group {
    pub(crate) fn committed(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.offsets.get(topic)?.get(&partition)
    }

    pub(crate) fn is_pending(&self, topic: &str, partition: i32) -> bool {
        let place = (topic.to_owned(), partition);
        self.pending.values().any(|held| held.contains_key(&place))
    }

    pub(crate) fn commit(&mut self, topic: &str, partition: i32, committed: Committed) {
        self.offsets
            .entry(topic.to_owned())
            .or_default()
            .insert(partition, committed);
    }
}

/// The absolute value of Java's `String.hashCode`, modulo the number of partitions.
pub(crate) fn offsets_partition(group: &str) -> i32 {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    });
    hash.checked_abs().unwrap_or(0) % OFFSETS_PARTITIONS
}

impl Model {
    pub(crate) fn check_coordinator(&self, broker: BrokerId, group: &str) -> Result<(), ErrorCode> {
        if self.coordinator(group) == Some(broker) {
            Ok(())
        } else {
            Err(ErrorCode::NOT_COORDINATOR)
        }
    }

    /// The members of a group that `broker` coordinates, for a request from one of them.
    pub(crate) fn membership(
        &mut self,
        broker: BrokerId,
        group: &str,
    ) -> Result<&mut Classic, ErrorCode> {
        self.check_coordinator(broker, group)?;
        self.groups
            .get_mut(group)
            .map(|group| &mut group.classic)
            .ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }
}
