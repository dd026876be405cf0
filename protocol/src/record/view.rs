//! One record of format 2, read in place.

use std::fmt;

use super::{NO_TIMESTAMP, varint};

/// What the offsets and timestamps in a batch are relative to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Base {
    pub offset: i64,
    pub timestamp: i64,
    /// If set, `timestamp` holds for every record.
    pub log_append_time: bool,
}

/// A record, borrowed from its batch.
#[derive(Clone, Copy, Default)]
pub struct RecordRef<'a> {
    pub(super) offset: i64,
    pub(super) timestamp: i64,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    /// Their count, then each of them.
    pub(super) headers: &'a [u8],
}

impl<'a> RecordRef<'a> {
    /// Takes a record from the front of `input`. Its headers are not looked into.
    #[inline(always)]
    pub(super) fn parse(input: &mut &'a [u8], base: Base) -> Option<Self> {
        let (_attributes, mut rest) = varint::get_bytes(input)??.split_first()?;
        let timestamp_delta = varint::get(&mut rest)?;
        let offset_delta = varint::get(&mut rest)?;
        Some(Self {
            offset: base.offset.wrapping_add(offset_delta),
            timestamp: base.timestamp.wrapping_add(if base.log_append_time {
                0
            } else {
                timestamp_delta
            }),
            key: varint::get_bytes(&mut rest)?,
            value: varint::get_bytes(&mut rest)?,
            headers: rest,
        })
    }

    /// Whether the headers are as many as announced, and fill the rest of the record.
    #[inline(always)]
    pub(super) fn has_sound_headers(&self) -> bool {
        fn check(mut rest: &[u8]) -> Option<bool> {
            for _ in 0..u32::try_from(varint::get(&mut rest)?).ok()? {
                header(&mut rest)?;
            }
            Some(rest.is_empty())
        }
        matches!(self.headers, [0]) || check(self.headers) == Some(true)
    }

    /// The record's place in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Milliseconds since 1970. Format 0 has none.
    #[inline]
    pub fn timestamp(&self) -> Option<i64> {
        (self.timestamp != NO_TIMESTAMP).then_some(self.timestamp)
    }

    /// The key. Null differs from empty.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// The value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The names and values of the headers, in order. A name may repeat.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        let mut rest = self.headers;
        let left = varint::get(&mut rest).unwrap_or(0) as usize;
        Headers { rest, left }
    }

    /// The same record with its headers dropped, as a broker serves it to an old consumer.
    #[must_use]
    pub fn without_headers(self) -> Self {
        Self {
            headers: &[0],
            ..self
        }
    }
}

/// Gives sizes instead of contents, which may be private.
impl fmt::Debug for RecordRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordRef")
            .field("offset", &self.offset)
            .field("timestamp", &self.timestamp())
            .field("key_len", &self.key.map(<[u8]>::len))
            .field("value_len", &self.value.map(<[u8]>::len))
            .field("headers", &self.headers().len())
            .finish()
    }
}

/// The headers of a record.
#[derive(Clone)]
pub struct Headers<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        header(&mut self.rest)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Headers").field("len", &self.left).finish()
    }
}

#[inline]
fn header<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((varint::get_bytes(input)??, varint::get_bytes(input)?))
}
