//! Fetched batches, and their decoding.
//!
//! A batch stays compressed until one of its records is asked for. The work that grows with a
//! batch's size is in [`VerifiedFetch::new`] and [`ShareDecodeJob::run`], which need no lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::compression::Decompressor;
use steady_kafka_protocol::messages::ShareFetchResponse;
use steady_kafka_protocol::record::{BatchError, RawBatch, Records, Span};

use super::PartitionId;
use super::memory::{MemoryBudget, Reservation};
use crate::TopicPartition;
use crate::buffer::{DecodedBatch, decoder};
use crate::message::Message;

/// The whole batches of one partition in a reply. Only the last item can be an error.
pub(super) type Batches = Vec<Result<RawBatch, BatchError>>;

/// A ShareFetch reply whose records have been split into batches and checksummed. The checksum
/// comes first because a batch's header decides which offsets are acknowledged as gaps.
#[derive(Debug)]
pub(super) struct VerifiedFetch {
    pub reply: ShareFetchResponse,
    pub batches: BTreeMap<PartitionId, Batches>,
    pub bytes: usize,
}

impl VerifiedFetch {
    pub fn new(mut reply: ShareFetchResponse) -> Self {
        let (mut batches, mut bytes) = (BTreeMap::new(), 0);
        for topic in &mut reply.responses {
            for partition in &mut topic.partitions {
                let log = std::mem::take(&mut partition.records);
                bytes += log.len();
                let id = (topic.topic_id, partition.partition_index);
                batches.insert(id, verified_batches(log));
            }
        }
        Self {
            reply,
            batches,
            bytes,
        }
    }

    pub fn largest_batch(&self) -> Option<usize> {
        let batches = self.batches.values().flatten().flatten();
        batches.map(RawBatch::size).max()
    }
}

pub(super) fn verified_batches(mut log: Bytes) -> Batches {
    let mut found = Batches::new();
    while found.last().is_none_or(Result::is_ok)
        && let Some(batch) = RawBatch::split(&mut log).transpose()
    {
        found.push(batch.and_then(|batch| batch.verify().map(|()| batch)));
    }
    found
}

/// The error in a reply, if there is one.
pub(super) fn check(code: ErrorCode, message: &Option<String>) -> Result<()> {
    match code {
        ErrorCode::NONE => Ok(()),
        _ => Err(Error::from_broker(code, message.as_deref())),
    }
}

/// A batch as it arrived.
#[derive(Debug)]
pub(super) struct FetchedBatch {
    pub raw: RawBatch,
    pub partition: TopicPartition,
    pub reply: Arc<Reservation>,
}

/// A decoded record, and the reservation for the memory that it keeps alive.
pub(super) type DecodedRecord = (Message, Arc<Reservation>);

/// One batch to decode. Its result must go to [`ShareDecoder::finish`].
pub(super) struct ShareDecodeJob {
    batch: Arc<FetchedBatch>,
    decompressor: Decompressor,
    max_bytes: usize,
}

pub(super) struct DecodeResult {
    job: ShareDecodeJob,
    records: Result<Records, BatchError>,
}

impl ShareDecodeJob {
    /// Whether the job would hold up the other tasks of an async runtime.
    pub fn is_heavy(&self) -> bool {
        decoder::is_heavy(&self.batch.raw)
    }

    pub fn run(mut self) -> DecodeResult {
        let records = self.batch.raw.open(&mut self.decompressor, self.max_bytes);
        DecodeResult { job: self, records }
    }
}

/// The batch that records are being delivered from.
struct CurrentBatch {
    source: Arc<FetchedBatch>,
    decoded: Arc<DecodedBatch>,
    memory: Arc<Reservation>,
    /// The records from `next_offset` on.
    rest: Span,
    next_offset: i64,
}

/// Has at most one batch decoded or being decoded, so concurrent callers cannot multiply the memory.
pub(super) struct ShareDecoder {
    max_bytes: usize,
    /// `None` while a job has it.
    decompressor: Option<Decompressor>,
    current: Option<CurrentBatch>,
}

impl ShareDecoder {
    /// `max_bytes` limits the size of one batch after decompression.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            decompressor: Some(Decompressor::default()),
            current: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.decompressor.is_none()
    }

    pub fn has_decoded(&self, batch: &Arc<FetchedBatch>) -> bool {
        (self.current.as_ref()).is_some_and(|current| Arc::ptr_eq(&current.source, batch))
    }

    /// Drops the decoded batch. Records that were read from it keep its memory reserved.
    pub fn clear(&mut self) {
        self.current = None;
    }

    /// The job that decodes `batch`, unless another job is running.
    pub fn start(&mut self, batch: Arc<FetchedBatch>) -> Option<ShareDecodeJob> {
        Some(ShareDecodeJob {
            batch,
            decompressor: self.decompressor.take()?,
            max_bytes: self.max_bytes,
        })
    }

    pub fn finish(&mut self, result: DecodeResult, budget: &MemoryBudget) -> Result<()> {
        self.decompressor = Some(result.job.decompressor);
        let source = result.job.batch;
        let (raw, partition) = (&source.raw, &source.partition);
        let records =
            (result.records).map_err(|error| unreadable(partition, raw.base_offset(), &error))?;
        let allocated = records.size() * usize::from(raw.is_compressed());
        self.current = Some(CurrentBatch {
            memory: budget.reserve(allocated, Some(source.reply.clone())),
            rest: records.all(),
            next_offset: i64::MIN,
            decoded: Arc::new(DecodedBatch {
                records,
                partition: partition.clone(),
                origin: None,
            }),
            source,
        });
        Ok(())
    }

    /// The record at `offset` in the decoded batch, unless compaction has removed it.
    pub fn read(&mut self, offset: i64) -> Option<DecodedRecord> {
        let current = self.current.as_mut()?;
        let records = &current.decoded.records;
        if offset < current.next_offset {
            current.rest = records.all();
        }
        (_, current.rest) = records.split_before(current.rest, offset);
        current.next_offset = offset;
        let message = Message::first_of(current.decoded.clone(), current.rest)?;
        (message.offset() == offset).then(|| (message, current.memory.clone()))
    }
}

/// The error is fatal, because fetching the batch again would use up its records' deliveries in
/// moments. A share consumer cannot seek, so the ordinary consumer's advice does not apply.
pub(super) fn unreadable(partition: &TopicPartition, offset: i64, error: &BatchError) -> Error {
    decoder::unreadable(error, partition, offset, None)
        .reworded(format!("{partition} offset {offset}: {error}"))
        .advice("Mend that before starting again: each start uses up one of its deliveries")
        .fatal()
}
