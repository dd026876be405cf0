//! Every record format and codec against Java's `MemoryRecords`, both ways.

use bytes::Bytes;
use serde_json::{Value as Json, json};
use steady_kafka_integration_tests::V3_9;
use steady_kafka_protocol::compression::{Codec, Compressor, Decompressor};
use steady_kafka_protocol::record::{
    BatchBuilder, BatchHeader, ControlKind, RawBatch, RecordRef, legacy,
};
use steady_kafka_protocol::{LeaderEpoch, ProducerEpoch, ProducerId};

use super::{ask, from_base64, items, to_base64};

const PROGRAM: &str = include_str!("Batches.java");
const BASE_OFFSET: i64 = 5_000_000_000;
const NOW: i64 = 1_700_000_000_000;

/// Records with gaps in their offsets, times that jump far in both directions, nulls and empty
/// values, and values that span several blocks of any codec, compressible and not.
fn body(magic: i8) -> BatchBuilder {
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..70_000).map(|_| rng.u8(..)).collect();
    let words = b"a value that repeats ".repeat(7000);
    let headers: [(&[u8], Option<&[u8]>); 4] = [
        (b"a", Some(b"1")),
        (b"a", None),
        (b"", Some(b"")),
        ("é".as_bytes(), Some(&noise[..200])),
    ];
    let headers = if magic == 2 { &headers[..] } else { &[] };

    let mut builder = BatchBuilder::new(Vec::new());
    let mut push = |delta, time, key: Option<&[u8]>, value: Option<&[u8]>, count| {
        let timestamp = if magic == 0 { -1 } else { NOW + time };
        builder.push_at(
            delta,
            timestamp,
            key,
            value,
            headers.iter().copied().take(count),
        );
    };
    push(0, 0, Some(b"key"), Some(b"value"), 4);
    push(1, -NOW, None, Some(b""), 0);
    push(2, 100 * 86_400_000, Some(b""), None, 1);
    push(70, 1, Some(&noise[..64]), Some(&noise), 0);
    push(9000, 2, None, Some(&words), 0);
    builder
}

fn seal(builder: BatchBuilder, codec: Codec, edit: impl FnOnce(&mut BatchHeader)) -> Bytes {
    let (plain, summary) = builder.finish();
    let mut body = Vec::new();
    Compressor::default()
        .compress(codec, &plain, &mut body)
        .unwrap();
    let mut header = BatchHeader {
        base_offset: BASE_OFFSET,
        last_offset_delta: 9000,
        ..BatchHeader::new(summary, codec)
    };
    edit(&mut header);
    [&header.encode(&body)[..], &body].concat().into()
}

fn write(magic: i8, codec: Codec) -> Bytes {
    if magic == 2 {
        return seal(body(magic), codec, |_| ());
    }
    let records = first(seal(body(magic), Codec::None, |_| ()))
        .open(&mut Decompressor::default(), 0)
        .unwrap();
    legacy::encode(
        records.iter(records.all()),
        magic,
        codec,
        &mut Compressor::default(),
    )
    .unwrap()
    .into()
}

fn first(mut log: Bytes) -> RawBatch {
    RawBatch::split(&mut log).unwrap().unwrap()
}

fn show(record: RecordRef<'_>) -> Json {
    let headers = record
        .headers()
        .map(|(name, value)| json!([str::from_utf8(name).unwrap(), value.map(to_base64)]));
    json!({
        "offset": record.offset(),
        "timestamp": record.timestamp().unwrap_or(-1),
        "key": record.key().map(to_base64),
        "value": record.value().map(to_base64),
        "headers": headers.collect::<Json>(),
    })
}

fn read(mut log: Bytes) -> Json {
    let mut all = Vec::new();
    while !log.is_empty() {
        let batch = RawBatch::split(&mut log).unwrap().unwrap();
        let records = batch.open(&mut Decompressor::default(), 1 << 20).unwrap();
        assert_eq!(
            records.last_offset(records.all()),
            Some(batch.last_offset())
        );
        all.extend(records.iter(records.all()).map(show));
    }
    all.into()
}

/// What a log in format `magic` should hold. Java's reading of our bytes vouches for it.
fn expected(magic: i8) -> Json {
    read(seal(body(magic), Codec::None, |_| ()))
}

#[tokio::test]
async fn every_format_and_codec_agrees_with_apache_both_ways() {
    let cases = (0..=2).flat_map(|magic| Codec::ALL.map(|codec| (magic, codec)));
    let cases: Vec<_> = cases
        .filter(|&(magic, codec)| magic == 2 || codec != Codec::Zstd)
        .collect();
    let questions = cases.iter().map(|&(magic, codec)| {
        json!({ "magic": magic, "codec": codec.name(), "records": expected(magic), "bytes": to_base64(&write(magic, codec)) })
    });
    let questions: Vec<_> = questions.collect();
    let answers = ask(V3_9, PROGRAM, &[], &questions).await;

    for (at, (magic, codec)) in cases.into_iter().enumerate() {
        let case = format!("format {magic}, {codec}");
        let (question, answer) = (&questions[at], &answers[at]);
        let (ours, theirs) = (
            from_base64(&question["bytes"]),
            from_base64(&answer["bytes"]),
        );
        assert_eq!(items(&answer["records"]).len(), 5, "{case}");
        assert!(
            answer["records"] == question["records"],
            "Java misread our {case}"
        );
        assert!(
            read(theirs.clone()) == question["records"],
            "we misread Java's {case}"
        );
        assert!(
            codec != Codec::None || ours == theirs,
            "the bytes differ in {case}"
        );
        if codec == Codec::Lz4 {
            // Java does not check the header checksum of format 0, but Kafka 0.9 does.
            let frame_header = |log: &Bytes| {
                log.windows(7)
                    .find(|it| it.starts_with(b"\x04\x22\x4d\x18"))
                    .unwrap()
                    .to_vec()
            };
            assert_eq!(frame_header(&ours), frame_header(&theirs), "{case}");
        }
        let header = |batch: RawBatch| {
            (
                batch.magic(),
                batch.codec(),
                batch.last_offset(),
                batch.max_timestamp(),
            )
        };
        assert_eq!(header(first(ours)), header(first(theirs)), "{case}");
    }
}

#[tokio::test]
async fn producer_state_markers_and_broker_time_agree_with_apache() {
    let stamped = |magic, codec| json!({ "magic": magic, "codec": codec, "records": expected(magic), "logAppendTime": 777 });
    let questions = [
        json!({
            "magic": 2, "codec": "none", "records": expected(2), "transactional": true,
            "producerId": 1i64 << 40, "producerEpoch": 3, "baseSequence": 40, "leaderEpoch": 9,
        }),
        json!({ "marker": "COMMIT" }),
        json!({ "marker": "ABORT" }),
        stamped(1, "none"),
        stamped(1, "gzip"),
        stamped(2, "none"),
    ];
    let answers = ask(V3_9, PROGRAM, &[], &questions).await;
    let log = |at: usize| from_base64(&answers[at]["bytes"]);

    let state = (
        ProducerId(1 << 40),
        ProducerEpoch(3),
        40,
        LeaderEpoch(9),
        true,
    );
    let ours = seal(body(2), Codec::None, |it| {
        (
            it.producer_id,
            it.producer_epoch,
            it.base_sequence,
            it.leader_epoch,
            it.transactional,
        ) = state
    });
    assert!(ours == log(0));
    let it = first(log(0));
    assert_eq!(
        (
            it.producer_id(),
            it.producer_epoch(),
            it.base_sequence(),
            it.leader_epoch(),
            it.is_transactional()
        ),
        state
    );
    assert_eq!((it.base_offset(), it.record_count()), (BASE_OFFSET, 5));

    let kinds = [0, 1, 2].map(|at| {
        first(log(at))
            .control_kind(&mut Decompressor::default())
            .unwrap()
    });
    assert_eq!(
        kinds,
        [None, Some(ControlKind::Commit), Some(ControlKind::Abort)]
    );

    for at in 3..questions.len() {
        let records = read(log(at));
        let times: Vec<_> = items(&records)
            .iter()
            .map(|record| record["timestamp"].as_i64())
            .collect();
        assert_eq!(times, [Some(777); 5], "question {at}");
    }
}
