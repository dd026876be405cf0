//! One entry of a log, and its conversions between record formats.
//!
//! A batch that arrives in the log's own format 2 is stored byte for byte, apart from the offset
//! and the epoch. Any other is written anew.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use steady_kafka_protocol::compression::{Codec, Compressor, Decompressor};
use steady_kafka_protocol::record::{
    BatchBuilder, BatchHeader, RawBatch, RecordRef, Records, legacy,
};
use steady_kafka_protocol::{ErrorCode, LeaderEpoch, ProducerId};

use super::invalid;
use super::producers::Stamp;
use super::transactions::Holder;
use crate::{Release, TestRecord};

const MAX_INFLATED: usize = 1 << 30;
const EPOCH_FIELD: std::ops::Range<usize> = 12..16;
const LAST_OFFSET_DELTA_AT: usize = 23;

/// A batch's part in a transaction.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Plain,
    Transactional,
    Marker { commit: bool },
}

pub(crate) struct Batch {
    pub(crate) bytes: Bytes,
    pub(crate) format: i8,
    pub(crate) base_offset: i64,
    pub(crate) last_offset: i64,
    pub(crate) max_timestamp: i64,
    pub(crate) stamp: Option<Stamp>,
    pub(crate) role: Role,
    codec: Codec,
}

impl Batch {
    /// Checks what a producer sent for one partition, down to each record.
    pub(crate) fn split(mut bytes: Bytes, release: Release) -> Result<Vec<Self>, ErrorCode> {
        let mut batches = Vec::new();
        while !bytes.is_empty() {
            let raw = RawBatch::split(&mut bytes)
                .ok()
                .flatten()
                .ok_or(ErrorCode::CORRUPT_MESSAGE)?;
            let count = count_records(&raw).ok_or(ErrorCode::CORRUPT_MESSAGE)?;
            let covered = raw
                .last_offset()
                .wrapping_sub(raw.base_offset())
                .wrapping_add(1);
            // No release looks at the records' offset deltas, and 0.11 not even at the last one.
            let is_miscounted = i64::from(raw.record_count()) != count
                || (covered != count && release > Release::V0_11);
            if count == 0 || raw.is_control() || (raw.magic() == 2 && is_miscounted) {
                return Err(ErrorCode::INVALID_RECORD);
            }
            batches.push(Self::of(&raw, count));
        }
        Ok(batches)
    }

    /// A producer's batches as a log of `format` stores them from the offset `first`.
    pub(crate) fn for_log(
        batches: Vec<Self>,
        format: i8,
        first: i64,
    ) -> Result<Vec<Self>, ErrorCode> {
        if batches.iter().all(|batch| batch.format == 2) {
            return Ok(batches);
        }
        let codec = batches.first().map_or(Codec::None, |batch| batch.codec);
        let records: Vec<_> = batches.iter().flat_map(Self::records).collect();
        Self::write(&records, format, codec, first).ok_or(ErrorCode::CORRUPT_MESSAGE)
    }

    /// One uncompressed batch, or in the older formats a message for each record.
    pub(crate) fn of_records(records: &[TestRecord], format: i8) -> io::Result<Vec<Self>> {
        let refusal = || invalid("brokers before 0.11 cannot store headers".to_owned());
        Self::write(records, format, Codec::None, 0).ok_or_else(refusal)
    }

    /// A record as a reader would find it at its own offset.
    pub(crate) fn opened(record: &TestRecord) -> Option<Records> {
        let batches = Self::write(std::slice::from_ref(record), 2, Codec::None, record.offset);
        batches?.first()?.open()
    }

    /// The control batch that ends a transaction.
    pub(super) fn marker(holder: Holder, commit: bool) -> Option<Self> {
        let mut builder = BatchBuilder::new(Vec::new());
        // The key is a version and a type. The value is a version and the coordinator's epoch.
        let (key, value) = ([0, 0, 0, commit.into()], [0; 6]);
        builder.push(
            -1,
            Some(&key[..]),
            Some(&value[..]),
            std::iter::empty::<(&[u8], Option<&[u8]>)>(),
        );
        let (body, summary) = builder.finish();
        let mut header = BatchHeader::new(summary, Codec::None);
        (header.producer_id, header.producer_epoch) = holder;
        (header.transactional, header.control, header.base_sequence) = (true, true, -1);
        let raw =
            RawBatch::split(&mut [&header.encode(&body)[..], &body].concat().into()).ok()??;
        Some(Self {
            role: Role::Marker { commit },
            ..Self::of(&raw, 1)
        })
    }

    pub(super) fn is_marker(&self) -> bool {
        matches!(self.role, Role::Marker { .. })
    }

    fn write(records: &[TestRecord], format: i8, codec: Codec, first: i64) -> Option<Vec<Self>> {
        let mut builder = BatchBuilder::new(Vec::new());
        for record in records {
            let headers = record
                .headers
                .iter()
                .map(|(name, value)| (name.as_bytes(), value.as_deref()));
            builder.push(
                record.timestamp.unwrap_or(-1),
                record.key.as_deref(),
                record.value.as_deref(),
                headers,
            );
        }
        let (mut body, summary) = builder.finish();
        let mut header = BatchHeader::new(summary, Codec::None);
        header.base_offset = first;
        if format == 2 && codec != Codec::None {
            header.codec = codec;
            Compressor::default()
                .compress(codec, &std::mem::take(&mut body), &mut body)
                .ok()?;
        }
        let raw =
            RawBatch::split(&mut [&header.encode(&body)[..], &body].concat().into()).ok()??;
        if format == 2 {
            return Some(vec![Self::of(&raw, summary.count.into())]);
        }
        let opened = open(&raw)?;
        let mut set = legacy::encode(
            opened.iter(opened.all()),
            format,
            codec,
            &mut Compressor::default(),
        )
        .ok()?
        .into();
        let count = if codec == Codec::None {
            1
        } else {
            summary.count.into()
        };
        let entries = std::iter::from_fn(|| RawBatch::split(&mut set).ok()?);
        Some(entries.map(|raw| Self::of(&raw, count)).collect())
    }

    fn of(raw: &RawBatch, count: i64) -> Self {
        let stamp = (raw.producer_id() != ProducerId::NONE).then(|| Stamp {
            producer: raw.producer_id(),
            epoch: raw.producer_epoch(),
            first_sequence: raw.base_sequence(),
            // Sequences wrap from `i32::MAX` to 0.
            last_sequence: raw.base_sequence().wrapping_add(count as i32 - 1) & i32::MAX,
        });
        Self {
            bytes: raw.bytes().clone(),
            format: raw.magic(),
            base_offset: 0,
            last_offset: count - 1,
            max_timestamp: raw.max_timestamp().unwrap_or(-1),
            stamp,
            role: if raw.is_transactional() {
                Role::Transactional
            } else {
                Role::Plain
            },
            codec: raw.codec().unwrap_or_default(),
        }
    }

    /// Gives it its offsets and epoch, which no checksum covers.
    pub(super) fn place(&mut self, base_offset: i64, epoch: LeaderEpoch) {
        self.last_offset += base_offset - self.base_offset;
        self.base_offset = base_offset;
        let mut bytes = BytesMut::from(&self.bytes[..]);
        let stated = if self.format == 2 {
            self.last_offset - i64::from((&bytes[LAST_OFFSET_DELTA_AT..]).get_i32())
        } else {
            self.last_offset
        };
        bytes[..8].copy_from_slice(&stated.to_be_bytes());
        if self.format == 2 {
            bytes[EPOCH_FIELD].copy_from_slice(&epoch.0.to_be_bytes());
        }
        self.bytes = bytes.freeze();
    }

    pub(crate) fn is_zstd(&self) -> bool {
        self.codec == Codec::Zstd
    }

    /// Its bytes for a reader that knows no format above `newest`.
    pub(crate) fn in_format_up_to(&self, newest: i8) -> Result<Bytes, ErrorCode> {
        if self.format <= newest {
            return Ok(self.bytes.clone());
        }
        if self.is_marker() {
            return Ok(Bytes::new());
        }
        let opened = self.open().ok_or(ErrorCode::CORRUPT_MESSAGE)?;
        let records = opened.iter(opened.all()).map(RecordRef::without_headers);
        let set = legacy::encode(records, newest, self.codec, &mut Compressor::default());
        set.map(Bytes::from)
            .map_err(|_| ErrorCode::UNSUPPORTED_COMPRESSION_TYPE)
    }

    /// Empty for a marker, and once it is corrupt.
    pub(super) fn records(&self) -> Vec<TestRecord> {
        let Some(opened) = self.open().filter(|_| !self.is_marker()) else {
            return Vec::new();
        };
        let share = |part| opened.buffer().slice_ref(part);
        let records = opened.iter(opened.all()).map(|record| TestRecord {
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: record.key().map(share),
            value: record.value().map(share),
            headers: (record.headers())
                .map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), value.map(share)))
                .collect(),
        });
        records.collect()
    }

    pub(crate) fn corrupt(&mut self) {
        let mut bytes = self.bytes.to_vec();
        if let Some(last) = bytes.last_mut() {
            *last ^= 1;
        }
        self.bytes = bytes.into();
    }

    fn open(&self) -> Option<Records> {
        open(&RawBatch::split(&mut self.bytes.clone()).ok()??)
    }
}

/// The batch is opened far into a log, where there are offsets for its records whatever it claims.
fn count_records(raw: &RawBatch) -> Option<i64> {
    let mut bytes = BytesMut::from(&raw.bytes()[..]);
    bytes[..8].copy_from_slice(&(1_i64 << 40).to_be_bytes());
    Some(
        open(&RawBatch::split(&mut bytes.freeze()).ok()??)?
            .all()
            .len() as i64,
    )
}

fn open(raw: &RawBatch) -> Option<Records> {
    raw.open(&mut Decompressor::default(), MAX_INFLATED).ok()
}
