//! Writes records in format 2, straight into the body of their batch.

use prefetch_index::prefetch_index;

use super::NO_TIMESTAMP;
use super::varint::{self, Packed};

/// The most that a record's length, attributes, deltas, two more lengths and header count take.
const RECORD_OVERHEAD: usize = 5 + 1 + 10 + 5 + 5 + 5 + 5;
/// The most that a header's two lengths take.
const HEADER_OVERHEAD: usize = 5 + 5;
const CACHE_LINE: usize = 64;
/// The processor follows a longer copy by itself.
const PREFETCH_MAX: usize = 2048;

/// What a batch's header has to say about its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchSummary {
    /// How many records there are.
    pub count: i32,
    /// The first record's timestamp. The others are stored relative to it.
    pub base_timestamp: i64,
    /// The latest of the timestamps.
    pub max_timestamp: i64,
}

/// The body of a batch, as it grows. The caller keeps it under 2 GiB.
#[derive(Debug)]
pub struct BatchBuilder {
    body: Vec<u8>,
    summary: BatchSummary,
}

impl BatchBuilder {
    /// Pushing may write this far past a record's end. [`max_record_size`](Self::max_record_size) allows for it.
    pub const SLACK: usize = 8;

    /// An empty batch in `buffer`, whose contents are dropped and whose capacity is kept.
    pub fn new(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        let summary = BatchSummary {
            count: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
        };
        Self {
            body: buffer,
            summary,
        }
    }

    /// The most that pushing this record can add to any batch.
    #[inline]
    pub fn max_record_size<'a>(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) -> usize {
        let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers: usize = headers
            .map(|(name, value)| HEADER_OVERHEAD + name.len() + len(value))
            .sum();
        RECORD_OVERHEAD + len(key) + len(value) + headers
    }

    /// Appends a record. It allocates only if the buffer lacks the room.
    #[inline(always)]
    pub fn push<'a>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    ) {
        self.push_at(self.summary.count, timestamp, key, value, headers);
    }

    /// As [`push`](Self::push), for a compacted batch, whose offsets have gaps.
    #[inline(always)]
    pub fn push_at<'a>(
        &mut self,
        offset_delta: i32,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    ) {
        let summary = &mut self.summary;
        if summary.count == 0 {
            summary.base_timestamp = timestamp;
        }
        summary.max_timestamp = summary.max_timestamp.max(timestamp);
        summary.count += 1;

        let timestamp_delta = timestamp.wrapping_sub(summary.base_timestamp);
        let deltas = (timestamp_delta, offset_delta.into());
        let is_plain = headers.clone().next().is_none();
        if !is_plain || self.put_plain(deltas, key, value).is_none() {
            self.put(deltas, key, value, headers);
        }
    }

    /// Writes a record without headers, if its numbers are all short.
    #[inline(always)]
    fn put_plain(
        &mut self,
        (timestamp_delta, offset_delta): (i64, i64),
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Option<()> {
        let length = |bytes: Option<&[u8]>| Packed::new(bytes.map_or(-1, |b| b.len() as i64));
        let timestamp = Packed::ZERO.then(Packed::new(timestamp_delta)?);
        let before_key = Packed::new(offset_delta)?.then(length(key)?);
        let before_value = length(value)?;
        let (key, value) = (key.unwrap_or_default(), value.unwrap_or_default());
        let len = timestamp.len + before_key.len + key.len() + before_value.len + value.len() + 1;

        let out = &mut self.body;
        Packed::new(len as i64)?.then(timestamp).put(out);
        before_key.put(out);
        out.extend_from_slice(key);
        before_value.put(out);
        out.extend_from_slice(value);
        out.push(0);
        Some(())
    }

    #[inline(never)]
    fn put<'a>(
        &mut self,
        (timestamp_delta, offset_delta): (i64, i64),
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    ) {
        let (header_count, headers_len) =
            headers.clone().fold((0, 0), |(count, len), (name, value)| {
                (
                    count + 1,
                    len + varint::bytes_len(Some(name)) + varint::bytes_len(value),
                )
            });
        let len = 1
            + varint::len(timestamp_delta)
            + varint::len(offset_delta)
            + varint::bytes_len(key)
            + varint::bytes_len(value)
            + varint::len(header_count)
            + headers_len;

        let out = &mut self.body;
        varint::put(len as i64, out);
        out.push(0); // No attribute of a record is defined.
        varint::put(timestamp_delta, out);
        varint::put(offset_delta, out);
        varint::put_bytes(key, out);
        varint::put_bytes(value, out);
        varint::put(header_count, out);
        for (name, value) in headers {
            varint::put_bytes(Some(name), out);
            varint::put_bytes(value, out);
        }
    }

    /// Has the processor load the memory that the next `bytes` will fill. It does not foresee that
    /// when records go to many batches in turn, and each copy would then wait for its memory.
    #[inline(always)]
    pub fn prefetch(&mut self, bytes: usize) {
        let spare = &*self.body.spare_capacity_mut();
        for line in 1..=bytes.min(PREFETCH_MAX) / CACHE_LINE + 2 {
            prefetch_index(spare, line * CACHE_LINE - 1);
        }
    }

    /// The size of the body in bytes. The header comes on top.
    #[inline]
    pub fn len(&self) -> usize {
        self.body.len()
    }

    /// Whether nothing has been pushed.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.body.is_empty()
    }

    /// How many records have been pushed.
    #[inline]
    pub fn count(&self) -> usize {
        self.summary.count as usize
    }

    /// The size of the buffer.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.body.capacity()
    }

    /// The buffer, to be enlarged or replaced by one with the same contents.
    pub fn buffer_mut(&mut self) -> &mut Vec<u8> {
        &mut self.body
    }

    /// The body, and what its header needs to know.
    pub fn finish(self) -> (Vec<u8>, BatchSummary) {
        (self.body, self.summary)
    }
}
