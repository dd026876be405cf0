//! Checking and decompressing a fetched batch: in place if that is quick, and otherwise on a thread.
//!
//! The result goes straight to the buffer, so a receive that is cancelled meanwhile loses nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Remedy, TopicPartition};
use steady_kafka_protocol::compression::{Codec, Decompressor};
use steady_kafka_protocol::record::{BatchError, RawBatch};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::in_order::InOrderCounts;
use super::run::Origin;
use super::{AssignedPartition, AssignmentId, DecodedBatch, RecordRun, Shared};

/// The first queued batch of a partition.
pub(super) struct DecodeJob {
    pub(super) assignment: AssignmentId,
    partition: TopicPartition,
    raw: RawBatch,
    from: i64,
}

impl DecodeJob {
    pub(super) fn of(partition: &AssignedPartition) -> Option<Self> {
        let first = partition.queue.front()?;
        Some(Self {
            assignment: partition.assignment(),
            partition: partition.name().clone(),
            raw: first.raw.clone(),
            from: first.from.offset,
        })
    }

    pub(super) fn is_first_in(&self, partition: &AssignedPartition) -> bool {
        (partition.queue.front()).is_some_and(|first| first.from.offset == self.from)
    }

    fn run(self, shared: &Arc<Shared>, decompressor: &mut Decompressor, limit: usize) {
        let (from, last) = (self.from, self.raw.last_offset());
        let decoded = self.raw.open(decompressor, limit).map(|records| {
            let span = records.all();
            let origin = Origin {
                shared: shared.clone(),
                assignment: self.assignment,
                in_order: InOrderCounts::new(records.first_offset(span).unwrap_or(from)),
            };
            let batch = Arc::new(DecodedBatch {
                records,
                partition: self.partition.clone(),
                origin: Some(origin),
            });
            let end = last.saturating_add(1);
            RecordRun {
                batch,
                span,
                from,
                end,
            }
        });
        let decoded = decoded.map_err(|error| unreadable(&error, &self.partition, from, last));
        shared.with(|state| state.buffer.handle_decoded(&self, decoded));
    }
}

pub(crate) struct BatchDecoder {
    decompressor: Decompressor,
    /// The most bytes that one batch may decompress to.
    limit: usize,
    /// The runtime whose threads take heavy batches.
    runtime: Option<Handle>,
    /// The batch that one of those threads has. It gives the decompressor back.
    on_thread: Option<JoinHandle<Decompressor>>,
}

impl BatchDecoder {
    pub(crate) fn new(limit: usize, may_use_threads: bool) -> Self {
        Self {
            decompressor: Decompressor::default(),
            limit,
            runtime: may_use_threads.then(Handle::current),
            on_thread: None,
        }
    }

    /// Ready once the buffer has the result of the last [`begin`](Self::begin).
    #[inline]
    pub(super) fn poll_done(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(job) = &mut self.on_thread {
            match ready!(Pin::new(job).poll(cx)) {
                Ok(decompressor) => self.decompressor = decompressor,
                // The batch is still first in its queue, and will be decoded in place.
                Err(_) => self.runtime = None,
            }
            self.on_thread = None;
        }
        Poll::Ready(())
    }

    pub(super) fn begin(&mut self, job: DecodeJob, shared: &Arc<Shared>) {
        let limit = self.limit;
        let Some(runtime) = self.runtime.as_ref().filter(|_| is_heavy(&job.raw)) else {
            return job.run(shared, &mut self.decompressor, limit);
        };
        let (shared, mut decompressor) = (shared.clone(), std::mem::take(&mut self.decompressor));
        self.on_thread = Some(runtime.spawn_blocking(move || {
            job.run(&shared, &mut decompressor, limit);
            decompressor
        }));
    }
}

/// Whether it takes about 2 ms or more to decompress, which would hold up the runtime's other tasks.
pub(crate) fn is_heavy(raw: &RawBatch) -> bool {
    match raw.codec() {
        Ok(Codec::Gzip) => raw.size() > 256 << 10,
        Ok(Codec::Zstd) => raw.size() > 768 << 10,
        Ok(Codec::Snappy | Codec::Lz4) => raw.size() > 2 << 20,
        Ok(Codec::None) | Err(_) => false,
    }
}

/// The error for a batch, at `from` and ending at `last` if that is known, that cannot be read.
pub(crate) fn unreadable(
    error: &BatchError,
    partition: &TopicPartition,
    from: i64,
    last: impl Into<Option<i64>>,
) -> Error {
    let kind = match error {
        BatchError::TooLarge { .. } => ErrorKind::TooLarge,
        BatchError::CodecUnavailable(_) => ErrorKind::Unsupported,
        _ => ErrorKind::Corrupt,
    };
    let mut message = format!("{partition} cannot be read at offset {from}: {error}");
    let last: Option<i64> = last.into();
    let remedy = Remedy::SeekPast(last.map(|last| last.saturating_add(1)));
    let past = match last {
        Some(last) => {
            message += &format!(". That batch ends with offset {last}");
            format!("to offset {}", last.saturating_add(1))
        }
        None => "past it".into(),
    };
    Error::new(kind, message)
        .with_remedy(
            remedy,
            format_args!("Nothing was skipped; to give up that batch, seek {past}"),
        )
        .with_partition(partition.topic(), partition.partition())
        .with_source(error.clone())
}
