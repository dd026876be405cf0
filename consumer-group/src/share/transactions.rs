//! Keeps open and aborted transactions from a `read_committed` member.
//!
//! A ShareFetch response does not say how a transaction has ended. An ordinary `read_committed`
//! Fetch of the same offsets does, and needs no further ACL. So a transactional record stays locked
//! and undelivered until such a Fetch has decided it.
//!
//! The group's `share.isolation.level=read_committed` is no substitute. With it a broker archives
//! aborted records without moving the start offset, so a run of them that is longer than
//! `share.partition.max.record.locks` stops the partition.
//!
//! A member that closes uses up a delivery of each undecided record, whether it releases the record
//! or only closes its session (KAFKA-19972). So its successor does not fetch a partition while the
//! group's start offset there is at or past the last stable offset.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, OngoingError, by_topic};
use steady_kafka_client::{Error, Isolation};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{FetchRequest, fetch};
use tokio::time::Instant;

use super::ack::{AckType, is_not_leader};
use super::acquired::AcquiredRecords;
use super::stable_log::{StableLog, TransactionOutcomes};
use super::{PartitionId, RecordId};
use crate::TopicPartition;
use crate::window::SHORTEST_WAIT;

/// The last version of Fetch in which a leader cannot send the client to a follower (KIP-392).
pub(super) const LAST_FETCH_FROM_LEADER: i16 = 10;
const READ_COMMITTED: i8 = 1;
/// The pause after a Fetch that has decided nothing, as while a transaction is open.
const RECHECK: Duration = Duration::from_millis(100);
/// Room for the transaction marker that may follow a batch.
const MARKER_BYTES: usize = 100;
/// Within a run of aborted records, a check reads this many times the bytes that it has to decide.
const READ_AHEAD: usize = 4;
/// The most aborted records to acquire at once. If another member takes them first, this one gets
/// as many of the records that follow them.
const MAX_ABORTED_RUN: i64 = 500;
/// For the same reason, a run of aborted records is forgotten after this long.
const ABORTED_RUN_LIFETIME: Duration = Duration::from_secs(1);

/// The partitions that a session fetches.
pub(super) type Assigned = BTreeMap<PartitionId, TopicPartition>;

/// The next offsets of a partition, which are known to hold no committed record.
#[derive(Clone, Copy, Debug)]
pub(super) struct AbortedRun {
    pub partition: PartitionId,
    pub count: i32,
    found_at: Instant,
}

/// Decides the transactional records of one share session.
#[derive(Clone, Debug)]
pub(super) struct TransactionCheck {
    isolation: Isolation,
    /// The group's start offsets when the member joined. Each is removed once a Fetch has shown that
    /// no open transaction is in its way, and its partition is not fetched until then.
    start_offsets: BTreeMap<TopicPartition, i64>,
    /// The assigned partitions whose start offsets the last request has read.
    probed: Vec<TopicPartition>,
    aborted_run: Option<AbortedRun>,
    reads_ahead: bool,
    not_before: Option<Instant>,
    error: Option<OngoingError>,
}

impl TransactionCheck {
    pub fn new(isolation: Isolation) -> Self {
        Self {
            isolation,
            start_offsets: BTreeMap::new(),
            probed: Vec::new(),
            aborted_run: None,
            reads_ahead: false,
            not_before: None,
            error: None,
        }
    }

    /// Whether transactional records have to be decided before they are delivered.
    pub fn is_enabled(&self) -> bool {
        self.isolation == Isolation::ReadCommitted
    }

    pub fn set_start_offsets(&mut self, offsets: BTreeMap<TopicPartition, i64>) {
        self.start_offsets = offsets;
    }

    /// The partitions in which a fetch might acquire only records that have to wait.
    pub fn blocked(&self, assigned: &Assigned) -> impl Iterator<Item = PartitionId> {
        (assigned.iter()).filter_map(|(&id, at)| self.start_offsets.contains_key(at).then_some(id))
    }

    pub fn is_due(&self, records: &AcquiredRecords, assigned: &Assigned, now: Instant) -> bool {
        self.not_before.is_none_or(|at| at <= now)
            && (records.undecided().next().is_some() || self.blocked(assigned).next().is_some())
    }

    /// Lets the next check go at once, because there may be new records to decide.
    pub fn expedite(&mut self) {
        self.not_before = None;
    }

    pub fn error(&self, records: &AcquiredRecords) -> Option<&OngoingError> {
        (self.error.as_ref()).filter(|_| records.undecided().next().is_some())
    }

    /// The longest run that the last check has found, unless that was long ago.
    pub fn take_aborted_run(&mut self, now: Instant) -> Option<AbortedRun> {
        (self.aborted_run.take()).filter(|run| now < run.found_at + ABORTED_RUN_LIFETIME)
    }

    /// The Fetch that reads each partition from its first undecided record, or its start offset.
    pub fn request(
        &mut self,
        records: &AcquiredRecords,
        assigned: &Assigned,
        max_bytes: i32,
    ) -> FetchRequest {
        let mut undecided: Vec<_> = records.undecided().collect();
        undecided.dedup_by(|(_, one), (_, other)| Arc::ptr_eq(one, other));
        let factor = if self.reads_ahead { READ_AHEAD } else { 1 };
        let mut reads = Vec::new();
        for batches in undecided.chunk_by(|a, b| a.0.0 == b.0.0) {
            let ((_, offset), first) = batches[0];
            let bytes = batches.iter().map(|(_, it)| it.raw.size() + MARKER_BYTES);
            let bytes = bytes.sum::<usize>().saturating_mul(factor);
            reads.push((&first.partition, offset, bytes));
        }
        self.probed.clear();
        for at in assigned.values() {
            if let Some(&offset) = self.start_offsets.get(at) {
                reads.push((at, offset, 1));
                self.probed.push(at.clone());
            }
        }
        let partitions = reads.into_iter().map(|(at, fetch_offset, bytes)| {
            let partition = fetch::RequestPartition {
                partition: at.partition(),
                fetch_offset,
                partition_max_bytes: i32::try_from(bytes).unwrap_or(i32::MAX),
                ..Default::default()
            };
            (at.topic(), partition)
        });
        let topic = |(name, partitions): (&str, _)| fetch::RequestTopic {
            topic: name.into(),
            partitions,
            ..Default::default()
        };
        FetchRequest {
            // Some brokers read nothing without a wait. Kafka answers at once, as no bytes are required.
            max_wait_ms: SHORTEST_WAIT.as_millis() as i32,
            min_bytes: 0,
            max_bytes,
            isolation_level: READ_COMMITTED,
            topics: by_topic(partitions).into_iter().map(topic).collect(),
            ..Default::default()
        }
    }

    /// Queues the committed records for delivery, and acknowledges the aborted ones as gaps.
    /// `locate` names the broker in an error.
    pub fn handle_reply(
        &mut self,
        outcomes: &TransactionOutcomes,
        records: &mut AcquiredRecords,
        locate: impl Fn(Error) -> Error,
        now: Instant,
    ) {
        self.unblock(outcomes);
        (self.aborted_run, self.reads_ahead) = (None, false);
        let undecided = (records.undecided()).map(|(id, batch)| (id, batch.partition.clone()));
        let (undecided, mut failure): (Vec<_>, _) = (undecided.collect(), None);
        for run in undecided.chunk_by(|a, b| a.0.0 == b.0.0) {
            let (first, at) = &run[0];
            match outcomes.log(at) {
                Ok(log) => {
                    for &(id, _) in run {
                        match log.is_committed(id.1) {
                            Some(true) => records.admit(id),
                            Some(false) => records.conclude(id, AckType::Gap),
                            None => break,
                        }
                    }
                    self.look_past(run[run.len() - 1].0, log, now);
                }
                // The record has been deleted from the log, so the group passes it in any case.
                Err(error) if error.code() == Some(ErrorCode::OFFSET_OUT_OF_RANGE.0) => {
                    records.conclude(*first, AckType::Gap);
                }
                // The locks have ended with the leadership, and the new leader offers the records.
                Err(error) if is_not_leader(&error) => {
                    (run.iter()).for_each(|&(id, _)| records.conclude(id, AckType::Release));
                }
                // A broker leaves every partition out of a response that a quota withholds.
                Err(_) if outcomes.throttle_time_ms > 0 => {}
                Err(error) => {
                    let what = format!("cannot tell whether {at} offset {} is committed", first.1);
                    let error = locate(error).context(what);
                    failure.get_or_insert(error.with_partition(at.topic(), at.partition()));
                }
            }
        }
        let has_progressed = records.undecided().count() < undecided.len();
        self.not_before = (!has_progressed).then(|| now + RECHECK);
        let earlier = self.error.take();
        self.error = failure.map(|error| OngoingError::after(earlier, error, now));
    }

    fn unblock(&mut self, outcomes: &TransactionOutcomes) {
        for at in std::mem::take(&mut self.probed) {
            let must_wait = match (outcomes.log(&at), self.start_offsets.get(&at)) {
                (Ok(log), Some(&offset)) => log.is_unstable(offset),
                // An error that matters recurs in the ShareFetch, which reports it.
                _ => outcomes.throttle_time_ms > 0,
            };
            if !must_wait {
                self.start_offsets.remove(&at);
            }
        }
    }

    /// Notes the aborted records that follow the last acquired one. The application takes none of
    /// those, so its window alone would pass a large aborted transaction one record at a time.
    fn look_past(&mut self, (partition, offset): RecordId, log: &StableLog, now: Instant) {
        if log.is_committed(offset) != Some(false) {
            return;
        }
        let known = log.aborted_after(offset);
        // A batch with many records shows enough by itself.
        self.reads_ahead |= known < MAX_ABORTED_RUN * READ_AHEAD as i64;
        let count = known.clamp(0, MAX_ABORTED_RUN) as i32;
        if self.aborted_run.is_none_or(|run| run.count < count) {
            self.aborted_run = Some(AbortedRun {
                partition,
                count,
                found_at: now,
            });
        }
    }
}
