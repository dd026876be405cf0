use bytes::Bytes;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::{codecs, open, raw, records_at, seal, seeded};
use crate::EncodeError;
use crate::compression::{Codec, Compressor, Decompressor};
use crate::record::*;

type Nullable = Option<Vec<u8>>;
/// A timestamp, a key, a value and headers.
type Plain = (i64, Nullable, Nullable, Vec<(Vec<u8>, Nullable)>);

fn plain() -> impl Strategy<Value = Plain> {
    let bytes = || {
        prop_oneof![
            vec(any::<u8>(), 0..3),
            (0..20_000usize).prop_map(|len| vec![7; len])
        ]
    };
    let timestamp = prop_oneof![-1..200i64, any::<i64>()];
    (
        timestamp,
        option::of(bytes()),
        option::of(bytes()),
        vec((bytes(), option::of(bytes())), 0..3),
    )
}

fn copy(record: RecordRef<'_>) -> Plain {
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let headers = record
        .headers()
        .map(|(name, value)| (name.to_vec(), own(value)));
    (
        record.timestamp().unwrap_or(-1),
        own(record.key()),
        own(record.value()),
        headers.collect(),
    )
}

fn offsets(records: &Records, span: Span) -> Vec<i64> {
    let offsets: Vec<_> = records.iter(span).map(|record| record.offset()).collect();
    assert_eq!(span.len(), offsets.len());
    assert_eq!(records.first_offset(span), offsets.first().copied());
    assert_eq!(records.last_offset(span), offsets.last().copied());
    offsets
}

fn compacted(deltas: impl IntoIterator<Item = i32>) -> Records {
    let edit =
        |header: &mut BatchHeader| (header.base_offset, header.last_offset_delta) = (100, 50);
    open(seal(records_at(deltas), Codec::None, edit)).unwrap()
}

fn message_set(records: &Records, magic: i8, codec: Codec) -> Result<Vec<u8>, EncodeError> {
    legacy::encode(
        records.iter(records.all()),
        magic,
        codec,
        &mut Compressor::default(),
    )
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn records_come_back_as_they_were_pushed(written in vec(plain(), 0..6)) {
        let mut builder = BatchBuilder::new(b"stale".to_vec());
        for (timestamp, key, value, headers) in &written {
            let headers = headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
            let (key, value) = (key.as_deref(), value.as_deref());
            let most = builder.len() + BatchBuilder::max_record_size(key, value, headers.clone());
            builder.push(*timestamp, key, value, headers);
            prop_assert!(builder.len() <= most);
        }
        let records = open(seal(builder, Codec::None, |_| ())).unwrap();
        prop_assert!(records.iter(records.all()).map(copy).eq(written.iter().cloned()));

        let mut span = records.all();
        let taken = std::iter::from_fn(|| {
            let first;
            (first, span) = records.split_first(span)?;
            records.iter(first).next()
        });
        prop_assert!(taken.map(copy).eq(written));
        prop_assert!(span.is_empty());
    }

    #[test]
    fn spans_split_as_a_list_of_offsets_does(
        deltas in prop::collection::btree_set(0..=50, 0..12),
        n in 0..14usize,
        offset in 95..155i64,
    ) {
        let records = compacted(deltas.iter().copied());
        let all: Vec<_> = deltas.iter().map(|&delta| 100 + i64::from(delta)).collect();
        let (front, back) = records.split_at(records.all(), n);
        let first = Some(records.split_at(back, 1)).filter(|_| !back.is_empty());
        let listed = |(first, rest)| (records.last_offset(first), offsets(&records, rest));
        prop_assert_eq!(records.split_first(back).map(listed), first.map(listed));
        if let Some((first, _)) = records.split_first(back) {
            let slot = first.slot();
            prop_assert_eq!(records.span_at(slot), first);
            prop_assert_eq!(records.offset_at(slot), all[n]);
            prop_assert_eq!(records.record_at(slot).map(|it| it.offset()), Some(all[n]));
        }
        let expected = all.split_at(n.min(all.len()));
        for (span, expected) in [(front, expected.0), (back, expected.1)] {
            prop_assert_eq!(offsets(&records, span), expected);
            let (below, rest) = records.split_before(span, offset);
            let expected = expected.iter().partition::<Vec<i64>, _>(|&&at| at < offset);
            prop_assert_eq!((offsets(&records, below), offsets(&records, rest)), expected);
        }
    }

    #[test]
    fn a_damaged_body_under_a_good_crc_is_refused_or_read_in_full(at: usize, byte: u8) {
        let (mut body, summary) = records_at(0..3).finish();
        let at = at % body.len();
        body[at] = byte;
        if let Ok(records) = Records::from_body(body.into(), summary) {
            let offsets = offsets(&records, records.all());
            prop_assert!(offsets.len() == 3 && offsets.is_sorted_by(|a, b| a < b));
        }
    }
}

#[test]
fn an_uncompressed_batch_is_not_copied() {
    let bytes = seal(records_at(0..3), Codec::None, |_| ());
    assert_eq!(
        open(bytes.clone()).unwrap().buffer().as_ptr(),
        bytes[61..].as_ptr()
    );
}

#[test]
fn any_flipped_bit_behind_the_crc_is_caught_in_every_format() {
    let old = |magic| message_set(&compacted([0]), magic, Codec::None).unwrap();
    for (bytes, from) in [
        (old(0), 17),
        (old(1), 17),
        (seal(records_at(0..2), Codec::None, |_| ()).to_vec(), 17),
    ] {
        for at in from..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            assert_eq!(
                open(damaged).err(),
                Some(BatchError::Corrupt("its CRC does not match"))
            );
        }
    }
}

#[test]
fn the_front_of_a_batch_gives_its_first_keys_in_every_format_and_codec() {
    let keys: Vec<_> = (0..20_000)
        .map(|n| Some(format!("key {n}").into_bytes()))
        .collect();
    let filled = || {
        let mut builder = BatchBuilder::new(Vec::new());
        for key in &keys {
            builder.push(
                0,
                key.as_deref(),
                Some(b"a short value"),
                std::iter::empty(),
            );
        }
        builder
    };
    let records = open(seal(filled(), Codec::None, |_| ())).unwrap();
    let compressed = || codecs().filter(|&codec| codec != Codec::None);
    let old =
        compressed().flat_map(|codec| [0, 1].map(|magic| message_set(&records, magic, codec)));
    let new = codecs().map(|codec| seal(filled(), codec, |_| ()));
    for entry in new.chain(old.flatten().map(Bytes::from)) {
        let front = |len| leading_keys(&entry.slice(..len), &mut Decompressor::default(), 50);
        assert_eq!(
            front(entry.len() * 3 / 4),
            keys[..50],
            "{:?}",
            raw(entry.clone()).codec()
        );
        assert!((0..200).all(|len| keys.starts_with(&front(len))));
    }
}

#[test]
fn part_of_a_batch_is_left_where_it_is() {
    let whole = seal(records_at(0..2), Codec::None, |_| ());
    for len in 0..whole.len() {
        let mut part = whole.slice(..len);
        assert_eq!(RawBatch::split(&mut part), Ok(None));
        assert_eq!(part.len(), len);
    }
}

#[test]
fn a_batch_emptied_by_compaction_still_covers_its_offsets() {
    let batch = raw(seal(records_at([]), Codec::None, |header| {
        (header.base_offset, header.last_offset_delta, header.control) = (10, 4, true);
        header.codec = Codec::Gzip;
    }));
    assert_eq!(batch.last_offset(), 14);
    assert!(
        batch
            .open(&mut Decompressor::default(), 0)
            .unwrap()
            .all()
            .is_empty()
    );
    assert_eq!(batch.control_kind(&mut Decompressor::default()), Ok(None));
}

#[test]
fn a_marker_of_a_new_kind_is_not_an_error() {
    let kind = |key: &[u8]| {
        let mut builder = BatchBuilder::new(Vec::new());
        builder.push(0, Some(key), None, std::iter::empty());
        raw(seal(builder, Codec::None, |header| header.control = true))
            .control_kind(&mut Decompressor::default())
    };
    assert_eq!(kind(&[0, 0, 1, 0]), Ok(Some(ControlKind::Other)));
    assert_eq!(kind(&[0, 7, 0, 1, 9]), Ok(Some(ControlKind::Commit)));
    assert!(kind(&[0, 0]).is_err());
}

#[test]
fn a_compacted_message_set_keeps_its_offsets() {
    for magic in [0, 1] {
        for codec in codecs().filter(|&codec| codec != Codec::Zstd) {
            let mut set = Bytes::from(message_set(&compacted([3, 4, 9]), magic, codec).unwrap());
            let mut found = Vec::new();
            while let Some(entry) = RawBatch::split(&mut set).unwrap() {
                let records = entry.open(&mut Decompressor::default(), 1000).unwrap();
                found.extend(offsets(&records, records.all()));
                assert_eq!(found.last(), Some(&entry.last_offset()));
            }
            assert_eq!(found, [103, 104, 109], "format {magic}, {codec}");
        }
    }
}

#[cfg(feature = "gzip")]
#[test]
fn a_wrapper_in_format_1_anchors_the_offsets_inside_it() {
    let anchored = |offset: i64| {
        let mut set = message_set(&compacted([3, 4, 9]), 1, Codec::Gzip).unwrap();
        set[..8].copy_from_slice(&offset.to_be_bytes());
        open(set).map(|records| offsets(&records, records.all()))
    };
    assert_eq!(anchored(5006), Ok(vec![5000, 5001, 5006]));
    assert_eq!(anchored(0), Ok(vec![0, 1, 6]));
    assert_eq!(anchored(5), Ok(vec![3, 4, 5]));
    assert!(anchored(1).is_err());
}

#[test]
fn an_old_format_refuses_what_it_would_lose() {
    let mut builder = BatchBuilder::new(Vec::new());
    builder.push(0, None, None, [(&b"name"[..], None)].into_iter());
    let records = open(seal(builder, Codec::None, |_| ())).unwrap();
    assert_eq!(
        message_set(&records, 1, Codec::None)
            .unwrap_err()
            .to_string(),
        "record format 1 cannot carry headers"
    );
    assert_eq!(
        message_set(&compacted([0]), 1, Codec::Zstd)
            .unwrap_err()
            .to_string(),
        "record format 1 cannot carry zstd"
    );
}
