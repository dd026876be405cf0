//! Where partitions start and end, the offset at a time, and dropping old records.

use std::ops::Range;

use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::messages::{
    DeleteRecordsRequest, ListOffsetsRequest, delete_records, list_offsets,
};

use super::call::{
    Answers, BROKER_TIMEOUT_MS, Call, by_partition, by_topic, check, known, left_out, mistake,
};
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::{Isolation, TopicPartition};

const LIST: Operation = Operation::reads("find an offset of", "Describe on the topic");
const DELETE: Operation = Operation::sets("delete records of", "Delete on the topic");

const START: i64 = -2;
const END: i64 = -1;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetAt {
    /// The first offset that is kept.
    Beginning,
    /// The offset after the last replicated record.
    End,
    /// The first record at or after these milliseconds since 1970, or the end if there is none.
    /// Needs Kafka 0.10.1.
    TimeMillis(i64),
}

impl Admin {
    /// The offset at a place in each partition.
    pub async fn list_offsets(
        &self,
        places: impl IntoIterator<Item = (TopicPartition, OffsetAt)>,
    ) -> Results<TopicPartition, i64> {
        self.list_visible_offsets(places, Isolation::ReadUncommitted)
            .await
    }

    /// As a consumer sees them. For one that reads committed records, a partition ends at its last
    /// stable offset, which needs Kafka 0.11.
    pub(crate) async fn list_visible_offsets(
        &self,
        places: impl IntoIterator<Item = (TopicPartition, OffsetAt)>,
        isolation: Isolation,
    ) -> Results<TopicPartition, i64> {
        let places = places.into_iter().map(|(at, place)| match place {
            OffsetAt::Beginning => (at, START),
            OffsetAt::End => (at, END),
            OffsetAt::TimeMillis(millis) => (at, millis.max(0)),
        });
        let places = places.collect();
        let list = |call, places| list(call, places, isolation);
        self.run(LIST, places, Route::leader, list).await
    }

    /// Deletes for good the records below the offset given, and returns where each partition then
    /// starts. Needs Kafka 0.11.
    pub async fn delete_records(
        &self,
        before: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Results<TopicPartition, i64> {
        // On the wire -1 means everything, which must not be what a slip in arithmetic deletes.
        let (sound, negative): (Vec<_>, Vec<_>) = before.into_iter().partition(|(_, n)| *n >= 0);
        let mut results = self.run(DELETE, sound, Route::leader, delete).await;
        for (at, offset) in negative {
            let error = DELETE.failed(&at, mistake(format!("{offset} is not an offset")));
            results.0.entry(at).or_insert(Err(error));
        }
        results
    }
}

/// The offsets that each of these sorted partitions holds, from one attempt on a connection to their
/// leader. A partition that gets an error is left out.
pub(crate) async fn extents_on(
    connection: Connection,
    partitions: &[TopicPartition],
) -> Result<Vec<(TopicPartition, Range<i64>)>> {
    let call = Call {
        connection,
        changes: false,
    };
    let [starts, ends] =
        [START, END].map(|edge| Vec::from_iter(partitions.iter().map(|at| (at.clone(), edge))));
    let ask = |places| ask(&call, places, Isolation::ReadUncommitted);
    let (starts, ends) = futures::future::try_join(ask(&starts), ask(&ends)).await?;
    let mut ends = std::collections::BTreeMap::from_iter(ends);
    let extents = starts.into_iter().filter_map(|(at, start)| {
        let extent = start.ok()??..ends.remove(&at)?.ok()??;
        Some((at, extent))
    });
    Ok(extents.collect())
}

async fn list(
    call: Call,
    places: Vec<(TopicPartition, i64)>,
    isolation: Isolation,
) -> Answers<TopicPartition, i64> {
    let mut answers = Vec::new();
    let (times, edges): (Vec<_>, Vec<_>) = places.into_iter().partition(|(_, at)| *at >= 0);
    if call.version::<ListOffsetsRequest>()? == 0 {
        // Version 0 would answer with the start of a log segment, which may be far off.
        let error = Error::new(ErrorKind::Unsupported, "offsets by time need Kafka 0.10.1");
        answers.extend(times.into_iter().map(|(at, _)| (at, Err(error.clone()))));
    } else if !times.is_empty() {
        // The end is asked for first, so that a record which comes in between is not passed over.
        let ends: Vec<_> = times.iter().map(|(at, _)| (at.clone(), END)).collect();
        let mut ends = std::collections::BTreeMap::from_iter(ask(&call, &ends, isolation).await?);
        for (at, offset) in ask(&call, &times, isolation).await? {
            let offset = match offset {
                Ok(None) => ends.remove(&at).unwrap_or(Ok(None)),
                found => found,
            };
            answers.push((at, offset));
        }
    }
    if !edges.is_empty() {
        answers.extend(ask(&call, &edges, isolation).await?);
    }
    let found = |offset: Option<i64>| offset.ok_or_else(left_out);
    Ok(answers
        .into_iter()
        .map(|(at, offset)| (at, offset.and_then(found)))
        .collect())
}

async fn ask(
    call: &Call,
    places: &[(TopicPartition, i64)],
    isolation: Isolation,
) -> Answers<TopicPartition, Option<i64>> {
    let request = ListOffsetsRequest {
        replica_id: BrokerId::NONE,
        isolation_level: (isolation == Isolation::ReadCommitted).into(),
        topics: by_topic(
            places,
            |partition_index, &timestamp| list_offsets::RequestPartition {
                partition_index,
                timestamp,
                ..Default::default()
            },
            |name, partitions| list_offsets::RequestTopic { name, partitions },
        ),
        timeout_ms: BROKER_TIMEOUT_MS,
    };
    let reply = call.send(&request).await?;
    Ok(by_partition(
        reply.topics,
        |t| (t.name, t.partitions),
        |p| {
            let offset = p.old_style_offsets.first().copied().or(known(p.offset));
            (p.partition_index, check(p.error_code).map(|()| offset))
        },
    ))
}

async fn delete(call: Call, before: Vec<(TopicPartition, i64)>) -> Answers<TopicPartition, i64> {
    let request = DeleteRecordsRequest {
        topics: by_topic(
            &before,
            |partition_index, &offset| delete_records::RequestPartition {
                partition_index,
                offset,
            },
            |name, partitions| delete_records::RequestTopic { name, partitions },
        ),
        timeout_ms: BROKER_TIMEOUT_MS,
    };
    let reply = call.send(&request).await?;
    Ok(by_partition(
        reply.topics,
        |t| (t.name, t.partitions),
        |p| {
            (
                p.partition_index,
                check(p.error_code).map(|()| p.low_watermark),
            )
        },
    ))
}
