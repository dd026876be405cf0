//! Reading a group's committed offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Connection, SharedName, broker_error};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::OffsetFetchRequest;
use steady_kafka_protocol::messages::offset_fetch::{RequestGroup, RequestTopic};

use super::metadata::CommitMetadata;
use crate::TopicPartition;
use crate::membership::Failure;
use crate::position::Mark;
use crate::topic_partition::by_topic;

/// From here a request can wait for offsets that a transaction has yet to commit (KIP-447).
const FIRST_STABLE: i16 = 7;
const FIRST_BATCHED: i16 = 8;
const LAST_BY_NAME: i16 = 9;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Committed {
    pub(crate) mark: Mark,
    metadata: CommitMetadata,
}

/// The answer for each partition that was asked about.
#[derive(Debug)]
pub(crate) struct Offsets {
    partitions: BTreeMap<TopicPartition, Result<Option<Committed>>>,
    error: Option<Error>,
    /// Whether the coordinator waited for the offsets that transactions held.
    is_stable: bool,
}

impl Offsets {
    /// `None` only if the coordinator said for certain that there is no offset.
    pub(crate) fn get(&self, partition: &TopicPartition) -> Result<Option<Committed>> {
        let left_out = || {
            Err(Error::new(
                ErrorKind::Protocol,
                "the coordinator's reply leaves it out",
            ))
        };
        let answer = self
            .error
            .clone()
            .map(Err)
            .or_else(|| self.partitions.get(partition).cloned());
        answer.unwrap_or_else(left_out).map_err(|error| {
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
                let metadata =
                    answer.map_or(CommitMetadata { began_with: None }, |old| old.metadata);
                *answer = Some(Committed {
                    mark: Mark::at(to),
                    metadata,
                });
            }
        }
    }

    /// How many partitions `topic` had when the group began to read it, if it has.
    ///
    /// Other clients do not say. Their highest partition with an offset is taken as the last.
    pub(crate) fn began_with(&self, topic: &std::sync::Arc<str>) -> Option<i32> {
        let range = TopicPartition::shared(topic.clone(), 0)
            ..=TopicPartition::shared(topic.clone(), i32::MAX);
        let commits = (self.partitions.range(range)).filter_map(|(partition, answer)| {
            Some((partition.partition(), (*answer.as_ref().ok()?)?))
        });
        let stated = commits
            .clone()
            .filter_map(|(_, committed)| committed.metadata.began_with)
            .min();
        stated.or(commits.map(|(index, _)| index.saturating_add(1)).max())
    }
}

pub(crate) async fn fetch_offsets(
    connection: &Connection,
    group: &str,
    partitions: &BTreeSet<TopicPartition>,
) -> Result<Offsets, Failure> {
    let version = connection
        .versions()
        .highest_up_to::<OffsetFetchRequest>(LAST_BY_NAME)?;
    let topics = by_topic(partitions.iter().map(|p| (p, p.partition())))
        .into_iter()
        .map(|(name, partition_indexes)| RequestTopic {
            name: name.to_string(),
            partition_indexes,
            ..Default::default()
        });
    let (group_id, topics) = (group.to_owned(), Some(topics.collect()));
    let request = OffsetFetchRequest {
        require_stable: version >= FIRST_STABLE,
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
    let mut offsets = Offsets {
        partitions: BTreeMap::new(),
        error: (!code.is_ok()).then(|| broker_error(code)),
        is_stable: request.require_stable,
    };
    for topic in topics {
        for found in topic.partitions {
            Failure::check_coordinator(found.error_code)?;
            let committed = Committed {
                mark: Mark {
                    offset: found.committed_offset,
                    epoch: found.committed_leader_epoch,
                },
                metadata: CommitMetadata::parse(found.metadata.as_deref().unwrap_or_default()),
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
