//! Where partitions start and end, the offset at a time, and dropping old records.

use std::ops::Range;

use steady_kafka_protocol::LeaderEpoch;
use steady_kafka_protocol::messages::{DeleteRecordsRequest, delete_records};

use super::call::{
    Answers, BROKER_TIMEOUT_MS, BrokerCall, by_partition, check, invalid_argument, request_topics,
};
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::error::{Error, Result};
use crate::net::Connection;
use crate::offsets::{EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, left_out, list_offsets};
use crate::timestamp::{FIRST_IN_MICROSECONDS, FIRST_IN_SECONDS, LAST_IN_SECONDS};
use crate::{Isolation, TopicPartition};

pub(super) const LIST: Operation = Operation::reads("find an offset of", "Describe on the topic");
const DELETE: Operation = Operation::sets("delete records of", "Delete on the topic");

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetAt {
    /// The log start offset: the first offset that is kept.
    Beginning,
    /// The high watermark: the offset after the last replicated record.
    End,
    /// The first record at or after these milliseconds since 1970, or the end if there is none.
    /// Needs Kafka 0.10.1.
    ///
    /// A number that has 10 digits, as seconds do, or 15 and more, as microseconds do, is an error.
    TimeMillis(i64),
}

impl OffsetAt {
    /// A time in another unit would quietly give the beginning or the end.
    fn mistake(self) -> Option<Error> {
        let (millis, unit) = match self {
            Self::TimeMillis(it @ FIRST_IN_SECONDS..=LAST_IN_SECONDS) => (it, "seconds"),
            Self::TimeMillis(it @ FIRST_IN_MICROSECONDS..) => (it, "microseconds or nanoseconds"),
            _ => return None,
        };
        let message = format!("the time {millis} looks like {unit}. Give milliseconds since 1970");
        Some(invalid_argument(message))
    }
}

impl Admin {
    /// The offset at a place in each partition.
    pub async fn list_offsets(
        &self,
        places: impl IntoIterator<Item = (TopicPartition, OffsetAt)>,
    ) -> Results<TopicPartition, i64> {
        let (mut valid, mut refused) = (Vec::new(), Vec::new());
        for (at, place) in places {
            match place.mistake() {
                None => valid.push((at, place)),
                Some(error) => refused.push((at.clone(), Err(LIST.failed(&at, error)))),
            }
        }
        let mut results = (self.list_visible_offsets(valid, Isolation::ReadUncommitted)).await;
        results.0.extend(refused);
        results
    }

    /// The same offsets as a consumer sees them. Under read-committed isolation, a partition ends
    /// at its last stable offset.
    pub(crate) async fn list_visible_offsets(
        &self,
        places: impl IntoIterator<Item = (TopicPartition, OffsetAt)>,
        isolation: Isolation,
    ) -> Results<TopicPartition, i64> {
        let places = places.into_iter().map(|(at, place)| match place {
            OffsetAt::Beginning => (at, EARLIEST_TIMESTAMP),
            OffsetAt::End => (at, LATEST_TIMESTAMP),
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
        // On the wire -1 deletes every record, and a caller's slip in arithmetic must not do that.
        let (valid, negative): (Vec<_>, Vec<_>) = before.into_iter().partition(|(_, n)| *n >= 0);
        let mut results = self.run(DELETE, valid, Route::leader, delete).await;
        for (at, offset) in negative {
            let error = DELETE.failed(&at, invalid_argument(format!("{offset} is not an offset")));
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
    let [starts, ends] = [EARLIEST_TIMESTAMP, LATEST_TIMESTAMP]
        .map(|edge| Vec::from_iter(partitions.iter().map(|at| (at, LeaderEpoch::NONE, edge))));
    let ask = |wanted| list_offsets(&connection, wanted, Isolation::ReadUncommitted);
    let (starts, mut ends) = futures::future::try_join(ask(&starts), ask(&ends)).await?;
    let extents = starts.into_iter().filter_map(|(at, start)| {
        let extent = start.ok()??..ends.remove(&at)?.ok()??;
        Some((at, extent))
    });
    Ok(extents.collect())
}

async fn list(
    call: BrokerCall,
    places: Vec<(TopicPartition, i64)>,
    isolation: Isolation,
) -> Answers<TopicPartition, i64> {
    let wanted = Vec::from_iter(
        places
            .iter()
            .map(|(at, time)| (at, LeaderEpoch::NONE, *time)),
    );
    // A search by time that finds no record gives the end. The end is asked for first, so that a
    // record which arrives between the two requests is not skipped.
    let by_time = wanted.iter().filter(|(.., timestamp)| *timestamp >= 0);
    let ends = Vec::from_iter(by_time.map(|&(at, epoch, _)| (at, epoch, LATEST_TIMESTAMP)));
    let mut ends = list_offsets(&call.connection, &ends, isolation).await?;
    let found = list_offsets(&call.connection, &wanted, isolation).await?;
    let answers = found.into_iter().map(|(at, offset)| {
        let offset = match offset {
            Ok(None) => ends.remove(&at).unwrap_or(Ok(None)),
            found => found,
        };
        (at, offset.and_then(|offset| offset.ok_or_else(left_out)))
    });
    Ok(answers.collect())
}

async fn delete(
    call: BrokerCall,
    before: Vec<(TopicPartition, i64)>,
) -> Answers<TopicPartition, i64> {
    let request = DeleteRecordsRequest {
        topics: request_topics(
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
