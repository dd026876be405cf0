//! The requests that ask a leader about offsets.

use std::time::UNIX_EPOCH;

use steady_kafka_client::internal::{
    Annotate, Connection, EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, PerPartition, broker_error,
    by_topic, left_out, list_offsets,
};
use steady_kafka_client::{Error, Isolation, Result, TopicPartition};
use steady_kafka_protocol::messages::OffsetForLeaderEpochRequest;
use steady_kafka_protocol::messages::offset_for_leader_epoch::{RequestPartition, RequestTopic};
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch};

use super::lookup::{Answer, Lookup, Question};

/// The first OffsetForLeaderEpoch that needs no more than the right to the topic.
const FIRST_FOR_CONSUMERS: i16 = 3;

/// How many of `count` partitions go into one request. Each partition takes some hundred bytes until
/// the reply is read, but each request takes a round trip, so there are at most four.
pub(crate) fn part_len(count: usize) -> usize {
    count.div_ceil(4).max(2000)
}

type Offsets = Result<PerPartition<Option<i64>>>;

/// Answers `lookups`, which are in order of partition and all have this leader.
pub(super) async fn ask(
    connection: &Connection,
    lookups: &[Lookup],
    isolation: Isolation,
) -> Vec<Result<Answer>> {
    let mut answers = Vec::with_capacity(lookups.len());
    for part in lookups.chunks(part_len(lookups.len())) {
        answers.extend(ask_at_once(connection, part, isolation).await);
    }
    answers
}

async fn ask_at_once(
    connection: &Connection,
    lookups: &[Lookup],
    isolation: Isolation,
) -> Vec<Result<Answer>> {
    let beginnings = pick(lookups, |it| {
        matches!(it, Question::Bounds(_) | Question::ValidOffsets).then_some(EARLIEST_TIMESTAMP)
    });
    let ends = pick(lookups, |it| {
        matches!(it, Question::Bounds(_)).then_some(LATEST_TIMESTAMP)
    });
    let high_watermarks = pick(lookups, |it| {
        matches!(it, Question::ValidOffsets).then_some(LATEST_TIMESTAMP)
    });
    let times = pick(lookups, |question| {
        let Question::Bounds(Some(time)) = question else {
            return None;
        };
        let millis = time
            .duration_since(UNIX_EPOCH)
            .map_or(0, |it| it.as_millis());
        Some(millis.try_into().unwrap_or(i64::MAX))
    });
    let epochs = pick(lookups, |question| match question {
        Question::EndOf(epoch) => Some(epoch),
        Question::Bounds(_) | Question::ValidOffsets => None,
    });
    // The broker takes them in this order. So if no record is as late as a time, none was when
    // the end was read, and starting there skips nothing.
    let (beginnings, ends, high_watermarks, times, epochs) = tokio::join!(
        biased;
        list_offsets(connection, &beginnings, isolation),
        list_offsets(connection, &ends, isolation),
        list_offsets(connection, &high_watermarks, Isolation::ReadUncommitted),
        list_offsets(connection, &times, isolation),
        epoch_ends(connection, &epochs),
    );
    let answer = |lookup: &Lookup| {
        let of = |offsets: &Offsets| {
            let found = offsets
                .as_ref()
                .map_err(Error::clone)?
                .get(&lookup.partition);
            found
                .cloned()
                .unwrap_or_else(|| Err(left_out()))
                .map_err(|error| {
                    let partition = &lookup.partition;
                    error
                        .context(format_args!("cannot look up an offset of {partition}"))
                        .with_partition(partition.topic(), partition.partition())
                })
        };
        Ok(match lookup.question {
            Question::EndOf(_) => Answer::EpochEnd(of(&epochs)?),
            Question::Bounds(time) => Answer::Bounds {
                beginning: of(&beginnings)?.ok_or_else(left_out)?,
                end: of(&ends)?.ok_or_else(left_out)?,
                at_time: time.map(|_| of(&times)).transpose()?.flatten(),
            },
            Question::ValidOffsets => Answer::Bounds {
                beginning: of(&beginnings)?.ok_or_else(left_out)?,
                end: of(&high_watermarks)?.ok_or_else(left_out)?,
                at_time: None,
            },
        })
    };
    lookups.iter().map(answer).collect()
}

fn pick<T>(
    lookups: &[Lookup],
    value: impl Fn(Question) -> Option<T>,
) -> Vec<(&TopicPartition, LeaderEpoch, T)> {
    let wanted = lookups.iter();
    (wanted.filter_map(|it| Some((&it.partition, it.leader_epoch, value(it.question)?)))).collect()
}

/// Where each epoch ends, given the current leader epoch. `None` if the broker cannot tell.
async fn epoch_ends(
    connection: &Connection,
    wanted: &[(&TopicPartition, LeaderEpoch, LeaderEpoch)],
) -> Offsets {
    let version = connection.highest_version::<OffsetForLeaderEpochRequest>();
    if wanted.is_empty() || !version.is_ok_and(|version| version >= FIRST_FOR_CONSUMERS) {
        return Ok((wanted.iter().map(|&(at, ..)| (at.clone(), Ok(None)))).collect());
    }
    let entries = wanted
        .iter()
        .map(|&(at, current_leader_epoch, leader_epoch)| {
            let entry = RequestPartition {
                partition: at.partition(),
                current_leader_epoch,
                leader_epoch,
            };
            (at.topic(), entry)
        });
    let topics = by_topic(entries)
        .into_iter()
        .map(|(name, partitions)| RequestTopic {
            topic: name.to_string(),
            partitions,
        });
    let request = OffsetForLeaderEpochRequest {
        replica_id: BrokerId::NONE,
        topics: topics.collect(),
    };
    let mut ends = PerPartition::new();
    for topic in connection.call(&request).await?.topics {
        for found in topic.partitions {
            let end = match found.error_code {
                ErrorCode::NONE => Ok(Some(found.end_offset).filter(|&end| end >= 0)),
                code => Err(broker_error(code)),
            };
            ends.insert(TopicPartition::new(&*topic.topic, found.partition), end);
        }
    }
    Ok(ends)
}
