//! A sealed run of one partition's records, and its bytes on the wire.
//!
//! The records never change. Splitting shares their buffer, and a batch is encoded once for each
//! format that it is sent in, so a retry repeats the same bytes.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use steady_kafka_protocol::compression::{Codec, Compressor};
use steady_kafka_protocol::record::{BatchBuilder, BatchSummary, Records, Span, legacy};

use super::budget::Budget;
use super::ledger::Settlement;
use super::receipt::{Cell, Fate};
use crate::error::{Error, ErrorKind, Result};
use crate::task::lock;

/// What some record formats cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Features {
    pub(super) headers: bool,
    /// One that the caller chose.
    pub(super) timestamp: bool,
}

/// From this index on, records use these features.
pub(super) type FeatureRun = (u32, Features);

pub(super) struct Batch {
    cell: Arc<Cell>,
    /// Which of the cell's records these are.
    records: Range<u32>,
    features: Arc<[FeatureRun]>,
    payload: Arc<Payload>,
}

/// A batch's bytes, which a request shares.
pub(super) struct Payload {
    content: Content,
    encoded: Mutex<Option<Encoded>>,
}

enum Content {
    /// The body as it was built, which needs no more work unless it is to be compressed.
    Whole(Bytes, BatchSummary),
    Part(Records, Span),
}

/// The body of a batch in format 2, or a whole message set in an older one.
#[derive(Clone)]
pub(super) struct Encoded {
    pub(super) magic: i8,
    pub(super) body: Bytes,
    pub(super) summary: BatchSummary,
}

impl Batch {
    pub(super) fn new(
        cell: Arc<Cell>,
        body: Bytes,
        summary: BatchSummary,
        features: Vec<FeatureRun>,
    ) -> Self {
        let records = 0..summary.count as u32;
        cell.seal(records.end);
        let payload = Payload::new(Content::Whole(body, summary));
        Self {
            cell,
            records,
            features: features.into(),
            payload,
        }
    }

    pub(super) fn count(&self) -> u32 {
        self.records.end - self.records.start
    }

    pub(super) fn size(&self) -> usize {
        self.payload.size()
    }

    /// The bytes to send. From now on a broker may have them.
    pub(super) fn send(&self) -> Arc<Payload> {
        self.cell.mark_sent(self.records.end);
        self.payload.clone()
    }

    pub(super) fn settlement(&self, fate: Fate) -> Settlement {
        Settlement {
            cell: self.cell.clone(),
            records: self.records.clone(),
            fate,
        }
    }

    /// The features of the first record, and how many records in a row have the same.
    pub(super) fn first_run(&self) -> (Features, u32) {
        let next = self
            .features
            .partition_point(|(from, _)| *from <= self.records.start);
        let features = self.features[..next].last().map(|(_, features)| *features);
        let end = self.features.get(next).map_or(u32::MAX, |(from, _)| *from);
        (
            features.unwrap_or_default(),
            end.min(self.records.end) - self.records.start,
        )
    }

    /// How many records come before the first that uses one of `features`.
    pub(super) fn count_without(&self, features: Features) -> u32 {
        let uses = |used: Features| {
            (used.headers && features.headers) || (used.timestamp && features.timestamp)
        };
        if features == Features::default() {
            return self.count();
        }
        if uses(self.first_run().0) {
            return 0;
        }
        let mut later = self
            .features
            .iter()
            .filter(|(from, _)| self.records.contains(from));
        let first = later.find(|(_, used)| uses(*used));
        first.map_or(self.records.end, |(from, _)| *from) - self.records.start
    }

    /// How many records fit in `bytes`, and at least one.
    pub(super) fn count_within(&self, bytes: usize) -> u32 {
        if self.size() <= bytes {
            return self.count();
        }
        let Ok((records, all)) = self.payload.parsed() else {
            return self.count();
        };
        let (mut rest, mut count) = (all, 0);
        while records.take_first(&mut rest).is_some() && all.size() - rest.size() <= bytes {
            count += 1;
        }
        count.max(1)
    }

    /// Keeps the first `count` records and returns the rest, if both parts have some.
    pub(super) fn split_off(&mut self, count: u32) -> Option<Self> {
        if !(1..self.count()).contains(&count) {
            return None;
        }
        let (records, span) = self.payload.parsed().ok()?;
        let (front, back) = records.split_at(span, count as usize);
        let middle = self.records.start + count;
        let rest = Self {
            cell: self.cell.clone(),
            records: middle..self.records.end,
            features: self.features.clone(),
            payload: Payload::new(Content::Part(records.clone(), back)),
        };
        self.records.end = middle;
        self.payload = Payload::new(Content::Part(records, front));
        Some(rest)
    }
}

impl Payload {
    fn new(content: Content) -> Arc<Self> {
        Arc::new(Self {
            content,
            encoded: Mutex::default(),
        })
    }

    /// Before compression.
    pub(super) fn size(&self) -> usize {
        match &self.content {
            Content::Whole(body, _) => body.len(),
            Content::Part(_, span) => span.size(),
        }
    }

    fn parsed(&self) -> Result<(Records, Span)> {
        match &self.content {
            Content::Whole(body, summary) => {
                let records = Records::from_body(body.clone(), *summary).map_err(unencodable)?;
                let all = records.all();
                Ok((records, all))
            }
            Content::Part(records, span) => Ok((records.clone(), *span)),
        }
    }

    /// The body in format 2, uncompressed, with offsets from 0.
    fn plain(&self, budget: &Arc<Budget>) -> (Bytes, BatchSummary) {
        let (records, span) = match &self.content {
            Content::Whole(body, summary) => return (body.clone(), *summary),
            Content::Part(records, span) => (records, *span),
        };
        let (buffer, charge) = budget.overdraw(span.size());
        let mut builder = BatchBuilder::new(buffer);
        for record in records.iter(span) {
            let timestamp = record.timestamp().unwrap_or(-1);
            builder.push(timestamp, record.key(), record.value(), record.headers());
        }
        let (body, summary) = builder.finish();
        (charge.freeze(body), summary)
    }
}

/// Puts payloads into their wire format, with contexts that it reuses.
pub(super) struct Encoder {
    pub(super) codec: Codec,
    compressor: Compressor,
    scratch: Vec<u8>,
    budget: Arc<Budget>,
}

impl Encoder {
    /// What the scratch buffer shrinks to after an outsize record.
    const SCRATCH_KEPT: usize = 4 << 20;

    pub(super) fn new(codec: Codec, budget: Arc<Budget>) -> Self {
        Self {
            codec,
            compressor: Compressor::default(),
            scratch: Vec::new(),
            budget,
        }
    }

    pub(super) fn encode(&mut self, payload: &Payload, magic: i8) -> Result<Encoded> {
        let mut known = lock(&payload.encoded);
        if let Some(encoded) = known.as_ref().filter(|encoded| encoded.magic == magic) {
            return Ok(encoded.clone());
        }
        let (plain, summary) = payload.plain(&self.budget);
        let body = if magic < 2 {
            let records = Records::from_body(plain, summary).map_err(unencodable)?;
            let set = legacy::encode(
                records.iter(records.all()),
                magic,
                self.codec,
                &mut self.compressor,
            );
            self.charged_copy(&set.map_err(unencodable)?)
        } else if self.codec == Codec::None {
            plain
        } else {
            self.scratch.clear();
            self.scratch.shrink_to(Self::SCRATCH_KEPT);
            let compressed = self
                .compressor
                .compress(self.codec, &plain, &mut self.scratch);
            compressed.map_err(unencodable)?;
            self.charged_copy(&self.scratch)
        };
        Ok(known
            .insert(Encoded {
                magic,
                body,
                summary,
            })
            .clone())
    }

    fn charged_copy(&self, bytes: &[u8]) -> Bytes {
        let (mut buffer, charge) = self.budget.overdraw(bytes.len());
        buffer.extend_from_slice(bytes);
        charge.freeze(buffer)
    }
}

fn unencodable(cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("the batch could not be encoded: {cause}"),
    )
}
