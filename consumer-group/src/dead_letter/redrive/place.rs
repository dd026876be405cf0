//! The group that keeps a re-drive's place.
//!
//! The text beside each offset is a stored format: `steady-redrive`, and then `key=value` pairs, of
//! which a reader ignores those that it does not know.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_client::admin::Admin;
use steady_kafka_client::internal::{self, FromMember, SharedName};
use steady_kafka_client::{Client, Error, ErrorKind, GroupOffsets, Result, TopicPartition, code};

pub(super) type Offsets = BTreeMap<TopicPartition, i64>;

const MARK: &str = "steady-redrive";
/// The CRC-32 of the group to whose dead letters the runs have been limited.
const ONLY_GROUP: &str = "only_group=";

pub(super) struct Place {
    admin: Admin,
    group: String,
    metadata: String,
}

impl Place {
    pub(super) fn new(client: &Client, group: String, only_group: Option<&str>) -> Self {
        let metadata = match only_group {
            Some(only) => format!(
                "{MARK} {ONLY_GROUP}{:08x}",
                crc32fast::hash(only.as_bytes())
            ),
            None => MARK.to_owned(),
        };
        Self {
            admin: Admin::new(client),
            group,
            metadata,
        }
    }

    pub(super) async fn check_vacancy(&self) -> Result<()> {
        match self.admin.describe_groups([&self.group]).await.all() {
            Ok(described) if described.values().any(|info| info.is_live()) => Err(self.mistake(
                "has members. A re-drive keeps its place in a group of its own, not in the one \
                 that gave the records up",
            )),
            Err(error) if error.code() != Some(code::GROUP_ID_NOT_FOUND) => Err(error),
            _ => Ok(()),
        }
    }

    /// The group's offsets. With `is_stable`, it waits for a transaction that is changing them.
    pub(super) async fn read(
        &self,
        partitions: &BTreeSet<TopicPartition>,
        is_stable: bool,
    ) -> Result<Offsets> {
        let committed =
            internal::committed_offsets(&self.admin, &self.group, partitions, is_stable).await?;
        let own = limit(&self.metadata);
        if (committed.values())
            .any(|it| limit(&it.metadata).is_some_and(|limit| Some(limit) != own))
        {
            return Err(self.mistake(
                "has kept the place for runs that sent only one group's dead letters, and so has \
                 passed over some that this run would miss. Keep the place in a separate group \
                 for each choice of whose dead letters to send",
            ));
        }
        Ok(committed
            .into_iter()
            .map(|(partition, it)| (partition, it.offset))
            .collect())
    }

    pub(super) async fn commit(&self, offsets: Offsets) -> Result<()> {
        internal::commit_offsets(&self.admin, &self.group, offsets, &self.metadata).await
    }

    pub(super) fn for_transaction(&self, offsets: Offsets) -> GroupOffsets {
        (offsets.into_iter()).fold(GroupOffsets::new(&self.group), |all, (at, next)| {
            all.offset_with(
                at.name().clone(),
                at.partition(),
                next,
                None,
                self.metadata.clone(),
            )
        })
    }

    fn mistake(&self, what: &str) -> Error {
        Error::new(ErrorKind::Config, format!("group {:?} {what}", self.group))
    }
}

fn limit(metadata: &str) -> Option<&str> {
    let mut pairs = metadata.strip_prefix(MARK)?.split(' ');
    pairs.find_map(|pair| pair.strip_prefix(ONLY_GROUP))
}
