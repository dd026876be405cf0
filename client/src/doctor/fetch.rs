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

#[derive(Default)]
pub(super) struct Fetched {
    pub(super) batches: Vec<RawBatch>,
    /// Whether the reply ended in time. If not, the rest of it still occupies the connection.
    pub(super) is_whole: bool,
}

pub(super) async fn fetch(
    connection: &Connection,
    at: &TopicPartition,
    offset: i64,
    bytes: i32,
    deadline: Instant,
) -> Result<Fetched> {
    let partition = fetch::RequestPartition {
        partition: at.partition,
        fetch_offset: offset,
        partition_max_bytes: bytes,
        ..Default::default()
    };
    let topic = fetch::RequestTopic {
        topic: at.topic.to_string(),
        partitions: vec![partition],
        ..Default::default()
    };
    let request = FetchRequest {
        max_bytes: bytes,
        topics: vec![topic],
        ..Default::default()
    };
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
