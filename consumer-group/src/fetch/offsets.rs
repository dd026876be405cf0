//! The requests that ask a leader about offsets.

use super::lookup::{Answer, Lookup, Question};
use crate::TopicPartition;
use crate::topic_partition::by_topic;
use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;
use steady_kafka_client::internal::{Annotate, Connection, broker_error};
use steady_kafka_client::{Error, ErrorKind, Isolation, Result};
use steady_kafka_protocol::messages::{
    ListOffsetsRequest, OffsetForLeaderEpochRequest, list_offsets, offset_for_leader_epoch,
};
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch};

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
/// The first OffsetForLeaderEpoch that needs no more than the right to the topic.
const FIRST_FOR_CONSUMERS: i16 = 3;

/// One offset or error for each partition that was asked about.
struct Offsets(Result<BTreeMap<TopicPartition, Result<i64>>>);

impl Offsets {
    fn get(&self, partition: &TopicPartition) -> Result<i64> {
        let left_out = || {
            Err(Error::new(
                ErrorKind::Protocol,
                "the broker's reply leaves it out",
            ))
        };
        let offset = self
            .0
            .as_ref()
            .map_err(Error::clone)?
            .get(partition)
            .cloned();
        offset.unwrap_or_else(left_out).map_err(|error| {
            error
                .context(format_args!("cannot look up an offset of {partition}"))
                .with_partition(partition.topic(), partition.partition())
        })
    }
}

type Wanted<'a, T> = Vec<(&'a TopicPartition, (LeaderEpoch, T))>;

/// Answers `lookups`, which are in order of partition and all have this leader.
pub(super) async fn ask(
    connection: &Connection,
    lookups: &[Lookup],
    isolation: Isolation,
) -> Vec<Result<Answer>> {
    fn pick<T>(lookups: &[Lookup], value: impl Fn(Question) -> Option<T>) -> Wanted<'_, T> {
        let wanted = lookups
            .iter()
            .map(|l| Some((&l.partition, (l.leader_epoch, value(l.question)?))));
        wanted.flatten().collect()
    }
    let bound = |which| {
        pick(lookups, move |q| {
            matches!(q, Question::Bounds(_)).then_some(which)
        })
    };
    let times = pick(lookups, |question| match question {
        Question::Bounds(time) => Some(
            time?
                .duration_since(UNIX_EPOCH)
                .map_or(0, |t| t.as_millis().min(i64::MAX as u128) as i64),
        ),
        Question::EndOf(_) => None,
    });
    let epochs = pick(lookups, |question| match question {
        Question::EndOf(epoch) => Some(epoch),
        Question::Bounds(_) => None,
    });
    // The broker takes them in this order. So if no record is as late as a time, none was when
    // the end was read, and starting there skips nothing.
    let (beginnings, ends, times, epochs) = tokio::join!(
        biased;
        list_offsets(connection, bound(EARLIEST), isolation),
        list_offsets(connection, bound(LATEST), isolation),
        list_offsets(connection, times, isolation),
        epoch_ends(connection, epochs),
    );
    let known = |offset: i64| (offset >= 0).then_some(offset);
    let answer = |Lookup {
                      partition,
                      question,
                      ..
                  }: &Lookup| match question {
        Question::EndOf(_) => Ok(Answer::EpochEnd(known(epochs.get(partition)?))),
        Question::Bounds(time) => Ok(Answer::Bounds {
            beginning: beginnings.get(partition)?,
            end: ends.get(partition)?,
            at_time: time
                .map(|_| times.get(partition))
                .transpose()?
                .and_then(known),
        }),
    };
    lookups.iter().map(answer).collect()
}

/// Where each of `partitions`, which all have this leader, begins and ends.
pub(super) async fn bounds(
    connection: &Connection,
    partitions: &[&TopicPartition],
    isolation: Isolation,
) -> Vec<(TopicPartition, std::ops::Range<i64>)> {
    let all = |which| {
        partitions
            .iter()
            .map(|&p| (p, (LeaderEpoch::NONE, which)))
            .collect()
    };
    let beginnings = list_offsets(connection, all(EARLIEST), isolation).await;
    let ends = list_offsets(connection, all(LATEST), isolation).await;
    let range =
        |&p: &&TopicPartition| Some((p.clone(), beginnings.get(p).ok()?..ends.get(p).ok()?));
    partitions.iter().filter_map(range).collect()
}

async fn list_offsets(
    connection: &Connection,
    wanted: Wanted<'_, i64>,
    isolation: Isolation,
) -> Offsets {
    let ask = async {
        if wanted.is_empty() {
            return Ok(BTreeMap::new());
        }
        let version = connection.versions().highest::<ListOffsetsRequest>()?;
        let is_by_time = wanted.iter().any(|(_, (_, timestamp))| *timestamp >= 0);
        if version == 0 && is_by_time {
            let message = "it cannot find an offset by time, which needs Kafka 0.10.1";
            return Err(connection.locate(Error::new(ErrorKind::Unsupported, message)));
        }
        let entries = wanted
            .iter()
            .map(|&(partition, (current_leader_epoch, timestamp))| {
                let partition_index = partition.partition();
                let entry = list_offsets::RequestPartition {
                    partition_index,
                    current_leader_epoch,
                    timestamp,
                    ..Default::default()
                };
                (partition, entry)
            });
        let topics = by_topic(entries).into_iter();
        let request = ListOffsetsRequest {
            replica_id: BrokerId::NONE,
            isolation_level: (version >= 2 && isolation == Isolation::ReadCommitted).into(),
            topics: topics
                .map(|(name, partitions)| list_offsets::RequestTopic {
                    name: name.to_string(),
                    partitions,
                })
                .collect(),
            ..Default::default()
        };
        let mut offsets = BTreeMap::new();
        for topic in connection.call(&request).await?.topics {
            for found in topic.partitions {
                let offset = found
                    .old_style_offsets
                    .first()
                    .copied()
                    .unwrap_or(found.offset);
                let offset = match found.error_code {
                    ErrorCode::NONE if offset < 0 && !is_by_time => {
                        Err(ErrorCode::OFFSET_NOT_AVAILABLE)
                    }
                    ErrorCode::NONE => Ok(offset),
                    code => Err(code),
                };
                offsets.insert(
                    TopicPartition::new(&*topic.name, found.partition_index),
                    offset.map_err(broker_error),
                );
            }
        }
        Ok(offsets)
    };
    Offsets(ask.await)
}

async fn epoch_ends(connection: &Connection, wanted: Wanted<'_, LeaderEpoch>) -> Offsets {
    let version = connection
        .versions()
        .highest::<OffsetForLeaderEpochRequest>();
    if wanted.is_empty() || !version.is_ok_and(|version| version >= FIRST_FOR_CONSUMERS) {
        return Offsets(Ok(wanted
            .iter()
            .map(|&(p, _)| (p.clone(), Ok(-1)))
            .collect()));
    }
    let entries = wanted
        .iter()
        .map(|&(p, (current_leader_epoch, leader_epoch))| {
            (
                p,
                offset_for_leader_epoch::RequestPartition {
                    partition: p.partition(),
                    current_leader_epoch,
                    leader_epoch,
                },
            )
        });
    let topics = by_topic(entries).into_iter();
    let request = OffsetForLeaderEpochRequest {
        replica_id: BrokerId::NONE,
        topics: topics
            .map(|(name, partitions)| offset_for_leader_epoch::RequestTopic {
                topic: name.to_string(),
                partitions,
            })
            .collect(),
    };
    Offsets(connection.call(&request).await.map(|reply| {
        let ends = reply.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|found| {
                let end = match found.error_code {
                    ErrorCode::NONE => Ok(found.end_offset),
                    code => Err(broker_error(code)),
                };
                (TopicPartition::new(&*topic.topic, found.partition), end)
            })
        });
        ends.collect()
    }))
}
