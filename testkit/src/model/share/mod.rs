//! Share groups (KIP-932): their members, their settings, and the state of each record.
//!
//! The coordinator knows the members, and a partition's leader knows the sessions and the locks.
//! As in Kafka, neither tells the other: a member that the group has dropped keeps its locks.

mod membership;
mod partition;
mod session;
mod settings;

use std::collections::BTreeMap;

use steady_kafka_protocol::{BrokerId, ErrorCode, TopicId};

pub(crate) use self::membership::{ShareMember, ShareMembership};
pub(crate) use self::partition::{Acquired, FetchLimits, RENEW, SharePartition};
pub(crate) use self::session::{CLOSING, OPENING, SessionKey, ShareSessions};
pub(crate) use self::settings::{GroupConfigs, ShareSettings, check_group_config};
use super::Model;

/// A partition, as share requests name it.
pub(crate) type PartitionId = (TopicId, i32);

#[derive(Default)]
pub(crate) struct ShareGroup {
    pub(crate) membership: ShareMembership,
    /// The partitions that the coordinator has set up. `None` until one has a start offset.
    pub(crate) partitions: BTreeMap<PartitionId, Option<SharePartition>>,
}

impl Model {
    pub(crate) fn share_settings(&self, group: &str) -> ShareSettings {
        ShareSettings::of(self.group_configs.get(group))
    }

    /// Whether `broker` may answer a request for the coordinator of a share group.
    pub(crate) fn check_share_coordinator(
        &self,
        broker: BrokerId,
        group: &str,
    ) -> Result<(), ErrorCode> {
        if !self.has_new_features() {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        self.check_coordinator(broker, group)
    }

    /// Refuses a request for another kind of group that names a share group.
    pub(crate) fn check_not_share(&self, group: &str, code: ErrorCode) -> Result<(), ErrorCode> {
        match self.share_groups.contains_key(group) {
            true => Err(code),
            false => Ok(()),
        }
    }

    /// Creates a share group, unless it exists. Even an empty group of another kind keeps its name.
    pub(crate) fn create_share_group(&mut self, id: &str) -> Result<&mut ShareGroup, ErrorCode> {
        if self.groups.contains_key(id) {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND);
        }
        Ok(self.share_groups.entry(id.to_owned()).or_default())
    }

    pub(super) fn advance_share_groups(&mut self) {
        for (id, group) in &mut self.share_groups {
            let settings = ShareSettings::of(self.group_configs.get(id));
            group.membership.advance(self.now, settings.session_timeout);
            for partition in group.partitions.values_mut().flatten() {
                partition.expire_locks(self.now, settings.delivery_limit);
            }
        }
    }

    /// Ends a session, and takes back what its member has locked in the session's partitions.
    pub(crate) fn close_share_session(&mut self, broker: BrokerId, key: &SessionKey) {
        let (limit, now) = (self.share_settings(&key.group).delivery_limit, self.now);
        let partitions = self.broker_mut(broker).share_sessions.remove(key);
        for id in partitions {
            if let Some(partition) = self.share_partition_at(broker, &key.group, id) {
                partition.release_all_of(&key.member, limit, now);
            }
        }
    }

    /// A share session lives on one connection. Says whether this one had any.
    pub(crate) fn close_share_sessions_of(&mut self, broker: BrokerId, connection: u64) -> bool {
        let keys = self.broker(broker).share_sessions.on(connection);
        (keys.iter()).for_each(|key| self.close_share_session(broker, key));
        !keys.is_empty()
    }

    /// A group's state in a partition, if it has one and `broker` leads the partition.
    pub(crate) fn share_partition_at(
        &mut self,
        broker: BrokerId,
        group: &str,
        id: PartitionId,
    ) -> Option<&mut SharePartition> {
        let name = self.topic_name("", id.0).ok()?;
        let leader = self.partition(&name, id.1).ok()?.leader;
        let state = self.share_groups.get_mut(group)?.partitions.get_mut(&id)?;
        state.as_mut().filter(|_| leader == Some(broker))
    }
}
