//! The three record formats, and the framing of each codec.
//!
//! An input's first byte chooses a check, and its second a format and a codec.

use bytes::Bytes;
use steady_kafka_protocol::compression::{Codec, Compressor, Decompressor};
use steady_kafka_protocol::record::{
    BatchBuilder, BatchError, BatchHeader, RawBatch, Records, leading_keys, legacy,
};

use crate::{joined, pieces};

const LIMIT: usize = 1 << 16;

const LOG: u8 = 0;
const WRAPPED: u8 = 1;
const INFLATE: u8 = 2;
const BUILD: u8 = 3;

/// Inflation keeps to its limit, a batch that opens can be read and split in full, and what is
/// written is read back.
pub fn check(data: &[u8]) {
    let &[kind, flavour, ref data @ ..] = data else {
        return;
    };
    let (magic, codec) = format(flavour);
    let decompressor = &mut Decompressor::default();
    match kind % 4 {
        LOG => {
            read(data.to_vec().into(), decompressor);
            read(repaired(data).into(), decompressor);
        }
        WRAPPED => read(
            wrapper(magic % 2, codec, &repaired(data)).into(),
            decompressor,
        ),
        INFLATE => inflate(codec, data, decompressor),
        _ => round_trip(magic, codec, data, decompressor),
    }
}

/// The input for a partition's log.
pub fn log(batches: &[u8]) -> Vec<u8> {
    [&[LOG, 0], batches].concat()
}

/// Each check, with every format and codec.
pub fn seeds() -> Vec<Vec<u8>> {
    let fields = joined(
        &[],
        &[b"key", b"value", b"name", b"", &b"value".repeat(20), b""],
    );
    let of_flavour = |flavour| {
        let (magic, codec) = format(flavour);
        [
            log(&build(magic, codec, &fields)),
            [
                &[WRAPPED, flavour],
                &build(magic % 2, Codec::None, &fields)[..],
            ]
            .concat(),
            [&[INFLATE, flavour], &compressed(codec, &fields)[..]].concat(),
            [&[BUILD, flavour], &fields[..]].concat(),
        ]
    };
    (0..15).flat_map(of_flavour).collect()
}

fn format(flavour: u8) -> (i8, Codec) {
    match Codec::ALL[usize::from(flavour % 5)] {
        Codec::Zstd => (2, Codec::Zstd),
        codec => ((flavour % 3) as i8, codec),
    }
}

fn compressed(codec: Codec, plain: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Compressor::default()
        .compress(codec, plain, &mut out)
        .unwrap();
    out
}

/// The limit is exact, and a decompressor keeps nothing of one input that could change the next.
fn inflate(codec: Codec, data: &[u8], decompressor: &mut Decompressor) {
    let first = decompressor.decompress(codec, data, LIMIT);
    if let Ok(plain) = &first {
        assert!(plain.len() <= LIMIT);
        assert_eq!(decompressor.decompress(codec, data, plain.len()), first);
        if let Some(limit) = plain.len().checked_sub(1) {
            let refusal = decompressor.decompress(codec, data, limit);
            assert_eq!(refusal, Err(BatchError::TooLarge { limit }));
        }
    }
    let again = decompressor.decompress(codec, &compressed(codec, data), data.len());
    assert_eq!(again.unwrap(), data);
}

/// A key, a value and the name of a header. What is empty counts as null.
type Fields<'a> = [Option<&'a [u8]>; 3];

fn fields(magic: i8, data: &[u8]) -> Vec<Fields<'_>> {
    let pieces: Vec<_> = pieces(data)
        .map(|it| (!it.is_empty()).then_some(it))
        .collect();
    let kept = |&[key, value, name]: &[_; 3]| [key, value, if magic == 2 { name } else { None }];
    pieces.as_chunks().0.iter().map(kept).collect()
}

fn build(magic: i8, codec: Codec, data: &[u8]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Vec::new());
    for (time, [key, value, name]) in (0..).zip(fields(magic, data)) {
        builder.push(time, key, value, name.map(|name| (name, key)).into_iter());
    }
    let (plain, summary) = builder.finish();
    if magic < 2 {
        let records = Records::from_body(plain.into(), summary).unwrap();
        let compressor = &mut Compressor::default();
        return legacy::encode(records.iter(records.all()), magic, codec, compressor).unwrap();
    }
    let body = compressed(codec, &plain);
    [&BatchHeader::new(summary, codec).encode(&body)[..], &body].concat()
}

fn round_trip(magic: i8, codec: Codec, data: &[u8], decompressor: &mut Decompressor) {
    let mut expected = fields(magic, data).into_iter();
    if expected.len() == 0 {
        return;
    }
    let mut log = Bytes::from(build(magic, codec, data));
    while let Some(batch) = RawBatch::split(&mut log).unwrap() {
        let records = batch.open(decompressor, usize::MAX).unwrap();
        for record in records.iter(records.all()) {
            let name = record.headers().next().map(|(name, _)| name);
            assert_eq!(expected.next(), Some([record.key(), record.value(), name]));
        }
    }
    assert!(log.is_empty() && expected.len() == 0);
}

/// An old message that holds `inner`, which chance would seldom compress correctly.
fn wrapper(magic: i8, codec: Codec, inner: &[u8]) -> Vec<u8> {
    let value = compressed(codec, inner);
    let mut entry = 1000_i64.to_be_bytes().to_vec();
    entry.extend([0xff; 8]);
    entry.extend([magic as u8, codec as u8]);
    entry.extend([0; 8].repeat(magic as usize));
    entry.extend((-1_i32).to_be_bytes());
    entry.extend((value.len() as u32).to_be_bytes());
    repaired(&[entry, value].concat())
}

/// Mends every CRC, and a length that passes the end, to get at what lies behind them.
fn repaired(log: &[u8]) -> Vec<u8> {
    let mut log = log.to_vec();
    let mut rest = &mut log[..];
    while rest.len() > 16 {
        let stated = u32::from_be_bytes(rest[8..12].try_into().unwrap());
        let len = (stated as usize).clamp(5, rest.len() - 12);
        let entry = rest.split_off_mut(..12 + len).unwrap();
        let (at, crc) = match &entry[16..] {
            [2, _, _, _, _, covered @ ..] => (17, crc32c::crc32c(covered)),
            covered => (12, crc32fast::hash(covered)),
        };
        entry[8..12].copy_from_slice(&(len as u32).to_be_bytes());
        entry[at..at + 4].copy_from_slice(&crc.to_be_bytes());
    }
    log
}

fn read(mut log: Bytes, decompressor: &mut Decompressor) {
    assert!(leading_keys(&log, decompressor, 100).len() <= 100);
    while let Ok(Some(batch)) = RawBatch::split(&mut log) {
        let _ = (
            batch.last_offset(),
            batch.max_timestamp(),
            batch.control_kind(decompressor),
        );
        let next_offset = batch.base_offset().saturating_add(1);
        if let Ok(moved) = batch.clone().following(next_offset) {
            assert_eq!(moved.verify(), batch.verify());
        }
        let Ok(records) = batch.open(decompressor, LIMIT) else {
            continue;
        };
        // An irregular batch is written again, with deltas that may be longer.
        assert!(!batch.is_compressed() || records.buffer().len() <= 3 * LIMIT);

        let mut span = records.all();
        let mut offsets = Vec::new();
        for record in records.iter(span) {
            assert_eq!(record.headers().count(), record.headers().len());
            let first;
            (first, span) = records.split_first(span).unwrap();
            let again = records.iter(first).next().unwrap();
            assert_eq!(
                (again.offset(), again.key(), again.value()),
                (record.offset(), record.key(), record.value())
            );
            offsets.push(record.offset());
        }
        assert!(span.is_empty() && offsets.is_sorted_by(|a, b| a < b));
        assert_eq!(records.last_offset(records.all()), offsets.last().copied());

        let half = offsets.len() / 2;
        if half > 0 {
            assert_eq!(
                records.split_at(records.all(), half),
                records.split_before(records.all(), offsets[half])
            );
        }
    }
}
