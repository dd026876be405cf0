//! The records of an opened batch, and runs of them.
//!
//! Every record was parsed once when the batch was opened, and their offsets increase. A span
//! from another batch yields nonsense, but never a panic.

use std::fmt;

use bytes::Bytes;

use super::view::Base;
use super::{BatchError, BatchSummary, RecordRef, irregular, varint};

/// Records in the layout of format 2, and what their header claims about them.
pub(super) struct Body {
    pub bytes: Bytes,
    pub pinned: usize,
    pub base: Base,
    pub count: i32,
    pub last_offset_delta: i32,
}

/// The checked and inflated records of one batch. Cloning shares them.
#[derive(Clone)]
pub struct Records {
    buffer: Bytes,
    pinned: usize,
    base: Base,
    all: Span,
    /// Whether no offset is left out, so that a record's follows from its place.
    is_dense: bool,
}

/// A run of consecutive records in a batch. The default is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    start: u32,
    end: u32,
    count: u32,
    last_offset_delta: u32,
}

/// Where one record is in its batch: its first byte in the lower half, and its offset delta in the
/// upper. A span is written in parts and copied whole, which stalls the processor. One word is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u64);

impl Slot {
    #[inline(always)]
    fn start(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    fn offset_delta(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

impl Span {
    /// The place of its record, if it has exactly one.
    #[inline(always)]
    pub fn slot(&self) -> Slot {
        Slot(u64::from(self.last_offset_delta) << 32 | u64::from(self.start))
    }

    /// How many records it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.count as usize
    }

    /// Whether it has none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How many bytes its records take, uncompressed.
    #[inline]
    pub fn size(&self) -> usize {
        (self.end - self.start) as usize
    }
}

impl Records {
    /// Reads back what a [`BatchBuilder`](super::BatchBuilder) wrote, with offsets from 0, so that
    /// a batch can be split or put into another format.
    ///
    /// # Errors
    /// If `body` is compressed, or does not go with `summary`.
    pub fn from_body(body: Bytes, summary: BatchSummary) -> Result<Self, BatchError> {
        Self::from_body_at(0, body, summary)
    }

    fn from_body_at(offset: i64, body: Bytes, summary: BatchSummary) -> Result<Self, BatchError> {
        Self::check(&Body {
            pinned: body.len(),
            bytes: body,
            base: Base {
                offset,
                timestamp: summary.base_timestamp,
                log_append_time: false,
            },
            count: summary.count,
            last_offset_delta: i32::MAX,
        })
    }

    /// One record that stands alone at `offset`.
    ///
    /// # Errors
    /// If the record has 2 GiB or more, or the offset is among the last 2³¹ that there can be.
    pub fn single<'a>(
        offset: i64,
        timestamp: Option<i64>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    ) -> Result<Self, BatchError> {
        let mut batch = super::BatchBuilder::new(Vec::new());
        batch.push(
            timestamp.unwrap_or(super::NO_TIMESTAMP),
            key,
            value,
            headers,
        );
        let (body, summary) = batch.finish();
        Self::from_body_at(offset, body.into(), summary)
    }

    /// Takes the body of a batch whose CRC has been checked.
    pub(super) fn from_log(body: &Body) -> Result<Self, BatchError> {
        Self::check(body).or_else(|_| Self::check(&irregular::rewrite(body)?))
    }

    fn check(body: &Body) -> Result<Self, BatchError> {
        let corrupt = BatchError::Corrupt;
        let count = u32::try_from(body.count).map_err(|_| corrupt("its count is negative"))?;
        let end = u32::try_from(body.bytes.len()).map_err(|_| corrupt("it is impossibly long"))?;
        let last_offset_delta = i64::from(body.last_offset_delta);
        // A reader has to be able to name the offset after the batch.
        if body
            .base
            .offset
            .checked_add(last_offset_delta + 1)
            .is_none()
        {
            return Err(corrupt("its offsets overflow"));
        }

        let relative = Base {
            offset: 0,
            ..body.base
        };
        let mut rest = body.bytes.as_ref();
        let mut previous = -1;
        for _ in 0..count {
            let Some(record) =
                RecordRef::parse(&mut rest, relative).filter(RecordRef::has_sound_headers)
            else {
                return Err(corrupt("a record is malformed or missing"));
            };
            if record.offset <= previous {
                return Err(corrupt("its offsets do not increase"));
            }
            previous = record.offset;
        }
        if !rest.is_empty() {
            return Err(corrupt("it holds more than its count says"));
        }
        if previous > last_offset_delta {
            return Err(corrupt("a record lies past its last offset"));
        }
        Ok(Self {
            buffer: body.bytes.clone(),
            pinned: body.pinned,
            base: body.base,
            is_dense: previous + 1 == i64::from(count),
            all: Span {
                start: 0,
                end,
                count,
                last_offset_delta: previous as u32,
            },
        })
    }

    /// How many bytes of memory the records keep alive. For an uncompressed batch that is the
    /// batch's size, though the buffer it was cut from may be larger.
    #[inline]
    pub fn size(&self) -> usize {
        self.pinned
    }

    /// The bytes that every key, value and header is a part of.
    #[inline]
    pub fn buffer(&self) -> &Bytes {
        &self.buffer
    }

    /// Whether the timestamps are the broker's rather than the producer's.
    #[inline]
    pub fn is_log_append_time(&self) -> bool {
        self.base.log_append_time
    }

    /// Every record.
    #[inline]
    pub fn all(&self) -> Span {
        self.all
    }

    /// The records of `span`, in order.
    #[inline]
    pub fn iter(&self, span: Span) -> Iter<'_> {
        let rest = self.buffer.get(span.start as usize..span.end as usize);
        Iter {
            rest: rest.unwrap_or_default(),
            left: span.len(),
            base: self.base,
        }
    }

    /// The offset of the span's first record.
    #[inline(always)]
    pub fn first_offset(&self, span: Span) -> Option<i64> {
        match self.is_dense {
            true => Some(
                self.last_offset(span)?
                    .wrapping_sub(i64::from(span.count) - 1),
            ),
            false => self.parse_first_offset(span),
        }
    }

    #[inline(never)]
    fn parse_first_offset(&self, span: Span) -> Option<i64> {
        self.iter(span).next().map(|record| record.offset)
    }

    /// The offset of the span's last record, in constant time.
    #[inline]
    pub fn last_offset(&self, span: Span) -> Option<i64> {
        (!span.is_empty()).then(|| self.base.offset.wrapping_add(span.last_offset_delta.into()))
    }

    /// The record in `slot`.
    #[inline(always)]
    pub fn record_at(&self, slot: Slot) -> Option<RecordRef<'_>> {
        RecordRef::parse(&mut self.buffer.get(slot.start() as usize..)?, self.base)
    }

    /// The offset of the record in `slot`.
    #[inline(always)]
    pub fn offset_at(&self, slot: Slot) -> i64 {
        self.base.offset.wrapping_add(slot.offset_delta().into())
    }

    /// The span of the record in `slot`.
    pub fn span_at(&self, slot: Slot) -> Span {
        let onwards = Span {
            start: slot.start().min(self.all.end),
            end: self.all.end,
            count: 1,
            last_offset_delta: slot.offset_delta(),
        };
        self.split_first(onwards).unwrap_or_default().0
    }

    /// The first `n` records and the rest, in constant time if either is empty.
    pub fn split_at(&self, span: Span, n: usize) -> (Span, Span) {
        if n >= span.len() {
            return (span, Span::default());
        }
        if n == 0 {
            return (Span::default(), span);
        }
        let mut iter = self.iter(span);
        let last = iter.nth(n - 1).map_or(0, |record| record.offset);
        self.cut(span, &iter, last)
    }

    /// The first record and the rest.
    #[inline(always)]
    pub fn split_first(&self, span: Span) -> Option<(Span, Span)> {
        let (offset, mut iter) = (self.first_offset(span)?, self.iter(span));
        iter.hop()?;
        Some(self.cut(span, &iter, offset))
    }

    /// The records below `offset` and the rest, in constant time if either is empty.
    pub fn split_before(&self, span: Span, offset: i64) -> (Span, Span) {
        if self.last_offset(span).is_none_or(|last| last < offset) {
            return (span, Span::default());
        }
        let (mut iter, mut last) = (self.iter(span), self.base.offset);
        let mut ahead = iter.clone();
        while let Some(record) = ahead.next().filter(|record| record.offset < offset) {
            (iter, last) = (ahead.clone(), record.offset);
        }
        self.cut(span, &iter, last)
    }

    /// Divides `span` where `iter` stands, just after the record at offset `last`.
    #[inline]
    fn cut(&self, span: Span, iter: &Iter<'_>, last: i64) -> (Span, Span) {
        let back = iter.rest_of(span);
        let front = Span {
            start: span.start,
            end: back.start,
            count: span.count - back.count,
            last_offset_delta: last.wrapping_sub(self.base.offset) as u32,
        };
        (front, back)
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records")
            .field("first_offset", &self.first_offset(self.all))
            .field("count", &self.all.count)
            .field("size", &self.pinned)
            .finish()
    }
}

/// The records of a span.
#[derive(Clone)]
pub struct Iter<'a> {
    rest: &'a [u8],
    left: usize,
    base: Base,
}

impl Iter<'_> {
    /// Passes over a record by its length alone.
    #[inline(always)]
    fn hop(&mut self) -> Option<()> {
        self.left = self.left.checked_sub(1)?;
        varint::get_bytes(&mut self.rest).map(drop)
    }

    /// What is still to come of the span that the iterator was made from.
    #[inline]
    fn rest_of(&self, span: Span) -> Span {
        Span {
            start: span.end - self.rest.len() as u32,
            count: self.left as u32,
            ..span
        }
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = RecordRef<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        self.left = self.left.checked_sub(1)?;
        RecordRef::parse(&mut self.rest, self.base)
    }

    #[inline]
    fn nth(&mut self, n: usize) -> Option<RecordRef<'a>> {
        for _ in 0..n {
            self.hop()?;
        }
        self.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").field("len", &self.left).finish()
    }
}
