//! Batches in every format and codec. Lengths and CRCs are repaired, to get at what lies behind.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use steady_kafka_protocol::compression::{Codec, Compressor, Decompressor};
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, RawBatch, Records, legacy};

const LIMIT: usize = 1 << 16;

fuzz_target!(|data: &[u8]| {
    let mut input = steady_kafka_fuzz::input(data, valid);
    let mut decompressor = Decompressor::default();
    read(input.clone().into(), &mut decompressor);
    repair(&mut input);
    read(input.into(), &mut decompressor);
});

fn valid(seed: u8) -> Vec<u8> {
    let (magic, codec) = ((seed % 3) as i8, Codec::ALL[usize::from(seed % 5)]);
    let mut builder = BatchBuilder::new(Vec::new());
    for at in 0..3 {
        let headers = [(&b"name"[..], None)].into_iter().take(at);
        builder.push(
            at as i64,
            Some(b"key"),
            Some(&b"value".repeat(at * 9)),
            headers,
        );
    }
    let (plain, summary) = builder.finish();
    let mut compressor = Compressor::default();
    if magic < 2 && codec != Codec::Zstd {
        let records = Records::from_body(plain.into(), summary).unwrap();
        let count = if codec == Codec::None { 1 } else { 3 };
        let records = records
            .iter(records.all())
            .take(count)
            .map(|record| record.without_headers());
        return legacy::encode(records, magic, codec, &mut compressor).unwrap();
    }
    let mut body = Vec::new();
    compressor.compress(codec, &plain, &mut body).unwrap();
    [&BatchHeader::new(summary, codec).encode(&body)[..], &body].concat()
}

fn repair(entry: &mut [u8]) {
    let (at, crc) = match entry.get(16..) {
        Some([2, _, _, _, _, covered @ ..]) => (17, crc32c::crc32c(covered)),
        Some(covered) => (12, crc32fast::hash(covered)),
        None => return,
    };
    let len = entry.len() as u32 - 12;
    entry[8..12].copy_from_slice(&len.to_be_bytes());
    entry[at..at + 4].copy_from_slice(&crc.to_be_bytes());
}

fn read(mut log: Bytes, decompressor: &mut Decompressor) {
    while let Ok(Some(batch)) = RawBatch::split(&mut log) {
        let _ = (
            batch.last_offset(),
            batch.max_timestamp(),
            batch.control_kind(decompressor),
        );
        let Ok(records) = batch.open(decompressor, LIMIT) else {
            continue;
        };
        assert!(!batch.is_compressed() || records.buffer().len() <= LIMIT);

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
