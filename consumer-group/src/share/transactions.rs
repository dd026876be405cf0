//! Keeps open and aborted transactions from a `read_committed` member of a group that has them.
//!
//! The isolation level is a config of the group, and a ShareFetch response does not say how a
//! transaction has ended. An ordinary `read_committed` Fetch of the same offsets does, and needs no
//! further ACL. So unless the group is known to be `read_committed`, a transactional record stays
//! locked and undelivered until such a Fetch has decided it.
//!
//! Stopping with an error would not be safe instead. Each restart would use up a delivery of
//! records that may well be committed, until the group discarded them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, OngoingError, by_topic, left_out};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{FetchRequest, FetchResponse, fetch};
use tokio::time::Instant;

use super::ack::{AckType, is_not_leader};
use super::acquired::AcquiredRecords;
use super::batch::{check, verified_batches};
use crate::TopicPartition;
use crate::fetch::Aborted;

/// The last version of Fetch in which a leader cannot send the client to a follower (KIP-392).
pub(super) const LAST_FETCH_FROM_LEADER: i16 = 10;
const READ_COMMITTED: i8 = 1;
/// The pause after a Fetch that has decided nothing, as while a transaction is open.
const RECHECK: Duration = Duration::from_millis(100);
/// Room for the transaction marker that may follow a batch.
const MARKER_BYTES: usize = 100;

/// What a `read_committed` Fetch has shown of one partition.
#[derive(Debug, Default)]
struct StableLog {
    /// The last offset of the last whole batch in the response.
    last_offset: Option<i64>,
    /// The first and the last offset of each batch that is neither aborted nor a marker.
    committed: BTreeMap<i64, i64>,
}

impl StableLog {
    fn new(partition: fetch::ResponsePartition) -> Result<Self> {
        check(partition.error_code, &None)?;
        let listed = partition.aborted_transactions.into_iter().flatten();
        let mut aborted =
            Aborted::new(listed.map(|it| (it.producer_id, it.first_offset)).collect());
        let mut log = Self::default();
        for batch in verified_batches(partition.records.unwrap_or_default()) {
            let batch = match batch {
                Ok(batch) => batch,
                Err(_) if log.last_offset.is_some() => break,
                Err(error) => return Err(Error::new(ErrorKind::Corrupt, error.to_string())),
            };
            let (producer, last) = (batch.producer_id(), batch.last_offset());
            let is_aborted = batch.is_transactional() && aborted.covers(producer, last);
            match (is_aborted, batch.is_control()) {
                // A producer has one transaction at a time, so its next marker ends that one.
                (true, true) => aborted.end(producer),
                (false, false) => _ = log.committed.insert(batch.base_offset(), last),
                _ => {}
            }
            log.last_offset = Some(last);
        }
        Ok(log)
    }

    /// `None` if the response ends before `offset`.
    fn is_committed(&self, offset: i64) -> Option<bool> {
        let batch = self.committed.range(..=offset).next_back();
        (offset <= self.last_offset?).then(|| batch.is_some_and(|(_, &last)| offset <= last))
    }
}

/// A Fetch response without its records. It is made outside the member's mutex.
#[derive(Debug)]
pub(super) struct TransactionOutcomes {
    logs: Result<BTreeMap<TopicPartition, Result<StableLog>>>,
    pub bytes: usize,
    pub throttle_time_ms: i32,
}

impl TransactionOutcomes {
    pub fn new(reply: FetchResponse) -> Self {
        let (mut logs, mut bytes) = (BTreeMap::new(), 0);
        for topic in reply.responses {
            for partition in topic.partitions {
                bytes += partition.records.as_ref().map_or(0, |it| it.len());
                let at = TopicPartition::new(&topic.topic, partition.partition_index);
                logs.insert(at, StableLog::new(partition));
            }
        }
        Self {
            logs: check(reply.error_code, &None).map(|()| logs),
            bytes,
            throttle_time_ms: reply.throttle_time_ms,
        }
    }

    /// For a Fetch that could not be sent.
    pub fn failed(error: Error) -> Self {
        Self {
            logs: Err(error),
            bytes: 0,
            throttle_time_ms: 0,
        }
    }

    fn log(&self, at: &TopicPartition) -> Result<&StableLog> {
        let log = self.logs.as_ref().map_err(Error::clone)?.get(at);
        log.ok_or_else(left_out)?.as_ref().map_err(Error::clone)
    }
}

/// Decides the transactional records of one share session.
#[derive(Debug, Default)]
pub(super) struct TransactionCheck {
    /// Whether transactional records that arrive from now on have to be decided.
    pub is_enabled: bool,
    not_before: Option<Instant>,
    error: Option<OngoingError>,
    /// How many records have been found aborted since [`take_aborted`](Self::take_aborted).
    aborted: usize,
}

impl TransactionCheck {
    pub fn is_due(&self, records: &AcquiredRecords, now: Instant) -> bool {
        self.not_before.is_none_or(|at| at <= now) && records.undecided().next().is_some()
    }

    /// Lets the next check go at once, because there may be new records to decide.
    pub fn expedite(&mut self) {
        self.not_before = None;
    }

    pub fn error(&self, records: &AcquiredRecords) -> Option<&OngoingError> {
        (self.error.as_ref()).filter(|_| records.undecided().next().is_some())
    }

    pub fn take_aborted(&mut self) -> usize {
        std::mem::take(&mut self.aborted)
    }

    /// The Fetch that reads each partition from its first undecided record.
    pub fn request(records: &AcquiredRecords, max_bytes: i32) -> FetchRequest {
        let mut undecided: Vec<_> = records.undecided().collect();
        undecided.dedup_by(|(_, one), (_, other)| Arc::ptr_eq(one, other));
        let partitions = undecided.chunk_by(|a, b| a.0.0 == b.0.0).map(|batches| {
            let ((_, fetch_offset), first) = batches[0];
            let bytes = batches.iter().map(|(_, it)| it.raw.size() + MARKER_BYTES);
            let partition = fetch::RequestPartition {
                partition: first.partition.partition(),
                fetch_offset,
                partition_max_bytes: bytes.sum::<usize>().try_into().unwrap_or(i32::MAX),
                ..Default::default()
            };
            (first.partition.topic(), partition)
        });
        let topic = |(name, partitions): (&str, _)| fetch::RequestTopic {
            topic: name.into(),
            partitions,
            ..Default::default()
        };
        FetchRequest {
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
        let undecided = (records.undecided()).map(|(id, batch)| (id, batch.partition.clone()));
        let (undecided, mut failure): (Vec<_>, _) = (undecided.collect(), None);
        for run in undecided.chunk_by(|a, b| a.0.0 == b.0.0) {
            let (first, at) = &run[0];
            match outcomes.log(at) {
                Ok(log) => {
                    for &(id, _) in run {
                        match log.is_committed(id.1) {
                            Some(true) => records.admit(id),
                            Some(false) => {
                                records.conclude(id, AckType::Gap);
                                self.aborted += 1;
                            }
                            None => break,
                        }
                    }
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
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use steady_kafka_protocol::ProducerId;
    use steady_kafka_protocol::compression::Codec;
    use steady_kafka_protocol::record::{BatchBuilder, BatchHeader};

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Entry {
        Data,
        Commit,
        Abort,
    }

    fn batch(offset: usize, (producer, entry): (i64, Entry)) -> Vec<u8> {
        let mut builder = BatchBuilder::new(Vec::new());
        builder.push(0, None, None, std::iter::empty());
        let (body, summary) = builder.finish();
        let mut header = BatchHeader::new(summary, Codec::None);
        (header.base_offset, header.producer_id) = (offset as i64, ProducerId(producer));
        (header.transactional, header.control) = (true, entry != Entry::Data);
        [&header.encode(&body)[..], &body].concat()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_response_that_is_cut_anywhere_decides_exactly_its_whole_batches(
            mut log in prop::collection::vec(
                (0..3i64, prop::sample::select(&[Entry::Data, Entry::Commit, Entry::Abort][..])),
                10..40,
            ),
            start in 0..10usize,
            max_bytes in 0..3000usize,
        ) {
            log.extend((0..3).map(|producer| (producer, Entry::Commit)));
            let (mut open, mut listed, mut committed) = (BTreeMap::new(), Vec::new(), Vec::new());
            for (offset, &(producer, entry)) in log.iter().enumerate() {
                let offsets: &mut Vec<usize> = open.entry(producer).or_default();
                match entry {
                    Entry::Data => offsets.push(offset),
                    Entry::Commit => committed.append(offsets),
                    Entry::Abort => {
                        let first = std::mem::take(offsets).first().copied();
                        listed.extend(first.filter(|_| offset >= start).map(|first| {
                            fetch::AbortedTransaction {
                                producer_id: ProducerId(producer),
                                first_offset: first as i64,
                            }
                        }));
                    }
                }
            }
            let bytes = (start..log.len()).flat_map(|offset| batch(offset, log[offset]));
            let stable = StableLog::new(fetch::ResponsePartition {
                aborted_transactions: Some(listed),
                records: Some(bytes.take(max_bytes).collect()),
                ..Default::default()
            });
            let (stable, end) = (stable.unwrap(), start + max_bytes / batch(0, log[0]).len());
            for offset in start..log.len() {
                let expected = (offset < end).then(|| committed.contains(&offset));
                prop_assert_eq!(stable.is_committed(offset as i64), expected);
            }
        }
    }
}
