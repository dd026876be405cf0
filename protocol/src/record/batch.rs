//! One entry of a log, as it came off the wire.
//!
//! A `RawBatch` is always whole and at least as long as the header of its format. Nothing more
//! is known of it until its CRC has been checked.

use std::fmt;

use bytes::Bytes;

use super::header::{CONTROL, LOG_APPEND_TIME, TRANSACTIONAL, at, set_crc};
use super::records::Body;
use super::view::Base;
use super::{BatchError, BatchHeader, NO_TIMESTAMP, Records, legacy};
use crate::compression::{Codec, Decompressor};
use crate::{LeaderEpoch, ProducerEpoch, ProducerId};

/// The offset and the length that open an entry in every format.
pub(crate) const PREFIX_LEN: usize = 12;

/// Markers take a few bytes. This leaves room for kinds that are yet to come.
const MAX_CONTROL_SIZE: usize = 1 << 20;

const IMPOSSIBLE_LENGTH: BatchError = BatchError::Corrupt("its length is impossible");

/// The size of the entry that opens with `prefix`, the prefix included.
pub(crate) fn entry_size(prefix: &[u8; PREFIX_LEN]) -> Result<usize, BatchError> {
    let [.., a, b, c, d] = *prefix;
    usize::try_from(i32::from_be_bytes([a, b, c, d]))
        .map(|len| PREFIX_LEN + len)
        .ok()
        .filter(|&size| size >= legacy::MIN_SIZE_0)
        .ok_or(IMPOSSIBLE_LENGTH)
}

/// What a control batch marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlKind {
    /// The producer's transaction was committed.
    Commit,
    /// The producer's transaction was aborted.
    Abort,
    /// Something that concerns no client.
    Other,
}

/// A batch in format 2, or in formats 0 and 1 a message or a compressed set of them.
///
/// The accessors read the header and trust it. Call [`verify`](Self::verify) or
/// [`open`](Self::open) before acting on what they say.
#[derive(Clone, PartialEq, Eq)]
pub struct RawBatch(Bytes);

impl RawBatch {
    /// Takes the first entry from `log` without copying it. If there is only part of one, it
    /// returns `None` and takes nothing.
    ///
    /// # Errors
    /// If the entry's length or format is impossible. Nothing is taken then either.
    pub fn split(log: &mut Bytes) -> Result<Option<Self>, BatchError> {
        let size = log.first_chunk().map(entry_size).transpose()?;
        let Some(entry) = size.and_then(|size| log.get(..size)) else {
            return Ok(None);
        };
        check_format(entry)?;
        Ok(Some(Self(log.split_to(entry.len()))))
    }

    /// Takes bytes that [`entry_size`] has measured.
    pub(crate) fn new(entry: Bytes) -> Result<Self, BatchError> {
        check_format(&entry).map(|()| Self(entry))
    }

    /// The whole entry.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The size of the whole entry on the wire.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The record format: 0, 1 or 2.
    pub fn magic(&self) -> i8 {
        i8::from_be_bytes(self.field(at::MAGIC))
    }

    /// The first offset that the batch covers. Formats 0 and 1 state only the last, so it is that.
    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.field(0))
    }

    /// The last offset that the batch covers, even if compaction has removed that record.
    pub fn last_offset(&self) -> i64 {
        self.base_offset()
            .saturating_add(self.last_offset_delta().into())
    }

    /// The epoch of the leader that appended the batch. None before format 2.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(
            self.format_2(at::LEADER_EPOCH)
                .map_or(-1, i32::from_be_bytes),
        )
    }

    /// Who wrote the batch. None before format 2, or without idempotence.
    pub fn producer_id(&self) -> ProducerId {
        ProducerId(
            self.format_2(at::PRODUCER_ID)
                .map_or(-1, i64::from_be_bytes),
        )
    }

    /// The epoch that goes with the producer id.
    pub fn producer_epoch(&self) -> ProducerEpoch {
        ProducerEpoch(
            self.format_2(at::PRODUCER_EPOCH)
                .map_or(-1, i16::from_be_bytes),
        )
    }

    /// The first record's sequence number, or -1.
    pub fn base_sequence(&self) -> i32 {
        self.format_2(at::BASE_SEQUENCE)
            .map_or(-1, i32::from_be_bytes)
    }

    /// How many records the header announces. Formats 0 and 1 have no count, and give 1.
    pub fn record_count(&self) -> i32 {
        self.format_2(at::COUNT).map_or(1, i32::from_be_bytes)
    }

    /// The latest timestamp in the batch, if it has any.
    pub fn max_timestamp(&self) -> Option<i64> {
        let at = match self.magic() {
            0 => return None,
            1 => legacy::TIMESTAMP_AT,
            _ => at::MAX_TIMESTAMP,
        };
        Some(i64::from_be_bytes(self.field(at))).filter(|&time| time != NO_TIMESTAMP)
    }

    /// Whether the batch is part of a transaction.
    pub fn is_transactional(&self) -> bool {
        self.magic() == 2 && self.attributes() & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a marker instead of data.
    pub fn is_control(&self) -> bool {
        self.magic() == 2 && self.attributes() & CONTROL != 0
    }

    /// Whether opening the batch means inflating it.
    pub fn is_compressed(&self) -> bool {
        self.codec() != Ok(Codec::None)
    }

    /// What the records are compressed with.
    ///
    /// # Errors
    /// If the header names no known codec.
    pub fn codec(&self) -> Result<Codec, BatchError> {
        Codec::from_attributes(self.attributes())
    }

    /// Checks the CRC. It covers neither the base offset nor the leader epoch.
    ///
    /// # Errors
    /// If it does not match.
    pub fn verify(&self) -> Result<(), BatchError> {
        let from = |at: usize| self.0.get(at..).unwrap_or_default();
        let (stated, actual) = match self.magic() {
            2 => (self.field(at::CRC), crc32c::crc32c(from(at::ATTRIBUTES))),
            _ => (self.field(PREFIX_LEN), crc32fast::hash(from(at::MAGIC))),
        };
        if u32::from_be_bytes(stated) != actual {
            return Err(BatchError::Corrupt("its CRC does not match"));
        }
        Ok(())
    }

    /// The marker in a control batch. `None` if compaction has removed it, or the batch holds data.
    ///
    /// # Errors
    /// As [`open`](Self::open), or if the marker is malformed.
    pub fn control_kind(
        &self,
        decompressor: &mut Decompressor,
    ) -> Result<Option<ControlKind>, BatchError> {
        if !self.is_control() {
            return Ok(None);
        }
        let records = self.open(decompressor, MAX_CONTROL_SIZE)?;
        let marker = records.iter(records.all()).next();
        // The key is a version and a type, of 16 bits each.
        marker
            .map(|marker| match marker.key() {
                Some([_, _, 0, 0, ..]) => Ok(ControlKind::Abort),
                Some([_, _, 0, 1, ..]) => Ok(ControlKind::Commit),
                Some([_, _, _, _, ..]) => Ok(ControlKind::Other),
                _ => Err(BatchError::Corrupt("its control record has no type")),
            })
            .transpose()
    }

    /// Checks the CRC, inflates the records to at most `max_inflated` bytes and checks each one.
    /// An uncompressed batch in format 2 is not held to that limit, and is copied only if it
    /// departs from the format.
    ///
    /// # Errors
    /// If the batch is corrupt or inflates past the limit, or its codec is not compiled in.
    pub fn open(
        &self,
        decompressor: &mut Decompressor,
        max_inflated: usize,
    ) -> Result<Records, BatchError> {
        self.verify()?;
        if self.magic() < 2 {
            return legacy::open(self, decompressor, max_inflated);
        }
        let stored = self.0.slice(BatchHeader::LEN..);
        let (bytes, pinned) = match self.codec()? {
            // Compaction can leave a header with nothing behind it.
            codec if codec == Codec::None || stored.is_empty() => (stored, self.size()),
            codec => decompressor.inflate(2, codec, &stored, max_inflated)?,
        };
        let log_append_time = self.is_log_append_time();
        let timestamp_at = if log_append_time {
            at::MAX_TIMESTAMP
        } else {
            at::BASE_TIMESTAMP
        };
        Records::from_log(&Body {
            bytes,
            pinned,
            base: Base {
                offset: self.base_offset(),
                timestamp: i64::from_be_bytes(self.field(timestamp_at)),
                log_append_time,
            },
            count: self.record_count(),
            last_offset_delta: self.last_offset_delta(),
        })
    }

    /// The batch as it must be read, given that the batch before it ends just before `next_offset`.
    ///
    /// Kafka 0.11 does not compare a batch's last offset delta with its count. It works out the base
    /// offset from that delta, so a delta that is too large makes the batch overlap the one before.
    /// A reader would skip its first records as already read.
    ///
    /// # Errors
    /// If the log has fewer offsets for the batch than the batch has records.
    pub fn following(self, next_offset: i64) -> Result<Self, BatchError> {
        if self.magic() < 2 {
            return Ok(self);
        }
        let count = i64::from(self.record_count());
        let room = self
            .last_offset()
            .saturating_sub(next_offset)
            .saturating_add(1);
        let covered = i64::from(self.last_offset_delta()) + 1;
        if count > room.max(covered) {
            return Err(BatchError::Corrupt("it has more records than offsets"));
        }
        if covered <= room || count > room {
            return Ok(self);
        }
        self.verify()?;
        let (mut header, body) = (
            self.field::<{ BatchHeader::LEN }>(0),
            self.0.slice(BatchHeader::LEN..),
        );
        header[..8].copy_from_slice(&next_offset.to_be_bytes());
        header[at::LAST_OFFSET_DELTA..at::BASE_TIMESTAMP]
            .copy_from_slice(&((room - 1) as i32).to_be_bytes());
        set_crc(&mut header, &body);
        Ok(Self([&header[..], &body].concat().into()))
    }

    pub(super) fn is_log_append_time(&self) -> bool {
        self.magic() > 0 && self.attributes() & LOG_APPEND_TIME != 0
    }

    fn last_offset_delta(&self) -> i32 {
        self.format_2(at::LAST_OFFSET_DELTA)
            .map_or(0, i32::from_be_bytes)
    }

    /// The low byte, which has every bit that a client needs.
    fn attributes(&self) -> u8 {
        let at = if self.magic() == 2 {
            at::ATTRIBUTES + 1
        } else {
            legacy::ATTRIBUTES_AT
        };
        u8::from_be_bytes(self.field(at))
    }

    fn format_2<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        (self.magic() == 2).then(|| self.field(at))
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        self.0
            .get(at..)
            .and_then(<[u8]>::first_chunk)
            .map_or([0; N], |bytes| *bytes)
    }
}

/// Leaves the records out: they may be private, and are certainly long.
impl fmt::Debug for RawBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawBatch")
            .field("magic", &self.magic())
            .field("offsets", &(self.base_offset()..=self.last_offset()))
            .field("size", &self.size())
            .finish()
    }
}

fn check_format(entry: &[u8]) -> Result<(), BatchError> {
    let least = match entry.get(at::MAGIC) {
        Some(0) => legacy::MIN_SIZE_0,
        Some(1) => legacy::MIN_SIZE_1,
        Some(2) => BatchHeader::LEN,
        _ => return Err(BatchError::Corrupt("its record format is unknown")),
    };
    if entry.len() < least {
        return Err(IMPOSSIBLE_LENGTH);
    }
    Ok(())
}
