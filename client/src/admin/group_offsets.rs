//! Reading, changing and deleting a group's offsets.
//!
//! Offsets are changed only while a group has no members, since a member would overwrite them. The
//! text that a consumer stored beside an offset is kept.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{
    OffsetCommitRequest, OffsetDeleteRequest, offset_commit, offset_delete,
};

use super::call::{
    Answers, BrokerCall, by_partition, check, invalid_argument, keys, request_topics,
};
use super::facts::facts;
use super::operation::Operation;
use super::route::Route;
use super::{Admin, GroupInfo, GroupKind, Results, share_offsets};
use crate::TopicPartition;
use crate::commit_text::user_text;
use crate::error::{Annotate, Error, Result, broker_error};
use crate::offsets::{
    CommittedOffset, CommittedOffsets, can_list_committed_offsets, fetch_committed_offsets,
};

const RIGHT_TO_READ: &str = "Describe on the group and its topics";
const FETCH: Operation = Operation::reads("read the offsets of group", RIGHT_TO_READ);
const ALTER: Operation = Operation::sets("set the offset of", "Read on the group and the topic");
const DELETE: Operation = Operation::sets(
    "delete the offset of",
    "Delete on the group and Read on the topic",
);

/// The last version of OffsetCommit that takes topics by name.
const LAST_COMMIT_BY_NAME: i16 = 9;

/// A group's offset in one partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct GroupOffset {
    pub(super) offset: i64,
    pub(super) metadata: String,
    /// What a share group's coordinator has counted as unfinished.
    pub(super) lag: Option<i64>,
}

facts! {
    /// What a group has committed in one partition.
    struct GroupCommit {
        /// The next offset that it will read.
        offset: i64,
        /// The text that the application stored with it, on this client or another. It may be empty.
        metadata: String => &str,
    }
}

impl Admin {
    /// The next offset that a group will read in each partition where it has one. For a share
    /// group, that is the first offset which is not finished. A missing group has none.
    ///
    /// # Errors
    ///
    /// See [`Admin`]. Topics that this principal may not describe are left out by the broker.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, i64>> {
        let info = self.find_group(group).await?;
        let stored = self.stored(group, info.as_ref()).await?;
        Ok(stored.into_iter().map(|(at, s)| (at, s.offset)).collect())
    }

    /// A consumer group's offsets in those of `partitions` that have one, once no open transaction
    /// is changing them (KIP-447). A member whose transactions commit its offsets resumes from these.
    /// Before Kafka 2.5 a coordinator does not wait for transactions.
    ///
    /// # Errors
    ///
    /// See [`Admin`]. A transaction that stays open is waited for as long as
    /// [`retry_for`](Self::retry_for) allows.
    pub async fn stable_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let partitions = partitions.into_iter().collect();
        let found = self.committed_offsets(group, &partitions, true).await?;
        Ok(found.into_iter().map(|(at, it)| (at, it.offset)).collect())
    }

    /// As [`group_offsets`](Self::group_offsets), with the application's commit metadata.
    ///
    /// # Errors
    ///
    /// As for `group_offsets`.
    pub async fn group_commits(
        &self,
        group: &str,
    ) -> Result<BTreeMap<TopicPartition, GroupCommit>> {
        let info = self.find_group(group).await?;
        let stored = self.stored(group, info.as_ref()).await?;
        let commit = |stored: GroupOffset| GroupCommit {
            offset: stored.offset,
            metadata: user_text(&stored.metadata).into_owned(),
        };
        Ok(stored.into_iter().map(|(at, s)| (at, commit(s))).collect())
    }

    /// Sets the next offset that a group will read, and makes the group if it is missing. A group
    /// that has members is refused with the code `NON_EMPTY_GROUP`.
    pub async fn alter_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Results<TopicPartition> {
        let offsets: Vec<_> = offsets.into_iter().collect();
        let partitions: Vec<_> = offsets.iter().map(|(at, _)| at.clone()).collect();
        let altered = self.alter(group, offsets).await;
        altered.unwrap_or_else(|error| Results::failed(partitions, &error))
    }

    /// Forgets a group's offsets in some partitions, unless a member still subscribes to the topic.
    /// A share group can only forget all partitions of a topic. Needs Kafka 2.4.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Results<TopicPartition> {
        let partitions = keys(partitions);
        let route = |_: &TopicPartition| Route::group(group);
        let stored = match self.find_group(group).await {
            Ok(Some(info)) if info.kind == GroupKind::Share => {
                self.stored(group, Some(&info)).await
            }
            Ok(_) => {
                return self
                    .run(DELETE, partitions, route, |call, all| {
                        delete(call, group, all)
                    })
                    .await;
            }
            Err(error) => Err(error),
        };
        match stored {
            Ok(stored) => {
                let ask = |call, all| share_offsets::delete(call, group, &stored, all);
                self.run(DELETE, partitions, route, ask).await
            }
            Err(error) => Results::failed(partitions.into_iter().map(|(at, ())| at), &error),
        }
    }

    /// Sets a share group's start offsets. A missing group is created as a share group.
    pub(crate) async fn alter_share_offsets(
        &self,
        group: &str,
        offsets: Vec<(TopicPartition, i64)>,
    ) -> Results<TopicPartition> {
        let ask = |call, offsets| share_offsets::alter(call, group, offsets);
        self.run(ALTER, offsets, |_| Route::group(group), ask).await
    }

    /// A consumer group's offsets in `partitions`, with their metadata. With `require_stable` it
    /// waits for any transaction that is changing them.
    pub(crate) async fn committed_offsets(
        &self,
        group: &str,
        partitions: &BTreeSet<TopicPartition>,
        require_stable: bool,
    ) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
        let ask = |call: BrokerCall, _| async move {
            let (connection, partitions) = (&call.connection, Some(partitions));
            let reply =
                fetch_committed_offsets(connection, group, partitions, require_stable).await?;
            check(reply.error_code)?;
            let found = (reply.partitions.into_iter())
                .filter_map(|(at, committed)| Some(committed.transpose()?.map(|it| (at, it))));
            Ok(vec![(group.to_owned(), found.collect())])
        };
        let found = self.run(FETCH, keys([group.to_owned()]), |id| Route::group(id), ask);
        found.await.only()
    }

    /// Commits offsets with this metadata, for a consumer group that has no members.
    pub(crate) async fn commit_offsets(
        &self,
        group: &str,
        offsets: BTreeMap<TopicPartition, i64>,
        metadata: &str,
    ) -> Results<TopicPartition> {
        let stored = |offset| GroupOffset {
            offset,
            metadata: metadata.to_owned(),
            lag: None,
        };
        let offsets = offsets.into_iter().map(|(at, offset)| (at, stored(offset)));
        let ask = |call, all| commit(call, group, all);
        self.run(ALTER, offsets.collect(), |_| Route::group(group), ask)
            .await
    }

    pub(super) async fn stored(
        &self,
        group: &str,
        info: Option<&GroupInfo>,
    ) -> Result<BTreeMap<TopicPartition, GroupOffset>> {
        let is_share = info.is_some_and(|info| info.kind == GroupKind::Share);
        let ask = |call, _| async move {
            let found = match is_share {
                true => share_offsets::fetch(call, group).await?,
                false => self.fetch(call, group).await?,
            };
            let found = found.into_iter().map(|(at, stored)| Ok((at, stored?)));
            let found = found.collect::<Result<BTreeMap<_, _>>>();
            Ok(vec![(group.to_owned(), found)])
        };
        let found = self.run(FETCH, keys([group.to_owned()]), |id| Route::group(id), ask);
        let mut found = found.await.only()?;
        found.retain(|_, stored| stored.offset >= 0);
        Ok(found)
    }

    async fn fetch(&self, call: BrokerCall, group: &str) -> Answers<TopicPartition, GroupOffset> {
        let mut partitions = None;
        if !can_list_committed_offsets(&call.connection) {
            let view = self.cluster.describe(None).await?;
            partitions = Some(view.partitions(view.topics.keys()));
        }
        let reply =
            fetch_committed_offsets(&call.connection, group, partitions.as_ref(), false).await?;
        stored_offsets(reply)
    }

    async fn alter(
        &self,
        group: &str,
        offsets: Vec<(TopicPartition, i64)>,
    ) -> Result<Results<TopicPartition>> {
        if let Some((at, offset)) = offsets.iter().find(|(_, offset)| *offset < 0) {
            return Err(invalid_argument(format!(
                "{offset}, given for {at}, is not an offset. Nothing was changed"
            )));
        }
        let info = self.find_group(group).await?;
        let route = |_: &TopicPartition| Route::group(group);
        match &info {
            Some(info) if info.is_live() => Err(is_live(group)),
            Some(info) if info.kind == GroupKind::Share => {
                Ok(self.alter_share_offsets(group, offsets).await)
            }
            _ => {
                let old = self.stored(group, info.as_ref()).await?;
                let with_metadata = |(at, offset)| {
                    let old = old.get(&at).cloned().unwrap_or_default();
                    (at, GroupOffset { offset, ..old })
                };
                let offsets = offsets.into_iter().map(with_metadata).collect();
                Ok(self
                    .run(ALTER, offsets, route, |call, all| commit(call, group, all))
                    .await)
            }
        }
    }
}

pub(super) fn stored_offsets(reply: CommittedOffsets) -> Answers<TopicPartition, GroupOffset> {
    check(reply.error_code)?;
    let stored = |committed: CommittedOffset| GroupOffset {
        offset: committed.offset,
        metadata: committed.metadata,
        lag: None,
    };
    let found = (reply.partitions.into_iter())
        .filter_map(|(at, committed)| Some((at, committed.transpose()?.map(stored))));
    Ok(found.collect())
}

fn is_live(group: &str) -> Error {
    broker_error(ErrorCode::NON_EMPTY_GROUP).reworded(format!(
        "group {group:?} has members, which would overwrite new offsets. Stop them first"
    ))
}

async fn commit(
    call: BrokerCall,
    group: &str,
    offsets: Vec<(TopicPartition, GroupOffset)>,
) -> Answers<TopicPartition> {
    let request = OffsetCommitRequest {
        group_id: group.into(),
        topics: request_topics(
            &offsets,
            |partition_index, stored| offset_commit::RequestPartition {
                partition_index,
                committed_offset: stored.offset,
                committed_metadata: Some(stored.metadata.clone()),
                ..Default::default()
            },
            |name, partitions| offset_commit::RequestTopic {
                name,
                partitions,
                ..Default::default()
            },
        ),
        ..Default::default()
    };
    let reply = call.send_up_to(&request, LAST_COMMIT_BY_NAME).await?;
    Ok(by_partition(
        reply.topics,
        |t| (t.name, t.partitions),
        |p| match p.error_code {
            // A member has joined since the group was looked at.
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::REBALANCE_IN_PROGRESS => {
                (p.partition_index, Err(is_live(group)))
            }
            code => (p.partition_index, check(code)),
        },
    ))
}

async fn delete(
    call: BrokerCall,
    group: &str,
    partitions: Vec<(TopicPartition, ())>,
) -> Answers<TopicPartition> {
    let request = OffsetDeleteRequest {
        group_id: group.into(),
        topics: request_topics(
            &partitions,
            |partition_index, ()| offset_delete::RequestPartition { partition_index },
            |name, partitions| offset_delete::RequestTopic { name, partitions },
        ),
    };
    let reply = call.send(&request).await?;
    check(reply.error_code)?;
    Ok(by_partition(
        reply.topics,
        |t| (t.name, t.partitions),
        |p| (p.partition_index, check(p.error_code)),
    ))
}
