//! A sealed run of one partition's records, and its bytes on the wire.
//!
//! The records never change, though overdue ones and optional headers can be taken out. Splitting
//! shares their buffer, and a batch is encoded once for each format that it is sent in, so a retry
//! repeats the same bytes. Once it is compressed only that form is kept, and the rare batch that has
//! to be split or re-encoded after all is decompressed again.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use steady_kafka_protocol::compression::{Codec, Compressor, Decompressor};
use steady_kafka_protocol::record::{BatchBuilder, BatchSummary, Records, Span, legacy};
use tokio::time::Instant;

use super::backlog::Unwritten;
use super::buffer_pool::Account;
use super::deadlines::{Deadline, Deadlines};
use super::pending::{Members, Settlement};
use super::receipt::{BatchResult, RunResult};
use super::window::OpenBatch;
use crate::error::{Error, ErrorKind, Result};
use crate::task::lock;

/// What some record formats cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct RecordFeatures {
    pub(super) headers: bool,
    /// Only such headers as the record can do without.
    pub(super) optional_headers: bool,
    /// One that the caller chose.
    pub(super) timestamp: bool,
}

/// From this index on, records use these features.
pub(super) type FeatureRun = (u32, RecordFeatures);

/// What the accumulator has for a partition.
#[derive(Default)]
pub(super) struct Buffered {
    pub(super) batches: Vec<Batch>,
    /// The batch that stays behind.
    pub(super) open: Option<OpenBatch>,
    /// Why the partition takes no records, in gapless mode.
    pub(super) stopped: Option<Error>,
}

pub(super) struct Batch {
    batch_result: Arc<BatchResult>,
    /// Which of the result's records these are, unless `deadlines` says so. `features` count alike.
    records: Range<u32>,
    features: Arc<[FeatureRun]>,
    deadlines: Option<Box<Deadlines>>,
    payload: Arc<Payload>,
}

/// A batch's bytes, which a request shares.
pub(super) struct Payload {
    /// Before compression.
    size: usize,
    /// Pays for its other encodings.
    account: Account,
    content: Mutex<Content>,
    /// What was last sent in format 0 or 1, and in which.
    legacy: Mutex<Option<(i8, Encoded)>>,
    /// Its share of the backlog, which the first attempt takes along.
    unwritten: Mutex<Option<Unwritten>>,
}

#[derive(Clone)]
enum Content {
    /// A body in format 2.
    Whole(Bytes, BatchSummary, Codec),
    /// Some of the records of a batch that was split.
    Part(Records, Span),
}

/// The body of a batch in format 2, or a whole message set in an older one.
pub(super) type Encoded = (Bytes, BatchSummary);

impl Batch {
    pub(super) fn new(
        batch_result: Arc<BatchResult>,
        body: Bytes,
        summary: BatchSummary,
        features: Vec<FeatureRun>,
        account: Account,
        unwritten: Option<Unwritten>,
    ) -> Self {
        let records = 0..summary.count as u32;
        batch_result.seal(records.end);
        let payload = Payload::new(Content::Whole(body, summary, Codec::None), account);
        *lock(&payload.unwritten) = unwritten;
        Self {
            batch_result,
            records,
            // The usual, empty list needs no allocation this way.
            features: match features.is_empty() {
                true => Arc::default(),
                false => features.into(),
            },
            deadlines: None,
            payload,
        }
    }

    pub(super) fn with_deadlines(mut self, deadlines: Vec<Deadline>) -> Self {
        if !deadlines.is_empty() {
            self.deadlines = Some(Box::new(Deadlines::new(self.count(), deadlines)));
        }
        self
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.as_ref()?.next()
    }

    /// How many of its records have been settled at their deadlines.
    pub(super) fn overdue(&self) -> u32 {
        self.deadlines.as_ref().map_or(0, |it| it.overdue() as u32)
    }

    /// The failure of the records whose deadlines have passed since the last call, if there are any.
    pub(super) fn pass_deadlines(
        &mut self,
        now: Instant,
        error: impl FnOnce() -> Error,
    ) -> Option<Settlement> {
        let passed = self.deadlines.as_mut()?.pass(now);
        (!passed.is_empty()).then(|| Settlement {
            batch: self.batch_result.clone(),
            records: Members::Runs(passed),
            result: Err(error()),
        })
    }

    /// Rebuilds the batch from the records that are not overdue, of which there must be some.
    pub(super) fn remove_overdue(&mut self) -> Result<()> {
        let Some(deadlines) = &self.deadlines else {
            return Ok(());
        };
        let is_kept = |position: &usize| !deadlines.is_overdue(*position);
        self.payload = self.payload.filtered(is_kept, true)?;
        let kept = (0..self.count() as usize).filter(is_kept);
        let features =
            kept.map(|position| self.features_at(self.records.start + position as u32).0);
        let mut features: Vec<FeatureRun> = (0..).zip(features).collect();
        self.records = 0..features.len() as u32;
        features.dedup_by_key(|(_, used)| *used);
        self.features = features.into();
        self.deadlines.iter_mut().for_each(|it| it.remove_overdue());
        Ok(())
    }

    pub(super) fn has_optional_headers(&self) -> bool {
        let optional = RecordFeatures {
            optional_headers: true,
            ..RecordFeatures::default()
        };
        self.count_without(optional) < self.count()
    }

    /// For a batch in which no record needs its headers. Returns whether it had any.
    pub(super) fn remove_optional_headers(&mut self) -> Result<bool> {
        if !self.has_optional_headers() {
            return Ok(false);
        }
        self.payload = self.payload.filtered(|_| true, false)?;
        let mut features = self.features.to_vec();
        (features.iter_mut()).for_each(|(_, used)| used.optional_headers = false);
        self.features = features.into();
        Ok(true)
    }

    pub(super) fn count(&self) -> u32 {
        self.records.end - self.records.start
    }

    pub(super) fn size(&self) -> usize {
        self.payload.size()
    }

    /// The bytes to send. From now on a broker may have them.
    pub(super) fn send(&self) -> Arc<Payload> {
        let end = self.deadlines.as_ref().map(|it| it.end());
        self.batch_result.mark_sent(end.unwrap_or(self.records.end));
        self.payload.clone()
    }

    /// The first record alone, of a batch that has been sent.
    pub(super) fn first_record(&self) -> Option<Arc<Payload>> {
        let (records, span) = self.payload.parsed().ok()?;
        let (first, _) = records.split_at(span, 1);
        Some(self.payload.part(records, first))
    }

    pub(super) fn settlement(&self, result: RunResult) -> Settlement {
        Settlement {
            batch: self.batch_result.clone(),
            records: match &self.deadlines {
                None => Members::All(self.records.clone()),
                Some(deadlines) => Members::Runs(deadlines.waiting()),
            },
            result,
        }
    }

    /// The features of the first record, and how many records in a row have the same.
    pub(super) fn first_run(&self) -> (RecordFeatures, u32) {
        let (features, end) = self.features_at(self.records.start);
        (features, end.min(self.records.end) - self.records.start)
    }

    /// The features of one of `records`, and where their run ends.
    fn features_at(&self, record: u32) -> (RecordFeatures, u32) {
        let next = self.features.partition_point(|(from, _)| *from <= record);
        let features = self.features[..next].last().map(|(_, features)| *features);
        let end = self.features.get(next).map_or(u32::MAX, |(from, _)| *from);
        (features.unwrap_or_default(), end)
    }

    /// How many records come before the first that uses one of `features`.
    pub(super) fn count_without(&self, features: RecordFeatures) -> u32 {
        let uses = |used: RecordFeatures| {
            (used.headers && features.headers)
                || (used.optional_headers && features.optional_headers)
                || (used.timestamp && features.timestamp)
        };
        if features == RecordFeatures::default() {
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
        while let Some((_, later)) = records.split_first(rest)
            && all.size() - later.size() <= bytes
        {
            (rest, count) = (later, count + 1);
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
            batch_result: self.batch_result.clone(),
            records: middle..self.records.end,
            features: self.features.clone(),
            deadlines: (self.deadlines.as_mut()).map(|it| Box::new(it.split_off(count as usize))),
            payload: self.payload.part(records.clone(), back),
        };
        self.records.end = middle;
        self.payload = self.payload.part(records, front);
        Some(rest)
    }
}

impl Payload {
    fn new(content: Content, account: Account) -> Arc<Self> {
        let size = match &content {
            Content::Whole(body, ..) => body.len(),
            Content::Part(_, span) => span.size(),
        };
        Arc::new(Self {
            size,
            account,
            content: Mutex::new(content),
            legacy: Mutex::default(),
            unwritten: Mutex::default(),
        })
    }

    fn part(&self, records: Records, span: Span) -> Arc<Self> {
        Self::new(Content::Part(records, span), self.account.clone())
    }

    /// Before compression.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Counts `body`, which is this payload's encoding, in the backlog until it is written.
    pub(super) fn until_written(&self, body: Bytes) -> Bytes {
        match lock(&self.unwritten).take() {
            Some(unwritten) => unwritten.attach_to(body),
            None => body,
        }
    }

    fn charged_copy(&self, bytes: &[u8]) -> Bytes {
        let (mut buffer, charge) = self.account.overdraw(bytes.len());
        buffer.extend_from_slice(bytes);
        charge.freeze(buffer)
    }

    fn parsed(&self) -> Result<(Records, Span)> {
        let (body, summary) = match lock(&self.content).clone() {
            Content::Part(records, span) => return Ok((records, span)),
            Content::Whole(body, summary, Codec::None) => (body, summary),
            Content::Whole(body, summary, codec) => {
                let plain = Decompressor::default().decompress(codec, &body, usize::MAX / 2);
                (plain.map_err(unencodable)?, summary)
            }
        };
        let records = Records::from_body(body, summary).map_err(unencodable)?;
        let all = records.all();
        Ok((records, all))
    }

    /// The records as a batch of their own, uncompressed and with offsets from 0.
    fn rebuilt(&self) -> Result<Encoded> {
        self.rebuilt_from(|_| true, true)
    }

    /// A payload with the records at the positions that are kept.
    fn filtered(&self, is_kept: impl Fn(&usize) -> bool, keeps_headers: bool) -> Result<Arc<Self>> {
        let (body, summary) = self.rebuilt_from(is_kept, keeps_headers)?;
        Ok(Self::new(
            Content::Whole(body, summary, Codec::None),
            self.account.clone(),
        ))
    }

    fn rebuilt_from(
        &self,
        is_kept: impl Fn(&usize) -> bool,
        keeps_headers: bool,
    ) -> Result<Encoded> {
        let most_headers = if keeps_headers { usize::MAX } else { 0 };
        let (records, span) = self.parsed()?;
        let (buffer, charge) = self.account.overdraw(span.size() + BatchBuilder::SLACK);
        let mut builder = BatchBuilder::new(buffer);
        for (_, record) in records.iter(span).enumerate().filter(|(at, _)| is_kept(at)) {
            let timestamp = record.timestamp().unwrap_or(-1);
            builder.push(
                timestamp,
                record.key(),
                record.value(),
                record.headers().take(most_headers),
            );
        }
        let (body, summary) = builder.finish();
        Ok((charge.freeze(body), summary))
    }
}

/// Puts payloads into their wire format, with contexts that it reuses.
pub(super) struct Encoder {
    pub(super) codec: Codec,
    compressor: Compressor,
    scratch: Vec<u8>,
}

impl Encoder {
    /// What the scratch buffer shrinks to after an outsize record.
    const SCRATCH_KEPT: usize = 2 << 20;

    pub(super) fn new(codec: Codec) -> Self {
        Self {
            codec,
            compressor: Compressor::default(),
            scratch: Vec::new(),
        }
    }

    pub(super) fn at_level(mut self, level: Option<i32>) -> Self {
        self.compressor = Compressor::at_level(level);
        self
    }

    pub(super) fn encode(&mut self, payload: &Payload, magic: i8) -> Result<Encoded> {
        if magic < 2 {
            return self.encode_legacy(payload, magic);
        }
        let content = lock(&payload.content).clone();
        let (mut body, summary) = match content {
            Content::Whole(body, summary, codec) if codec == self.codec => {
                return Ok((body, summary));
            }
            Content::Whole(body, summary, Codec::None) => (body, summary),
            _ => payload.rebuilt()?,
        };
        if self.codec != Codec::None {
            self.scratch.clear();
            let compressed = self
                .compressor
                .compress(self.codec, &body, &mut self.scratch);
            compressed.map_err(unencodable)?;
            body = payload.charged_copy(&self.scratch);
            self.scratch.clear();
            self.scratch.shrink_to(Self::SCRATCH_KEPT);
        }
        *lock(&payload.content) = Content::Whole(body.clone(), summary, self.codec);
        Ok((body, summary))
    }

    fn encode_legacy(&mut self, payload: &Payload, magic: i8) -> Result<Encoded> {
        let mut known = lock(&payload.legacy);
        if let Some((_, encoded)) = known.as_ref().filter(|(format, _)| *format == magic) {
            return Ok(encoded.clone());
        }
        let (body, summary) = payload.rebuilt()?;
        let records = Records::from_body(body, summary).map_err(unencodable)?;
        let set = legacy::encode(
            records.iter(records.all()),
            magic,
            self.codec,
            &mut self.compressor,
        );
        let body = payload.charged_copy(&set.map_err(unencodable)?);
        *known = Some((magic, (body.clone(), summary)));
        Ok((body, summary))
    }
}

fn unencodable(cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("the batch could not be encoded: {cause}"),
    )
}
