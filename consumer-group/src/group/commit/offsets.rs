//! A group's committed offsets, as the coordinator has listed them.
//!
//! A partition counts as having no offset only if the coordinator said so for certain.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::internal::{
    Annotate, CommittedOffset, Connection, broker_error, can_list_committed_offsets,
    fetch_committed_offsets, left_out, user_text,
};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::{ErrorCode, LeaderEpoch};

use crate::TopicPartition;
use crate::buffer::{CommitMetadata, CommitStep, UserText};
use crate::fetch::part_len;
use crate::group::error::GroupError;
use crate::position::OffsetAndEpoch;
use crate::support::PagedMap;

#[derive(Clone, Debug)]
pub(in crate::group) struct StoredOffset {
    pub(in crate::group) at: OffsetAndEpoch,
    /// `None` if another client made the commit.
    metadata: Option<Arc<CommitMetadata>>,
    pub(in crate::group) user: UserText,
}

impl StoredOffset {
    /// The partitions of a topic mostly have the same metadata, so it shares that of the `last` one.
    fn new(found: CommittedOffset, last: &mut Arc<CommitMetadata>) -> Self {
        let metadata = CommitMetadata::parse(&found.metadata);
        // sarama commits new offsets with an old leader epoch, which looks just like a truncation.
        let epoch = metadata.map_or(LeaderEpoch::NONE, |_| found.leader_epoch);
        Self {
            at: OffsetAndEpoch {
                offset: found.offset,
                epoch,
            },
            metadata: metadata.map(|metadata| {
                if **last != metadata {
                    *last = Arc::new(metadata);
                }
                last.clone()
            }),
            user: UserText::new(&user_text(&found.metadata)),
        }
    }

    /// What the commit states, which is nothing if another client made it.
    pub(in crate::group) fn metadata(&self) -> CommitMetadata {
        self.metadata.as_deref().copied().unwrap_or_default()
    }
}

/// The answer for each partition that was asked about.
#[derive(Debug)]
pub(in crate::group) struct FetchedOffsets {
    partitions: PagedMap<TopicPartition, Result<Option<StoredOffset>>>,
    /// What else the group has: in other topics, and from before a transaction that is still open.
    others: PagedMap<TopicPartition, StoredOffset>,
    error: Option<Error>,
    /// Whether the coordinator withheld the offsets that open transactions may change (KIP-447).
    is_stable: bool,
}

impl FetchedOffsets {
    /// The answer for the first partitions of topic `t`.
    #[cfg(test)]
    pub(in crate::group) fn of(offsets: &[Option<i64>]) -> Self {
        let stored = |offset| StoredOffset {
            at: OffsetAndEpoch::at(offset),
            metadata: None,
            user: UserText::default(),
        };
        let answer = |(index, offset): (i32, &Option<i64>)| {
            (TopicPartition::new("t", index), Ok(offset.map(stored)))
        };
        Self {
            partitions: (0..).zip(offsets).map(answer).collect(),
            others: PagedMap::default(),
            error: None,
            is_stable: true,
        }
    }

    /// `None` only if the coordinator said for certain that there is no offset.
    pub(in crate::group) fn get(&self, partition: &TopicPartition) -> Result<Option<StoredOffset>> {
        let answer = match &self.error {
            Some(error) => Some(Err(error.clone())),
            None => self.partitions.get(partition).cloned(),
        };
        answer.unwrap_or_else(|| Err(left_out())).map_err(|error| {
            error
                .context(format_args!(
                    "cannot read the committed offset of {partition}"
                ))
                .with_partition(partition.topic(), partition.partition())
        })
    }

    /// A coordinator before Kafka 2.5 may have answered before a pipe's last commit took effect.
    /// This applies that commit to each offset that it has moved.
    pub(in crate::group) fn catch_up(&mut self, steps: &BTreeMap<TopicPartition, CommitStep>) {
        for (partition, step) in steps.iter().filter(|_| !self.is_stable) {
            if let Some(Ok(answer)) = self.partitions.get_mut(partition)
                && answer.as_ref().map(|committed| committed.at.offset) == step.from
            {
                let metadata = answer.as_ref().and_then(|old| old.metadata.clone());
                *answer = Some(StoredOffset {
                    at: OffsetAndEpoch::at(step.to),
                    metadata,
                    user: step.user.clone(),
                });
            }
        }
    }

    /// Every offset that the group is known to have.
    pub(in crate::group) fn commits(
        &self,
    ) -> impl Iterator<Item = (TopicPartition, &StoredOffset)> + Clone {
        let asked = (self.partitions.iter())
            .filter_map(|(partition, answer)| Some((partition, answer.as_ref().ok()?.as_ref()?)));
        asked.chain(self.others.iter())
    }

    /// The partitions that certainly have no offset.
    pub(in crate::group) fn missing(&self) -> impl Iterator<Item = TopicPartition> {
        let is_missing = |(partition, answer): (_, &Result<Option<StoredOffset>>)| {
            (self.error.is_none() && matches!(answer, Ok(None))).then_some(partition)
        };
        self.partitions.iter().filter_map(is_missing)
    }

    /// The partitions that have no offset, or may turn out to have none.
    pub(in crate::group) fn lacking(&self) -> impl Iterator<Item = TopicPartition> {
        let unsure = self.errors().filter(|(_, error)| may_hide_an_offset(error));
        self.missing().chain(unsure.map(|(partition, _)| partition))
    }

    /// Why the reply may lack some of the group's offsets, such as those in an open transaction.
    pub(in crate::group) fn uncertainty(&self) -> Option<Error> {
        let unsure = self.errors().find(|(_, error)| may_hide_an_offset(error));
        self.error.clone().or_else(|| self.get(&unsure?.0).err())
    }

    fn errors(&self) -> impl Iterator<Item = (TopicPartition, &Error)> {
        (self.partitions.iter())
            .filter_map(|(partition, answer)| Some((partition, answer.as_ref().err()?)))
    }
}

fn may_hide_an_offset(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Denied | ErrorKind::UnknownTopic)
}

/// The offsets of `partitions`. With `whole_group`, and if one of them has no stable offset, also
/// whatever else the group has.
pub(in crate::group) async fn fetch_offsets(
    connection: &Connection,
    group: &str,
    partitions: &BTreeSet<TopicPartition>,
    whole_group: bool,
) -> Result<FetchedOffsets, GroupError> {
    let mut parts = partitions.iter().cloned();
    let mut next_part = || BTreeSet::from_iter(parts.by_ref().take(part_len(partitions.len())));
    let mut offsets = fetch(connection, group, Some(&next_part())).await?;
    while let part = next_part()
        && !part.is_empty()
        && offsets.error.is_none()
    {
        let more = fetch(connection, group, Some(&part)).await?;
        // The earlier parts alone would look like a group that has never read the other topics.
        if more.error.is_some() {
            return Ok(more);
        }
        for (partition, answer) in more.partitions.into_entries() {
            offsets.partitions.insert(&partition, answer);
        }
    }
    let is_unstable =
        |(_, error): (_, &Error)| error.code() == Some(ErrorCode::UNSTABLE_OFFSET_COMMIT.0);
    if whole_group
        && (offsets.missing().next().is_some() || offsets.errors().any(is_unstable))
        && can_list_committed_offsets(connection)
    {
        // This list leaves out offsets that only a transaction holds, so it cannot replace the first.
        let all = fetch(connection, group, None).await?;
        let is_new = |(at, _): &(TopicPartition, _)| {
            !matches!(offsets.partitions.get(at), Some(Ok(Some(_))))
        };
        let others = all.commits().filter(is_new);
        offsets.others = others.map(|(at, found)| (at, found.clone())).collect();
        if let Some(error) = all.error {
            return Err(GroupError::Coordinator(error));
        }
    }
    Ok(offsets)
}

async fn fetch(
    connection: &Connection,
    group: &str,
    partitions: Option<&BTreeSet<TopicPartition>>,
) -> Result<FetchedOffsets, GroupError> {
    let require_stable = partitions.is_some();
    let reply = fetch_committed_offsets(connection, group, partitions, require_stable).await?;
    let errors = reply
        .partitions
        .values()
        .filter_map(|answer| answer.as_ref().err()?.code());
    (errors.map(ErrorCode).chain([reply.error_code]))
        .try_for_each(GroupError::check_coordinator)?;
    let (answers, mut last) = (reply.partitions.into_iter(), Arc::default());
    let mut stored = |found| StoredOffset::new(found, &mut last);
    Ok(FetchedOffsets {
        partitions: answers
            .map(|(at, answer)| (at, answer.map(|found| found.map(&mut stored))))
            .collect(),
        others: PagedMap::default(),
        error: (!reply.error_code.is_ok()).then(|| broker_error(reply.error_code)),
        is_stable: reply.is_stable,
    })
}
