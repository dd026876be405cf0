//! Fetched batches, and the memory that they take.
//!
//! A batch stays compressed until one of its records is asked for. Memory is charged for as long
//! as a waiting or delivered record keeps it alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::compression::Decompressor;
use steady_kafka_protocol::record::{BatchError, RawBatch, Span};

use crate::TopicPartition;
use crate::buffer::DecodedBatch;
use crate::message::Message;
use crate::settings::ConsumerSettings;

/// Bytes that count against the budget until this is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    bytes: usize,
    total: Arc<AtomicUsize>,
    /// The reply that these bytes were cut or inflated from.
    _source: Option<Arc<Charge>>,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A batch as it arrived.
#[derive(Debug)]
pub(super) struct Stored {
    pub raw: RawBatch,
    pub partition: TopicPartition,
    pub reply: Arc<Charge>,
}

struct Open {
    stored: Arc<Stored>,
    opened: Arc<DecodedBatch>,
    charge: Arc<Charge>,
    /// The records from `next` on.
    rest: Span,
    next: i64,
}

pub(super) struct Shelf {
    budget: usize,
    inflated_max: usize,
    charged: Arc<AtomicUsize>,
    decompressor: Decompressor,
    open: Option<Open>,
}

impl Shelf {
    pub fn new(settings: &ConsumerSettings) -> Self {
        Self {
            budget: settings.memory_max_bytes,
            inflated_max: settings.inflated_max_bytes,
            charged: Arc::default(),
            decompressor: Decompressor::default(),
            open: None,
        }
    }

    pub fn room(&self) -> usize {
        (self.budget).saturating_sub(self.charged.load(Ordering::Relaxed))
    }

    pub fn charge(&self, bytes: usize, source: Option<Arc<Charge>>) -> Arc<Charge> {
        self.charged.fetch_add(bytes, Ordering::Relaxed);
        Arc::new(Charge {
            bytes,
            total: self.charged.clone(),
            _source: source,
        })
    }

    /// Lets go of the batch that is open.
    pub fn put_away(&mut self) {
        self.open = None;
    }

    /// Whether reading from `stored` would inflate it with the budget already spent.
    pub fn is_too_full_for(&mut self, stored: &Arc<Stored>) -> bool {
        self.open.take_if(|open| !Arc::ptr_eq(&open.stored, stored));
        self.open.is_none() && stored.raw.is_compressed() && self.room() == 0
    }

    /// The record at `offset`, unless compaction has removed it.
    pub fn read(
        &mut self,
        stored: &Arc<Stored>,
        offset: i64,
    ) -> Result<Option<(Message, Arc<Charge>)>> {
        let open = match self.open.take() {
            Some(open) if Arc::ptr_eq(&open.stored, stored) && open.next <= offset => open,
            _ => self.open_batch(stored)?,
        };
        let open = self.open.insert(open);
        let (_, rest) = open.opened.records.split_before(open.rest, offset);
        (open.rest, open.next) = (rest, offset);
        let message = Message::first_of(open.opened.clone(), rest);
        let found = message.filter(|message| message.offset() == offset);
        Ok(found.map(|message| (message, open.charge.clone())))
    }

    fn open_batch(&mut self, stored: &Arc<Stored>) -> Result<Open> {
        let Stored { raw, partition, .. } = &**stored;
        let records = (raw.open(&mut self.decompressor, self.inflated_max))
            .map_err(|error| unreadable(partition, raw.base_offset(), &error))?;
        let inflated = records.size() * usize::from(raw.is_compressed());
        Ok(Open {
            stored: stored.clone(),
            charge: self.charge(inflated, Some(stored.reply.clone())),
            rest: records.all(),
            next: i64::MIN,
            opened: Arc::new(DecodedBatch {
                records,
                partition: partition.clone(),
                origin: None,
            }),
        })
    }
}

/// Fatal, because going on would use up the records' deliveries in moments, and so skip them.
pub(super) fn unreadable(partition: &TopicPartition, offset: i64, error: &BatchError) -> Error {
    let kind = match error {
        BatchError::Corrupt(_) => ErrorKind::Corrupt,
        BatchError::TooLarge { .. } => ErrorKind::TooLarge,
        BatchError::CodecUnavailable(_) => ErrorKind::Unsupported,
    };
    Error::new(kind, format!("{partition} offset {offset}: {error}"))
        .advice("Mend that before starting again: each start uses up one of its deliveries")
        .with_partition(partition.topic(), partition.partition())
        .fatal()
}
