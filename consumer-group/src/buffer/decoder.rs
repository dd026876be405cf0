//! Checking and inflating a fetched batch: in place if that is quick, and otherwise on a thread.
//!
//! The result goes straight to the inbox, so a receive that is cancelled meanwhile loses nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind};
use steady_kafka_protocol::compression::{Codec, Decompressor};
use steady_kafka_protocol::record::{BatchError, RawBatch};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::TopicPartition;
use crate::buffer::{Origin, Piece, Progress, Sealed, Shared};
use crate::message::DecodedBatch;

pub(crate) struct Opener {
    decompressor: Decompressor,
    inflated_max: usize,
    /// Whose threads take heavy batches.
    runtime: Option<Handle>,
    /// The batch that one of them has. It gives the decompressor back.
    away: Option<JoinHandle<Decompressor>>,
}

impl Opener {
    pub(crate) fn new(inflated_max: usize, may_use_threads: bool) -> Self {
        Self {
            decompressor: Decompressor::default(),
            inflated_max,
            runtime: may_use_threads.then(Handle::current),
            away: None,
        }
    }

    /// Ready once the inbox has the result of the last [`begin`](Self::begin).
    #[inline]
    pub(crate) fn poll_done(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(away) = &mut self.away {
            match ready!(Pin::new(away).poll(cx)) {
                Ok(decompressor) => self.decompressor = decompressor,
                // The batch is still first in its queue, and will be opened here.
                Err(_) => self.runtime = None,
            }
            self.away = None;
        }
        Poll::Ready(())
    }

    pub(crate) fn begin(&mut self, sealed: Sealed, shared: &Arc<Shared>) {
        let limit = self.inflated_max;
        let Some(runtime) = self.runtime.as_ref().filter(|_| is_heavy(&sealed.raw)) else {
            return open(&sealed, shared, &mut self.decompressor, limit);
        };
        let (shared, mut decompressor) = (shared.clone(), std::mem::take(&mut self.decompressor));
        self.away = Some(runtime.spawn_blocking(move || {
            open(&sealed, &shared, &mut decompressor, limit);
            decompressor
        }));
    }
}

/// Whether it takes about 2 ms or more to inflate, which would hold up the runtime's other tasks.
fn is_heavy(raw: &RawBatch) -> bool {
    match raw.codec() {
        Ok(Codec::Gzip) => raw.size() > 256 << 10,
        Ok(Codec::Zstd) => raw.size() > 768 << 10,
        Ok(Codec::Snappy | Codec::Lz4) => raw.size() > 2 << 20,
        Ok(Codec::None) | Err(_) => false,
    }
}

fn open(sealed: &Sealed, shared: &Arc<Shared>, decompressor: &mut Decompressor, limit: usize) {
    let Sealed {
        ticket,
        partition,
        raw,
        from,
    } = sealed;
    let piece = raw.open(decompressor, limit).map(|records| Piece {
        span: records.all(),
        from: *from,
        end: raw.last_offset().saturating_add(1),
        batch: Arc::new(DecodedBatch {
            partition: partition.clone(),
            origin: Some(Origin {
                shared: shared.clone(),
                ticket: *ticket,
                progress: Progress::new(records.first_offset(records.all()).unwrap_or(*from)),
            }),
            records,
        }),
    });
    let piece = piece.map_err(|error| unreadable(&error, partition, *from, raw.last_offset()));
    shared.with(|inbox| inbox.opened(sealed, piece));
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
    let past = match last.into() {
        Some(last) => format!("to offset {}", last.saturating_add(1)),
        None => "past it".into(),
    };
    let message = format!(
        "{partition} cannot be read at offset {from}: {error}. \
         Nothing was skipped; to give up that batch, seek {past}"
    );
    Error::new(kind, message).with_partition(partition.topic(), partition.partition())
}
