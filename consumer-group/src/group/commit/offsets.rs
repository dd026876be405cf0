//! Reading a group's committed offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Connection, broker_error};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::messages::OffsetFetchRequest;
use steady_kafka_protocol::messages::offset_fetch::{RequestGroup, RequestTopic};
use steady_kafka_protocol::{ErrorCode, LeaderEpoch};

use super::CommitMetadata;
use crate::TopicPartition;
use crate::group::membership::Failure;
use crate::position::OffsetAndEpoch;
use steady_kafka_client::internal::{SharedName, by_topic};

/// From here a request can ask for every offset of a group.
const FIRST_THAT_LISTS: i16 = 2;
/// From here a request can wait for offsets that a transaction has yet to commit (KIP-447).
const FIRST_STABLE: i16 = 7;
const FIRST_BATCHED: i16 = 8;
const LAST_BY_NAME: i16 = 9;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Committed {
    pub(crate) mark: OffsetAndEpoch,
    /// `None` if another client made the commit.
    pub(crate) metadata: Option<CommitMetadata>,
}

/// The answer for each partition that was asked about.
#[derive(Debug)]
pub(crate) struct Offsets {
    partitions: BTreeMap<TopicPartition, Result<Option<Committed>>>,
    /// What else the group has: in other topics, and from before a transaction that is still open.
    others: BTreeMap<TopicPartition, Committed>,
    error: Option<Error>,
    /// Whether the coordinator waited for the offsets that transactions held.
    is_stable: bool,
}

impl Offsets {
    /// `None` only if the coordinator said for certain that there is no offset.
    pub(crate) fn get(&self, partition: &TopicPartition) -> Result<Option<Committed>> {
        let answer = self
            .error
            .clone()
            .map(Err)
            .or_else(|| self.partitions.get(partition).cloned());
        answer.unwrap_or_else(|| Err(left_out())).map_err(|error| {
            error
                .context(format_args!(
                    "cannot read the committed offset of {partition}"
                ))
                .with_partition(partition.topic(), partition.partition())
        })
    }

    /// An old coordinator may have answered before a pipe's last commit took effect, though the pipe
    /// has heard of that by now. This replaces each offset that the commit has replaced.
    pub(crate) fn catch_up(&mut self, steps: &BTreeMap<TopicPartition, (Option<i64>, i64)>) {
        for (partition, &(from, to)) in steps.iter().filter(|_| !self.is_stable) {
            if let Some(Ok(answer)) = self.partitions.get_mut(partition)
                && answer.map(|committed| committed.mark.offset) == from
            {
                let metadata = answer.and_then(|old| old.metadata);
                *answer = Some(Committed {
                    mark: OffsetAndEpoch::at(to),
                    metadata,
                });
            }
        }
    }

    /// Every offset that the group is known to have.
    pub(crate) fn commits(&self) -> impl Iterator<Item = (&TopicPartition, &Committed)> + Clone {
        let asked = (self.partitions.iter())
            .filter_map(|(partition, answer)| Some((partition, answer.as_ref().ok()?.as_ref()?)));
        asked.chain(&self.others)
    }

    /// The partitions that certainly have no offset.
    pub(crate) fn missing(&self) -> impl Iterator<Item = &TopicPartition> {
        let is_missing = |(partition, answer): (_, &Result<Option<Committed>>)| {
            (self.error.is_none() && matches!(answer, Ok(None))).then_some(partition)
        };
        self.partitions.iter().filter_map(is_missing)
    }

    /// The partitions that have no offset, or may turn out to have none.
    pub(crate) fn lacking(&self) -> impl Iterator<Item = &TopicPartition> {
        let unsure = self.errors().filter(|(_, error)| is_passing(error));
        self.missing().chain(unsure.map(|(partition, _)| partition))
    }

    /// Why the group may have more offsets than were told, as while a transaction holds some.
    pub(crate) fn doubt(&self) -> Option<Error> {
        let unsure = self.errors().find(|(_, error)| is_passing(error));
        self.error.clone().or_else(|| self.get(unsure?.0).err())
    }

    fn errors(&self) -> impl Iterator<Item = (&TopicPartition, &Error)> {
        (self.partitions.iter())
            .filter_map(|(partition, answer)| Some((partition, answer.as_ref().err()?)))
    }
}

fn is_passing(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Denied | ErrorKind::UnknownTopic)
}

fn left_out() -> Error {
    Error::new(ErrorKind::Protocol, "the coordinator's reply leaves it out")
}

/// The offsets of `partitions`.
pub(crate) async fn fetch_offsets(
    connection: &Connection,
    group: &str,
    partitions: &BTreeSet<TopicPartition>,
) -> Result<Offsets, Failure> {
    fetch(connection, group, Some(partitions)).await
}

/// The offsets of `partitions` and, if one of them has no stable one, whatever else the group has.
pub(crate) async fn fetch_group_offsets(
    connection: &Connection,
    group: &str,
    partitions: &BTreeSet<TopicPartition>,
) -> Result<Offsets, Failure> {
    let mut offsets = fetch_offsets(connection, group, partitions).await?;
    let is_unstable =
        |(_, error): (_, &Error)| error.code() == Some(ErrorCode::UNSTABLE_OFFSET_COMMIT.0);
    if (offsets.missing().next().is_some() || offsets.errors().any(is_unstable))
        && connection.versions().highest::<OffsetFetchRequest>()? >= FIRST_THAT_LISTS
    {
        // This list leaves out offsets that only a transaction holds, so it cannot replace the first.
        let all = fetch(connection, group, None).await?;
        let is_new = |(at, _): &(&TopicPartition, _)| {
            !matches!(offsets.partitions.get(at), Some(Ok(Some(_))))
        };
        let others = all.commits().filter(is_new);
        offsets.others = others.map(|(at, &found)| (at.clone(), found)).collect();
        if let Some(error) = all.error {
            return Err(Failure::Coordinator(error));
        }
    }
    Ok(offsets)
}

async fn fetch(
    connection: &Connection,
    group: &str,
    partitions: Option<&BTreeSet<TopicPartition>>,
) -> Result<Offsets, Failure> {
    let version = connection
        .versions()
        .highest_up_to::<OffsetFetchRequest>(LAST_BY_NAME)?;
    let topics = partitions.map(|partitions| {
        let topics =
            by_topic(partitions.iter().map(|p| (p.name().clone(), p.partition()))).into_iter();
        let topic = |(name, partition_indexes): (Arc<str>, _)| RequestTopic {
            name: name.to_string(),
            partition_indexes,
            ..Default::default()
        };
        topics.map(topic).collect()
    });
    let group_id = group.to_owned();
    let request = OffsetFetchRequest {
        require_stable: version >= FIRST_STABLE && partitions.is_some(),
        ..match version {
            FIRST_BATCHED.. => OffsetFetchRequest {
                groups: vec![RequestGroup {
                    group_id,
                    topics,
                    ..Default::default()
                }],
                ..Default::default()
            },
            _ => OffsetFetchRequest {
                group_id,
                topics,
                ..Default::default()
            },
        }
    };
    let mut reply = connection
        .send(&request, version, Duration::ZERO)
        .await
        .map_err(Error::from)?;
    let (code, topics) = match reply.groups.pop() {
        Some(group) => (group.error_code, group.topics),
        None => (reply.error_code, reply.topics),
    };
    Failure::check_coordinator(code)?;
    let unanswered = left_out();
    let mut offsets = Offsets {
        partitions: (partitions.into_iter().flatten())
            .map(|partition| (partition.clone(), Err(unanswered.clone())))
            .collect(),
        others: BTreeMap::new(),
        error: (!code.is_ok()).then(|| broker_error(code)),
        is_stable: request.require_stable,
    };
    for topic in topics {
        for found in topic.partitions {
            Failure::check_coordinator(found.error_code)?;
            let metadata = CommitMetadata::parse(found.metadata.as_deref().unwrap_or_default());
            // sarama commits new offsets with an old leader epoch, which looks just like a truncation.
            let epoch = metadata.map_or(LeaderEpoch::NONE, |_| found.committed_leader_epoch);
            let offset = found.committed_offset;
            let committed = Committed {
                mark: OffsetAndEpoch { offset, epoch },
                metadata,
            };
            let answer = match found.error_code {
                ErrorCode::NONE => Ok((found.committed_offset >= 0).then_some(committed)),
                code => Err(broker_error(code)),
            };
            offsets.partitions.insert(
                TopicPartition::new(&*topic.name, found.partition_index),
                answer,
            );
        }
    }
    Ok(offsets)
}
