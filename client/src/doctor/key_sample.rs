//! A sample of a topic's newest keys.
//!
//! A producer's records wait for it, so it is brief: one connection to each of a few leaders, one round
//! trip for the offsets, and one for the records. A broker sends a whole batch however little is asked
//! for, so keys are read while a batch arrives and the connection is closed once there are enough.
//! An error, a denial included, only makes the sample smaller.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use steady_kafka_protocol::compression::Decompressor;
use steady_kafka_protocol::fetch_stream::FetchEvent;
use steady_kafka_protocol::messages::FetchRequest;
use steady_kafka_protocol::record::leading_keys;
use tokio::time::{Instant, timeout_at};

use super::fetch::{self, LAST_BY_NAME};
use crate::TopicPartition;
use crate::admin::extents_on;
use crate::cluster::{Cluster, View};
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};
use crate::net::{Broker, FetchReply, Lane, Pool};

/// Each key, with the partition that has it.
pub(super) type Keys = BTreeSet<(i32, Vec<u8>)>;

const MOST_LEADERS: usize = 3;
const PARTITIONS_PER_LEADER: usize = 16;
/// About so many of the newest records are asked for. Their batches may hold many more.
const NEWEST_RECORDS: usize = 256;
/// How far into a batch keys are read. librdkafka's batches have no more records by default.
const RECORDS_PER_BATCH: usize = 10_000;
/// The sample is complete with this many different keys, of which each partition gives an equal
/// share, or with this many bytes of batches.
const ENOUGH_KEYS: usize = 256;
const ENOUGH_BYTES: usize = 2 << 20;
const FETCH_BYTES: i32 = 512 << 10;
/// For the whole check, with its connections and logins.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(5);
/// From the first records to the end of the check. This is what a slow link spends on it.
const TRANSFER_TIME: Duration = Duration::from_millis(1500);

/// Samples the newest keys of a topic that is in `view`. With `ends`, it takes only the partitions
/// that have one, and only batches that begin before it. It fails only if it has found no key.
pub(super) async fn take(
    cluster: &Cluster,
    view: &View,
    topic: &str,
    ends: Option<&BTreeMap<TopicPartition, i64>>,
    limit: Duration,
) -> Result<Keys> {
    let pool = cluster.pool(Lane::Fetch);
    let partitions = view.partition_count(topic);
    let end_of = |partition| match ends {
        Some(ends) => ends
            .get(&TopicPartition::new(topic, partition))
            .map_or(0, |end| *end),
        None => i64::MAX,
    };
    let leaders = choose_leaders(view, topic, partitions);
    let mut sample = Sample::of(leaders.iter().map(|(_, led)| led.len()).sum());
    let records_each = NEWEST_RECORDS / leaders.len().max(1);
    let replies = leaders.into_iter().map(|(leader, partitions)| {
        let reply = stream::once(fetch_newest(
            pool.clone(),
            leader,
            partitions,
            records_each,
            end_of,
        ));
        let of_replies = |replies: Result<Vec<_>>| match replies {
            Ok(replies) => stream::iter(replies).flat_map(batches).left_stream(),
            Err(error) => stream::iter([Err(error)]).right_stream(),
        };
        reply.flat_map(of_replies).boxed()
    });
    let mut batches = stream::select_all(Vec::from_iter(replies));

    let mut deadline = Instant::now() + limit;
    let mut failure = (0..partitions as i32).find_map(|index| view.leader(topic, index).err());
    while !sample.is_complete() {
        match timeout_at(deadline, batches.next()).await {
            Ok(Some(Ok((partition, batch)))) => {
                deadline = deadline.min(Instant::now() + TRANSFER_TIME);
                let base_offset = batch.first_chunk().copied().map(i64::from_be_bytes);
                if base_offset.is_some_and(|offset| offset < end_of(partition)) {
                    sample.add(partition, &batch);
                }
            }
            Ok(Some(Err(error))) => failure = Some(error.with_topic(topic)),
            Ok(None) => break,
            Err(_) => {
                failure.get_or_insert(Error::new(
                    ErrorKind::Timeout,
                    "no keyed record arrived in time",
                ));
                break;
            }
        }
    }
    tracing::debug!(
        target: "steady_kafka::producer",
        event = "keys_sampled",
        topic,
        "sampled {} keys of topic {topic:?}",
        sample.keys.len(),
    );
    let failure = failure.filter(|_| sample.keys.is_empty());
    failure.map_or(Ok(sample.keys), Err)
}

fn choose_leaders(
    view: &View,
    topic: &str,
    partitions: usize,
) -> Vec<(Broker, Vec<TopicPartition>)> {
    let mut chosen = Vec::<(Broker, Vec<_>)>::new();
    for index in 0..partitions as i32 {
        let Ok((leader, _)) = view.leader(topic, index) else {
            continue;
        };
        if chosen.len() < MOST_LEADERS && chosen.iter().all(|(known, _)| known.id != leader.id) {
            chosen.push((leader.clone(), Vec::new()));
        }
        if let Some((_, led)) = chosen.iter_mut().find(|(known, _)| known.id == leader.id)
            && led.len() < PARTITIONS_PER_LEADER
        {
            led.push(TopicPartition::new(topic, index));
        }
    }
    chosen
}

/// Asks for about `records` of the newest records.
///
/// Each partition has a request of its own. A broker exceeds the limit of bytes only for the first
/// batch of a reply (KIP-74), and sends nothing of a large batch in a later partition.
async fn fetch_newest(
    pool: Pool,
    leader: Broker,
    partitions: Vec<TopicPartition>,
    records: usize,
    end_of: impl Fn(i32) -> i64,
) -> Result<Vec<FetchReply>> {
    let connection = pool.connect(&leader).await?;
    let mut extents = extents_on(connection.clone(), &partitions).await?;
    extents.retain_mut(|(at, extent)| {
        extent.end = extent.end.min(end_of(at.partition));
        !extent.is_empty()
    });
    let version = connection
        .versions()
        .highest_up_to::<FetchRequest>(LAST_BY_NAME)?;
    // A broker before 0.10.1 cuts a batch off at the limit instead.
    let partition_max_bytes = match version {
        ..3 => ENOUGH_BYTES as i32,
        _ => FETCH_BYTES / extents.len().max(1) as i32,
    };
    let replies = extents.iter().map(|(at, extent)| {
        let records_each = records.div_ceil(extents.len()) as i64;
        let offset = extent.start.max(extent.end - records_each);
        let request = fetch::request(at, offset, partition_max_bytes, FETCH_BYTES);
        connection.fetch_with_previews(&request, version)
    });
    replies.collect()
}

/// The batches of a reply, and the fronts of those that are still arriving, with their partitions.
fn batches(mut reply: FetchReply) -> impl Stream<Item = Result<(i32, Bytes)>> {
    let events = stream::poll_fn(move |cx| reply.poll_events(cx).map(Result::ok));
    let events = events.flat_map(stream::iter).scan(0, |partition, event| {
        let batch = match event {
            FetchEvent::End => return std::future::ready(None),
            FetchEvent::Partition(head) => {
                *partition = head.partition;
                let place = format_args!("cannot fetch from partition {partition}");
                (!head.error.is_ok()).then(|| Err(broker_error(head.error).context(place)))
            }
            FetchEvent::Batch(batch) => Some(Ok((*partition, batch.bytes().clone()))),
            FetchEvent::Preview(front) => Some(Ok((*partition, front))),
            _ => None,
        };
        std::future::ready(Some(batch))
    });
    events.flat_map(stream::iter)
}

struct Sample {
    keys: Keys,
    keys_per_partition: usize,
    /// How many of the keys each partition has given.
    given: BTreeMap<i32, usize>,
    /// By partition and the bytes of its offset, since a batch may come several times as it grows.
    batch_bytes: BTreeMap<(i32, Option<[u8; 8]>), usize>,
    decompressor: Decompressor,
}

impl Sample {
    fn of(partitions: usize) -> Self {
        Self {
            keys: BTreeSet::new(),
            keys_per_partition: ENOUGH_KEYS.div_ceil(partitions.max(1)),
            given: BTreeMap::new(),
            batch_bytes: BTreeMap::new(),
            decompressor: Decompressor::default(),
        }
    }

    fn add(&mut self, partition: i32, batch: &Bytes) {
        let place = (partition, batch.first_chunk().copied());
        self.batch_bytes.insert(place, batch.len());
        let given = self.given.entry(partition).or_default();
        if *given == self.keys_per_partition {
            return;
        }
        let keys = leading_keys(batch, &mut self.decompressor, RECORDS_PER_BATCH);
        // Clients differ in whether an empty key is a key at all.
        for key in keys.into_iter().flatten().filter(|key| !key.is_empty()) {
            if *given < self.keys_per_partition && self.keys.insert((partition, key)) {
                *given += 1;
            }
        }
    }

    fn is_complete(&self) -> bool {
        self.keys.len() >= ENOUGH_KEYS || self.batch_bytes.values().sum::<usize>() >= ENOUGH_BYTES
    }
}
