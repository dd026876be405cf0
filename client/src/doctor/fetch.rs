//! One fetch that ends on time, with whatever has arrived by then.

use std::future::poll_fn;
use std::ops::Range;

use steady_kafka_protocol::fetch_stream::FetchEvent;
use steady_kafka_protocol::messages::{FetchRequest, fetch};
use steady_kafka_protocol::record::RawBatch;
use tokio::time::{Instant, timeout_at};

use crate::TopicPartition;
use crate::admin::{Admin, OffsetAt};
use crate::error::{Annotate, Result, broker_error};
use crate::net::Connection;

/// The last version that takes topics by name.
pub(crate) const LAST_BY_NAME: i16 = 12;
/// Kafka answers as soon as it has a record. Other implementations take the wait as the time that
/// they have for reading, and Tansu reads nothing without one.
const WAIT_MS: i32 = 100;

#[derive(Default)]
pub(super) struct Fetched {
    pub(super) batches: Vec<RawBatch>,
    /// Whether the reply ended in time. If not, the rest of it still occupies the connection.
    pub(super) is_whole: bool,
}

/// Asks for the records from `offset` on, of which the partition is known to have some.
pub(super) fn request(
    at: &TopicPartition,
    offset: i64,
    partition_max_bytes: i32,
    max_bytes: i32,
) -> FetchRequest {
    let partition = fetch::RequestPartition {
        partition: at.partition,
        fetch_offset: offset,
        partition_max_bytes,
        ..Default::default()
    };
    let topic = fetch::RequestTopic {
        topic: at.topic.to_string(),
        partitions: vec![partition],
        ..Default::default()
    };
    FetchRequest {
        max_wait_ms: WAIT_MS,
        min_bytes: 1,
        max_bytes,
        topics: vec![topic],
        ..Default::default()
    }
}

pub(super) async fn fetch(
    connection: &Connection,
    at: &TopicPartition,
    offset: i64,
    bytes: i32,
    deadline: Instant,
) -> Result<Fetched> {
    let request = request(at, offset, bytes, bytes);
    let version = connection
        .versions()
        .highest_up_to::<FetchRequest>(LAST_BY_NAME)?;
    let (mut reply, mut fetched) = (connection.fetch(&request, version)?, Fetched::default());
    while let Ok(events) = timeout_at(deadline, poll_fn(|cx| reply.poll_events(cx))).await {
        for event in events? {
            let code = match event {
                FetchEvent::Head { error, .. } => error,
                FetchEvent::Partition(head) => head.error,
                FetchEvent::Batch(batch) => {
                    fetched.batches.push(batch);
                    continue;
                }
                FetchEvent::End => {
                    return Ok(Fetched {
                        is_whole: true,
                        ..fetched
                    });
                }
                FetchEvent::Preview(_)
                | FetchEvent::Corrupt(_)
                | FetchEvent::Endpoints(_)
                | FetchEvent::PartitionEnd { .. } => continue,
            };
            if !code.is_ok() {
                let error = broker_error(code).context(format_args!("cannot fetch from {at}"));
                return Err(error.with_partition(&at.topic, at.partition));
            }
        }
    }
    Ok(fetched)
}

/// The offsets that each partition holds.
pub(super) async fn extents(
    admin: &Admin,
    partitions: &[TopicPartition],
) -> Result<Vec<(TopicPartition, Range<i64>)>> {
    let all_at = |place| Vec::from_iter(partitions.iter().map(|at| (at.clone(), place)));
    let (starts, ends) = tokio::join!(
        biased;
        admin.list_offsets(all_at(OffsetAt::Beginning)),
        admin.list_offsets(all_at(OffsetAt::End)),
    );
    let extents = starts.all()?.into_iter().zip(ends.all()?.into_values());
    Ok(extents.map(|((at, start), end)| (at, start..end)).collect())
}
