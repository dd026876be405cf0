//! Record formats 0 and 1, the message sets of Kafka before 0.11.
//!
//! Each message has its own offset and CRC. A compressed set is the value of a wrapper message,
//! which carries the last offset. Inside it, offsets are absolute in format 0 and relative in
//! format 1. The rest of the crate sees only format 2: this module converts in both directions.

use std::iter;

use bytes::{Buf, BufMut};

use super::header::at;
use super::records::Body;
use super::view::Base;
use super::{BatchBuilder, BatchError, NO_TIMESTAMP, PREFIX_LEN, RawBatch, RecordRef, Records};
use crate::EncodeError;
use crate::compression::{Codec, Compressor, Decompressor};

/// The size of a message with neither key nor value, in each format.
pub(super) const MIN_SIZE_0: usize = 26;
pub(super) const MIN_SIZE_1: usize = 34;

pub(super) const ATTRIBUTES_AT: usize = 17;
pub(super) const TIMESTAMP_AT: usize = 18;

const MALFORMED: BatchError = BatchError::Corrupt("a message is malformed");

struct Message<'a> {
    offset: i64,
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

/// Writes `records` as a message set in format `magic`, keeping their offsets. Format 0 has no
/// place for timestamps, and drops them.
///
/// # Errors
/// If a record has headers, the codec is zstd or is not compiled in, or `magic` is not 0 or 1.
pub fn encode<'a>(
    records: impl IntoIterator<Item = RecordRef<'a>>,
    magic: i8,
    codec: Codec,
    compressor: &mut Compressor,
) -> Result<Vec<u8>, EncodeError> {
    let refuse = |what| Err(EncodeError::NotInFormat { what, magic });
    if !matches!(magic, 0 | 1) {
        return refuse("a message set");
    }
    if codec == Codec::Zstd {
        return refuse("zstd");
    }
    let mut records = records.into_iter().peekable();
    let Some(first) = records.peek() else {
        return Ok(Vec::new());
    };
    let origin = if magic == 1 && codec != Codec::None {
        first.offset
    } else {
        0
    };

    let mut set = Vec::new();
    let (mut last_offset, mut max_timestamp) = (0, NO_TIMESTAMP);
    for record in records {
        if record.headers().len() > 0 {
            return refuse("headers");
        }
        let RecordRef {
            offset,
            timestamp,
            key,
            value,
            ..
        } = record;
        (last_offset, max_timestamp) = (offset, max_timestamp.max(timestamp));
        Message {
            offset: offset.wrapping_sub(origin),
            timestamp,
            key,
            value,
        }
        .put(magic, Codec::None, &mut set)?;
    }
    if codec != Codec::None {
        let mut value = Vec::new();
        compressor.compress_for(magic, codec, &set, &mut value)?;
        set.clear();
        Message {
            offset: last_offset,
            timestamp: max_timestamp,
            key: None,
            value: Some(&value),
        }
        .put(magic, codec, &mut set)?;
    }
    Ok(set)
}

/// Converts an entry whose CRC has been checked.
pub(super) fn open(
    entry: &RawBatch,
    decompressor: &mut Decompressor,
    max_inflated: usize,
) -> Result<Records, BatchError> {
    let outer = Message::parse(entry).ok_or(MALFORMED)?;
    let mut converter;
    match entry.codec()? {
        Codec::None => {
            converter = Converter::new(entry.size());
            converter.push(&outer);
        }
        codec => {
            let value = outer.value.ok_or(MALFORMED)?;
            let (mut set, _) = decompressor.inflate(entry.magic(), codec, value, max_inflated)?;
            converter = Converter::new(set.len());
            // The wrapper's CRC has covered the messages. Kafka ignores a cut one at the end, and
            // its log cleaner has mixed formats 0 and 1 in one wrapper (KAFKA-4298).
            while let Some(inner) = RawBatch::split(&mut set)? {
                if inner.magic() > 1 || inner.is_compressed() {
                    return Err(BatchError::Corrupt(
                        "a message does not go with its wrapper",
                    ));
                }
                converter.push(&Message::parse(&inner).ok_or(MALFORMED)?);
            }
        }
    }

    // Compaction leaves gaps, so the offsets are anchored at the last one rather than counted.
    // Some producers leave the wrapper's at 0 for the broker to fill in.
    let last_offset = match outer.offset {
        0 => converter.last,
        offset => offset,
    };
    // Deltas that would reach below offset 0 are left outside the batch, to be numbered anew.
    let last_offset_delta = Some(converter.delta())
        .filter(|&delta| (0..=last_offset).contains(&delta.into()))
        .unwrap_or(0);
    let (bytes, summary) = converter.builder.finish();
    let log_append_time = entry.is_log_append_time();
    Records::from_log(&Body {
        pinned: bytes.capacity(),
        bytes: bytes.into(),
        base: Base {
            offset: last_offset - i64::from(last_offset_delta),
            timestamp: if log_append_time {
                outer.timestamp
            } else {
                summary.base_timestamp
            },
            log_append_time,
        },
        count: summary.count,
        last_offset_delta,
    })
}

/// Collects messages as records of format 2, which never take more room.
struct Converter {
    builder: BatchBuilder,
    first: i64,
    last: i64,
}

impl Converter {
    fn new(size: usize) -> Self {
        Self {
            builder: BatchBuilder::new(Vec::with_capacity(size)),
            first: 0,
            last: 0,
        }
    }

    /// The offset delta of the last message, or -1 if format 2 cannot hold it.
    fn delta(&self) -> i32 {
        i32::try_from(self.last.saturating_sub(self.first)).unwrap_or(-1)
    }

    fn push(&mut self, message: &Message<'_>) {
        if self.builder.is_empty() {
            self.first = message.offset;
        }
        self.last = message.offset;
        self.builder.push_at(
            self.delta(),
            message.timestamp,
            message.key,
            message.value,
            iter::empty(),
        );
    }
}

impl<'a> Message<'a> {
    /// Bytes after the value are ignored, as Kafka ignores them.
    fn parse(entry: &'a RawBatch) -> Option<Self> {
        let mut rest = entry.bytes().get(TIMESTAMP_AT..)?;
        Some(Self {
            offset: entry.base_offset(),
            timestamp: if entry.magic() == 0 {
                NO_TIMESTAMP
            } else {
                rest.try_get_i64().ok()?
            },
            key: get_bytes(&mut rest)?,
            value: get_bytes(&mut rest)?,
        })
    }

    fn put(&self, magic: i8, codec: Codec, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let contents = [self.key, self.value];
        let overhead = if magic == 0 { MIN_SIZE_0 } else { MIN_SIZE_1 } - PREFIX_LEN;
        let len = overhead
            + contents
                .iter()
                .flatten()
                .map(|bytes| bytes.len())
                .sum::<usize>();
        let max = i32::MAX as usize;

        let start = out.len();
        out.put_i64(self.offset);
        out.put_i32(i32::try_from(len).map_err(|_| EncodeError::TooLong { len, max })?);
        out.put_u32(0);
        out.put_i8(magic);
        out.put_u8(codec as u8);
        if magic == 1 {
            out.put_i64(self.timestamp);
        }
        for bytes in contents {
            out.put_i32(bytes.map_or(-1, |bytes| bytes.len() as i32));
            out.put_slice(bytes.unwrap_or_default());
        }
        let (before, covered) = out.split_at_mut(start + at::MAGIC);
        if let Some(crc) = before.last_chunk_mut() {
            *crc = crc32fast::hash(covered).to_be_bytes();
        }
        Ok(())
    }
}

/// The outer `None` means malformed, and the inner one null, which any negative length means.
pub(super) fn get_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match input.try_get_i32().ok()? {
        ..0 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}
