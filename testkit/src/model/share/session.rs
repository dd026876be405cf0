//! One broker's share sessions: which partitions each member fetches, and its next epoch.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_protocol::ErrorCode;

use super::PartitionId;

pub(crate) const OPENING: i32 = 0;
pub(crate) const CLOSING: i32 = -1;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionKey {
    pub(crate) group: String,
    pub(crate) member: String,
}

#[derive(Default)]
pub(crate) struct ShareSessions(BTreeMap<SessionKey, Session>);

struct Session {
    /// The connection that opened it.
    connection: u64,
    next_epoch: i32,
    partitions: BTreeSet<PartitionId>,
}

impl ShareSessions {
    /// Replaces the member's session, if it has one. That releases no record.
    pub(crate) fn open(&mut self, key: SessionKey, connection: u64) -> &mut BTreeSet<PartitionId> {
        let session = Session {
            connection,
            next_epoch: 1,
            partitions: BTreeSet::new(),
        };
        &mut self
            .0
            .entry(key)
            .insert_entry(session)
            .into_mut()
            .partitions
    }

    /// Counts a request of an open session, and gives the session's partitions.
    pub(crate) fn resume(
        &mut self,
        key: &SessionKey,
        epoch: i32,
    ) -> Result<&mut BTreeSet<PartitionId>, ErrorCode> {
        if epoch == OPENING {
            return Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH);
        }
        let session = self.0.get_mut(key);
        let session = session.ok_or(ErrorCode::SHARE_SESSION_NOT_FOUND)?;
        if epoch == session.next_epoch {
            session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        } else if epoch != CLOSING {
            return Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH);
        }
        Ok(&mut session.partitions)
    }

    pub(super) fn remove(&mut self, key: &SessionKey) -> BTreeSet<PartitionId> {
        let session = self.0.remove(key);
        session.map(|it| it.partitions).unwrap_or_default()
    }

    pub(super) fn on(&self, connection: u64) -> Vec<SessionKey> {
        let found = self.0.iter().filter(|(_, it)| it.connection == connection);
        found.map(|(key, _)| key.clone()).collect()
    }
}
