//! Batches that have a valid CRC and do not follow their format.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;

use super::{codecs, open, raw, records_at, seal, seeded};
use crate::compression::{Codec, Compressor};
use crate::record::*;

fn read(bytes: impl Into<Bytes>) -> Result<Vec<(i64, String)>, BatchError> {
    let records = open(bytes)?;
    let text = |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or(b"null")).into();
    let all = records.iter(records.all());
    Ok(all.map(|r| (r.offset(), text(r.value()))).collect())
}

fn numbered(first: i64, values: &[&str]) -> Result<Vec<(i64, String)>, BatchError> {
    Ok((first..)
        .zip(values.iter().map(|v| v.to_string()))
        .collect())
}

/// A batch at offset 100 around any bytes.
fn batch(count: i32, last_offset_delta: i32, codec: Codec, body: &[u8]) -> Vec<u8> {
    let summary = BatchSummary {
        count,
        base_timestamp: 0,
        max_timestamp: 0,
    };
    let mut header = BatchHeader::new(summary, codec);
    (header.base_offset, header.last_offset_delta) = (100, last_offset_delta);
    [&header.encode(body)[..], body].concat()
}

/// Records "a" and "b", with these bytes for the key and the headers, and a length that is off.
fn two_records(key: &[u8], headers: &[u8], length_error: i8) -> Vec<u8> {
    let record = |delta: u8, value: u8| {
        let fields = [&[0, 0, 2 * delta], key, &[2, value], headers].concat();
        [vec![2 * (fields.len() as i8 + length_error) as u8], fields].concat()
    };
    [record(0, b'a'), record(1, b'b')].concat()
}

fn compress(codec: Codec, plain: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Compressor::default()
        .compress(codec, plain, &mut out)
        .unwrap();
    out
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn each_record_gets_the_offset_that_the_broker_set_aside_whatever_the_deltas(
        deltas in vec(prop_oneof![4 => -2..8i32, 1 => any::<i32>()], 1..7),
        last_offset_delta in -2..8i32,
        codec in prop::sample::select(codecs().collect::<Vec<_>>()),
    ) {
        // The log ended at 100, and the broker has worked out the base offset from the last one.
        let count = deltas.len() as i64;
        let stored = seal(records_at(deltas.iter().copied()), codec, |header| {
            header.last_offset_delta = last_offset_delta;
            header.base_offset = 100 + count - 1 - i64::from(last_offset_delta);
        });
        let records = open(raw(stored).following(100).unwrap().bytes().clone()).unwrap();
        let found = records.iter(records.all()).map(|r| (r.offset(), r.timestamp(), r.value().unwrap()[0]));
        let expected = (100..).zip(deltas).map(|(at, delta)| (at, Some(1000 + i64::from(delta)), delta as u8));
        prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    }

    #[test]
    fn any_body_is_refused_or_read_with_increasing_offsets_that_end_within_the_batch(
        body in vec(prop_oneof![0..3u8, 0..20u8, any::<u8>()], 0..60),
        count in -1..5i32,
        last_offset_delta in -2..6i32,
    ) {
        if let Ok(records) = read(batch(count, last_offset_delta, Codec::None, &body)) {
            prop_assert!(records.is_sorted_by(|a, b| a.0 < b.0));
            prop_assert!(records.iter().all(|(at, _)| *at <= 100 + i64::from(last_offset_delta)));
        }
    }
}

#[test]
fn records_that_another_client_or_the_broker_can_read_are_read() {
    for (what, body) in [
        ("a key of length -2", two_records(&[3], &[0], 0)),
        (
            "a length with bits past the 32nd",
            two_records(&[0x80, 0x80, 0x80, 0x80, 0x10], &[0], 0),
        ),
        ("padding in a record", two_records(&[1], &[0, 0, 0], 0)),
        ("no count of headers", two_records(&[1], &[], 0)),
        ("a negative count of headers", two_records(&[1], &[1], 0)),
        ("a header without a name", two_records(&[1], &[2, 1, 1], 0)),
        ("lengths that are too short", two_records(&[1], &[0], -1)),
        ("lengths that are too long", two_records(&[1], &[0], 1)),
        (
            "a length that takes in the next record",
            two_records(&[1], &[0], 8),
        ),
        (
            "padding after the records",
            [two_records(&[1], &[0], 0), vec![0; 9]].concat(),
        ),
    ] {
        assert_eq!(
            read(batch(2, 1, Codec::None, &body)),
            numbered(100, &["a", "b"]),
            "{what}"
        );
    }
}

#[test]
fn a_wrong_count_hides_no_record() {
    for count in [-1, 0, 1, 3, i32::MAX] {
        let stored = batch(count, 1, Codec::None, &two_records(&[1], &[0], 0));
        assert_eq!(read(stored), numbered(100, &["a", "b"]), "{count}");
    }
}

#[test]
fn a_batch_is_corrupt_if_reading_it_would_lose_a_record() {
    let body = two_records(&[1], &[0], 0);
    let crowded = Some(BatchError::Corrupt("it has more records than offsets"));
    assert_eq!(read(batch(1, 0, Codec::None, &body)).err(), crowded);
    assert_eq!(
        raw(batch(2, 0, Codec::None, &body)).following(100).err(),
        crowded
    );
    assert_eq!(
        read(batch(2, 1, Codec::None, &body[..body.len() - 2])),
        Err(BatchError::Corrupt("a record is malformed or missing"))
    );
    let at_the_end = seal(records_at(0..2), Codec::None, |h| {
        h.base_offset = i64::MAX - 1
    });
    assert_eq!(
        read(at_the_end),
        Err(BatchError::Corrupt("its offsets overflow"))
    );
}

#[test]
fn a_compacted_batch_keeps_its_offsets_when_it_is_written_again() {
    let (mut body, _) = records_at([2, 7]).finish();
    body.push(0);
    let stored = raw(batch(2, 9, Codec::None, &body)).following(100).unwrap();
    let offsets = read(stored.bytes().clone())
        .unwrap()
        .into_iter()
        .map(|(at, _)| at);
    assert_eq!(Vec::from_iter(offsets), [102, 107]);
}

#[test]
fn bytes_after_the_compressed_stream_are_ignored_where_java_ignores_them() {
    for codec in codecs().filter(|&codec| codec != Codec::Zstd) {
        let body = [&compress(codec, &two_records(&[1], &[0], 0)), &b"end"[..]].concat();
        assert_eq!(
            read(batch(2, 1, codec, &body)),
            numbered(100, &["a", "b"]),
            "{codec}"
        );
    }
}

/// A message of format 0 or 1 with a key of length -2, and a spare byte after its value.
fn message(magic: u8, codec: Codec, offset: i64, value: &[u8]) -> Vec<u8> {
    let (timestamp, len) = (vec![0; 8 * usize::from(magic)], value.len() as i32);
    let lengths = [(-2_i32).to_be_bytes(), len.to_be_bytes()].concat();
    let covered = [&[magic, codec as u8], &timestamp[..], &lengths, value, &[0]].concat();
    let (size, crc) = (covered.len() as u32 + 4, crc32fast::hash(&covered));
    [
        &offset.to_be_bytes()[..],
        &size.to_be_bytes(),
        &crc.to_be_bytes(),
        &covered,
    ]
    .concat()
}

#[test]
fn an_irregular_message_set_is_read() {
    assert_eq!(read(message(0, Codec::None, 7, b"a")), numbered(7, &["a"]));
    for codec in codecs().filter(|codec| ![Codec::None, Codec::Zstd].contains(codec)) {
        for (magic, offsets) in [
            (0, [0, 1]),
            (1, [0, 0]),
            (1, [1, 0]),
            (1, [500, 501]),
            (0, [0, i64::MAX]),
        ] {
            let mut with_a_wrong_crc = message(1, Codec::None, offsets[1], b"b");
            with_a_wrong_crc[12] ^= 1;
            let cut = &message(1, Codec::None, 9, b"cut")[..20];
            let set = [
                &message(0, Codec::None, offsets[0], b"a"),
                &with_a_wrong_crc,
                cut,
            ]
            .concat();
            let wrapper = message(magic, codec, 101, &compress(codec, &set));
            assert_eq!(
                read(wrapper),
                numbered(100, &["a", "b"]),
                "{codec} {offsets:?}"
            );
        }
    }
}
