//! Finds the first record that a group has yet to read, past markers, aborted records and the gaps
//! of compaction.
//!
//! A broker sends a whole batch however little is asked for (KIP-74), and may have to read it from
//! disk. So each broker has an [`Allowance`], and what does not fit waits for a later round.

use std::future::{poll_fn, ready};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{StreamExt, stream};
use steady_kafka_protocol::ProducerId;
use steady_kafka_protocol::compression::Decompressor;
use steady_kafka_protocol::fetch_stream::FetchEvent;
use steady_kafka_protocol::messages::{FetchRequest, fetch};
use steady_kafka_protocol::record::RawBatch;
use tokio::time::{Instant, timeout_at};

use crate::TopicPartition;
use crate::admin::call::check;
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Broker, Connection, Pool};

/// What a fetch asks for, and the least that it is charged.
const FETCH_BYTES: i32 = 16 << 10;
const BURST_BYTES: i64 = 16 << 20;
const BYTES_PER_SECOND: f64 = (256 << 10) as f64;
/// A longer run of aborted records is passed over in several rounds.
const FETCHES_PER_PROBE: usize = 8;
const IN_FLIGHT: usize = 4;
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// A batch that inflates to more is dated by its header.
const MAX_INFLATED: usize = 4 << 20;
/// Kafka answers as soon as it has a record. Tansu reads nothing without a wait.
const WAIT_MS: i32 = 100;
/// Earlier versions of Fetch carry neither timestamps nor markers.
const FIRST_WITH_TIMESTAMPS: i16 = 2;
/// The last version that takes topics by name.
const LAST_BY_NAME: i16 = 12;

/// A search of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Probe {
    /// The group's offset.
    pub(super) from: i64,
    /// Where to search on. Nothing before it is a record for the group.
    pub(super) position: i64,
    pub(super) stable: i64,
    pub(super) end: i64,
}

/// There is nothing to read in `from..offset`.
#[derive(Clone, Copy, Debug)]
pub(super) struct FirstUnread {
    pub(super) at: Instant,
    pub(super) from: i64,
    pub(super) offset: i64,
    /// The record at `offset`, unless the search has ended there.
    pub(super) record: Option<FoundRecord>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FoundRecord {
    pub(super) timestamp: Option<i64>,
    /// Its producer, if it is in a transaction that was open.
    pub(super) open_producer: Option<i64>,
}

impl FirstUnread {
    pub(super) fn open_producer(&self) -> Option<i64> {
        self.record?.open_producer
    }
}

/// The bytes that may be fetched from one broker: a token bucket that can be overdrawn.
#[derive(Debug)]
pub(super) struct Allowance {
    bytes: i64,
    at: Instant,
}

impl Allowance {
    pub(super) fn full(now: Instant) -> Self {
        Self {
            bytes: BURST_BYTES,
            at: now,
        }
    }

    pub(super) fn available(&mut self, now: Instant) -> i64 {
        let earned = (now - self.at).as_secs_f64() * BYTES_PER_SECOND;
        self.bytes = self.bytes.saturating_add(earned as i64).min(BURST_BYTES);
        self.at = now;
        self.bytes
    }

    pub(super) fn spend(&mut self, bytes: i64) {
        self.bytes -= bytes;
    }
}

/// Runs probes in order until `bytes` or the time is used up. Gives the results of the first ones,
/// and the bytes that they took.
pub(super) async fn run(
    pool: Pool,
    leader: Broker,
    probes: Vec<(TopicPartition, Probe)>,
    bytes: i64,
) -> (Vec<Result<FirstUnread>>, i64) {
    let (left, deadline) = (&AtomicI64::new(bytes), Instant::now() + TIME_LIMIT);
    let (pool, leader) = (&pool, &leader);
    let search = |(at, probe): (TopicPartition, Probe)| async move {
        let search = async { search(&pool.connect(leader).await?, &at, probe, left).await };
        timeout_at(deadline, search).await.unwrap_or_else(|_| {
            // The rest of the reply would occupy a slow link.
            pool.forget(leader.id);
            left.fetch_sub(BURST_BYTES / IN_FLIGHT as i64, Relaxed);
            Err(Error::new(ErrorKind::Timeout, "no record arrived in time"))
        })
    };
    let may_go_on = |_: &_| ready(left.load(Relaxed) > 0 && Instant::now() < deadline);
    let searches = stream::iter(probes).take_while(may_go_on).map(search);
    let results = searches.buffered(IN_FLIGHT).collect().await;
    (results, bytes - left.load(Relaxed))
}

async fn search(
    connection: &Connection,
    at: &TopicPartition,
    probe: Probe,
    left: &AtomicI64,
) -> Result<FirstUnread> {
    let version = (connection.versions()).highest_up_to::<FetchRequest>(LAST_BY_NAME)?;
    let mut scan = Scan {
        position: probe.position,
        stable: probe.stable,
        aborted: Vec::new(),
        record: (version < FIRST_WITH_TIMESTAMPS).then(FoundRecord::default),
    };
    for _ in 0..FETCHES_PER_PROBE {
        if scan.record.is_some() || scan.position >= probe.end {
            break;
        }
        let before = scan.position;
        left.fetch_sub(FETCH_BYTES.into(), Relaxed);
        let received = scan.fetch(connection, at, version).await?;
        left.fetch_sub((received as i64 - i64::from(FETCH_BYTES)).max(0), Relaxed);
        if scan.record.is_none() && scan.position == before {
            return Err(Error::new(ErrorKind::Timeout, "the broker sent no record"));
        }
        if left.load(Relaxed) <= 0 {
            break;
        }
    }
    Ok(FirstUnread {
        at: Instant::now(),
        from: probe.from,
        offset: scan.position,
        record: scan.record,
    })
}

struct Scan {
    position: i64,
    stable: i64,
    /// The producer and first offset of each aborted transaction whose marker has not been passed.
    aborted: Vec<(ProducerId, i64)>,
    record: Option<FoundRecord>,
}

impl Scan {
    /// Scans one reply, and gives its bytes of records.
    async fn fetch(
        &mut self,
        connection: &Connection,
        at: &TopicPartition,
        version: i16,
    ) -> Result<usize> {
        let partition = fetch::RequestPartition {
            partition: at.partition,
            fetch_offset: self.position,
            partition_max_bytes: FETCH_BYTES,
            ..Default::default()
        };
        let request = FetchRequest {
            max_wait_ms: WAIT_MS,
            min_bytes: 1,
            max_bytes: FETCH_BYTES,
            // Only a reader of committed records is told which are aborted.
            isolation_level: (self.position < self.stable).into(),
            topics: vec![fetch::RequestTopic {
                topic: at.topic.to_string(),
                partitions: vec![partition],
                ..Default::default()
            }],
            ..Default::default()
        };
        let (mut reply, before) = (connection.fetch(&request, version)?, self.position);
        let (mut received, mut decompressor) = (0, Decompressor::default());
        loop {
            for event in poll_fn(|cx| reply.poll_events(cx)).await? {
                match event {
                    FetchEvent::Head { error, .. } => check(error)?,
                    FetchEvent::Partition(head) => {
                        check(head.error)?;
                        (self.aborted, received) = (head.aborted, head.records_len);
                    }
                    FetchEvent::Batch(batch) => self.pass(&batch, &mut decompressor),
                    FetchEvent::Corrupt(_) => {
                        self.record = self.record.or(Some(Default::default()))
                    }
                    // Before Kafka 0.10.1 a broker cuts a large first batch short.
                    FetchEvent::PartitionEnd {
                        fragment: Some(_), ..
                    } if self.position == before => {
                        self.record.get_or_insert_default();
                    }
                    FetchEvent::End => return Ok(received),
                    _ => {}
                }
            }
        }
    }

    fn pass(&mut self, batch: &RawBatch, decompressor: &mut Decompressor) {
        if self.record.is_some() || batch.last_offset() < self.position {
            return;
        }
        let aborts = |&(producer, first): &(ProducerId, i64)| {
            producer == batch.producer_id() && first <= batch.last_offset()
        };
        if batch.is_control() {
            self.aborted.retain(|transaction| !aborts(transaction));
        } else if !(batch.is_transactional() && self.aborted.iter().any(aborts)) {
            let first = match batch.open(decompressor, MAX_INFLATED) {
                Ok(records) => (records.iter(records.all()))
                    .find(|record| record.offset() >= self.position)
                    .map(|record| (record.offset(), record.timestamp())),
                Err(_) => Some((self.position, batch.max_timestamp())),
            };
            if let Some((offset, timestamp)) = first {
                let is_open = batch.is_transactional() && offset >= self.stable;
                self.position = offset;
                self.record = Some(FoundRecord {
                    timestamp,
                    open_producer: is_open.then(|| batch.producer_id().0),
                });
                return;
            }
        }
        self.position = batch.last_offset().saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use steady_kafka_protocol::compression::Codec;
    use steady_kafka_protocol::record::{BatchBuilder, BatchHeader};

    use super::*;

    /// A batch of one record, whose timestamp is its offset.
    fn batch(offset: i64, producer: i64, control: bool) -> RawBatch {
        let mut builder = BatchBuilder::new(Vec::new());
        builder.push(offset, None, None, std::iter::empty());
        let (body, summary) = builder.finish();
        let header = BatchHeader {
            base_offset: offset,
            transactional: true,
            control,
            producer_id: ProducerId(producer),
            ..BatchHeader::new(summary, Codec::None)
        };
        let mut bytes = [&header.encode(&body)[..], &body].concat().into();
        RawBatch::split(&mut bytes).unwrap().unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each step is a producer, and a record, a commit or an abort.
        #[test]
        fn the_scan_stops_at_the_first_record_that_is_not_aborted(
            steps in prop::collection::vec((0..3usize, 0..4u8), 1..30), from in 0..30i64,
        ) {
            let (mut open, mut aborted) = ([const { Vec::new() }; 3], Vec::new());
            let (mut log, mut visible) = (Vec::new(), Vec::new());
            for (offset, (producer, step)) in (0..).zip(steps) {
                log.push(batch(offset, producer as i64, step >= 2));
                match (step, open[producer].first().copied()) {
                    (0 | 1, _) => open[producer].push(offset),
                    (2, _) => visible.append(&mut open[producer]),
                    (_, first) => {
                        // A broker lists only the transactions that reach the fetched offset.
                        let listed = first.filter(|_| offset >= from);
                        aborted.extend(listed.map(|first| (ProducerId(producer as i64), first)));
                        open[producer].clear();
                    }
                }
            }
            let mut scan = Scan { position: from, stable: i64::MAX, aborted, record: None };
            log.iter().for_each(|batch| scan.pass(batch, &mut Decompressor::default()));
            let expected = visible.into_iter().chain(open.concat()).filter(|&it| it >= from).min();
            prop_assert_eq!(scan.record.and_then(|it| it.timestamp), expected);
            prop_assert_eq!(scan.position, expected.unwrap_or(from.max(log.len() as i64)));
        }
    }
}
