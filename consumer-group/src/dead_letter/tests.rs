//! Dead-letter headers, written and read.

use std::sync::Arc;

use bytes::Bytes;
use proptest::prelude::*;
use steady_kafka_client::ErrorKind;
use steady_kafka_protocol::compression::{Codec, Decompressor};
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, RawBatch};

use super::headers::LastSet;
use super::{DeadLetter, DeadLetterReason};
use crate::buffer::DecodedBatch;
use crate::{Message, TopicPartition};

type Header<'a> = (&'a str, Option<&'a [u8]>);

/// As release 0.1.0 stored it. This must stay readable.
const RELEASED: [Header<'_>; 11] = [
    ("trace", Some(b"abc")),
    ("none", None),
    ("trace", Some(b"\xff\0")),
    ("dead-letter.topic", Some(b"orders")),
    ("dead-letter.partition", Some(b"1")),
    ("dead-letter.offset", Some(b"0")),
    ("dead-letter.timestamp", Some(b"1700000000000")),
    ("dead-letter.group", Some(b"billing")),
    ("dead-letter.attempts", Some(b"2")),
    ("dead-letter.reason", Some(b"attempts")),
    (
        "dead-letter.error",
        Some(b"the command ended with exit status: 1"),
    ),
];

/// The record at offset 0 of partition 1.
fn message<'a>(topic: &str, headers: impl IntoIterator<Item = Header<'a>>) -> Message {
    let headers: Vec<_> = (headers.into_iter())
        .map(|(name, value)| (name.as_bytes(), value))
        .collect();
    let mut builder = BatchBuilder::new(Vec::new());
    builder.push(1_700_000_000_000, None, None, headers.into_iter());
    let (body, summary) = builder.finish();
    let header = BatchHeader::new(summary, Codec::None).encode(&body);
    let raw = RawBatch::split(&mut Bytes::from([&header[..], &body].concat()));
    let records = (raw.unwrap().unwrap()).open(&mut Decompressor::default(), usize::MAX);
    let batch = Arc::new(DecodedBatch {
        records: records.unwrap(),
        partition: TopicPartition::new(topic, 1),
        origin: None,
    });
    let span = batch.records.all();
    Message::first_of(batch, span).unwrap()
}

#[test]
fn a_dead_letter_of_the_first_release_is_read_and_written_alike() {
    let read = DeadLetter::parse(&message("dead", RELEASED)).unwrap();
    assert_eq!(
        (read.topic(), read.partition(), read.offset()),
        ("orders", 1, 0)
    );
    assert_eq!(read.timestamp_millis(), Some(1_700_000_000_000));
    assert_eq!((read.group(), read.attempts()), (Some("billing"), 2));
    assert_eq!(read.reason(), &DeadLetterReason::Attempts);

    let error = "the command ended with exit status: 1";
    let written = DeadLetter::new(&message("orders", []), DeadLetterReason::Attempts, error)
        .with_group("billing")
        .with_attempts(2);
    assert_eq!(written.headers().collect::<Vec<_>>(), RELEASED[3..]);
    assert_eq!(written, read);
}

#[test]
fn only_the_last_set_is_read_and_removed() {
    let reason = DeadLetterReason::Other("expired".into());
    let second = DeadLetter::new(&message("again", []), reason, "").with_timestamp_millis(None);
    let later = [("dead-letter.host", Some(&b"a"[..])), ("traceparent", None)];
    let dead = message(
        "dead",
        RELEASED.into_iter().chain(second.headers()).chain(later),
    );
    assert_eq!(DeadLetter::parse(&dead).unwrap(), second);

    let kept = RELEASED.into_iter().chain([later[1]]);
    let others = LastSet::of(&dead).unwrap().other_headers();
    assert!(others.eq(kept.map(|(name, value)| (name.as_bytes(), value))));
}

#[test]
fn a_malformed_set_is_an_error_that_names_the_record_and_the_header() {
    type Values<'a> = &'a [Option<&'a [u8]>];
    let cases: [(&str, Values<'_>, &str); 8] = [
        ("dead-letter.topic", &[], "is not a dead letter"),
        (
            "dead-letter.topic",
            &[Some(b"a\x1b")],
            "topic is not a topic name",
        ),
        ("dead-letter.partition", &[], "partition is missing"),
        (
            "dead-letter.partition",
            &[Some(b"-1")],
            "partition is negative",
        ),
        (
            "dead-letter.partition",
            &[Some(b"1"), Some(b"2")],
            "partition is repeated",
        ),
        (
            "dead-letter.offset",
            &[Some(b"ten")],
            "offset is not a decimal number",
        ),
        ("dead-letter.reason", &[None], "reason is null"),
        ("dead-letter.group", &[Some(b"\xff")], "group is not UTF-8"),
    ];
    for (name, values, expected) in cases {
        let headers = RELEASED
            .into_iter()
            .flat_map(|header| match header.0 == name {
                true => values.iter().map(|value| (name, *value)).collect(),
                false => vec![header],
            });
        let error = DeadLetter::parse(&message("dead", headers)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidDeadLetter);
        assert_eq!((error.topic(), error.partition()), (Some("dead"), Some(1)));
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_long_error_is_cut_between_characters() {
    let (failed, reason) = (message("orders", []), DeadLetterReason::Permanent);
    let letter = DeadLetter::new(&failed, reason, "é".repeat(1000));
    assert_eq!(letter.error(), "é".repeat(510) + "...");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_is_written_is_read_back(
        origin in (0..i32::MAX, 0..i64::MAX, any::<Option<i64>>()),
        attempts: u32,
        group: String,
        error: String,
    ) {
        let letter = DeadLetter::new(&message("retry", []), DeadLetterReason::Permanent, error)
            .with_origin("orders", origin.0, origin.1)
            .with_timestamp_millis(origin.2)
            .with_group(group)
            .with_attempts(attempts);
        let dead = message("dead", RELEASED.into_iter().chain(letter.headers()));
        prop_assert_eq!(DeadLetter::parse(&dead).unwrap(), letter);
    }
}
