use proptest::prelude::*;
use steady_kafka::codec::Part;

use super::*;
use crate::terminal;

/// What a line holds, in a form that can be compared.
#[derive(Debug, Default, PartialEq)]
struct Record {
    origin: Option<Origin>,
    timestamp: Option<Option<i64>>,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    decoded: Vec<Part>,
    unknown: Vec<String>,
}

/// Reads `line` after another, of which nothing may be left.
fn parse(line: impl AsRef<[u8]>, wants_partition: bool) -> Result<Record, String> {
    let (mut parsed, mut unknown) = (Parsed::default(), Vec::new());
    let earlier = br#"{"partition":1,"timestamp":1,"key":"k","value":"v","decoded":["key"],
        "headers":[{"key":"h","value":"v"}]}"#;
    parsed.read(earlier, true, |_| {}).unwrap();
    parsed.read(line.as_ref(), wants_partition, |name| {
        unknown.push(name.into())
    })?;
    let headers = parsed.contents.headers();
    Ok(Record {
        origin: parsed.origin,
        timestamp: parsed.timestamp,
        key: parsed.contents.key().map(Vec::from),
        value: parsed.contents.value().map(Vec::from),
        headers: headers.map(|(k, v)| (k.into(), v.map(Vec::from))).collect(),
        decoded: parsed.decoded,
        unknown,
    })
}

fn written(record: &Record) -> String {
    let (mut out, origin) = (Vec::new(), record.origin.unwrap());
    let line = Line {
        topic: "t",
        partition: origin.partition,
        partition_count: origin.partition_count,
        offset: 7,
        timestamp: record.timestamp.unwrap(),
        key: record.key.as_deref(),
        value: record.value.as_deref(),
        headers: record.headers.iter().map(|(k, v)| (&k[..], v.as_deref())),
        decoded: &record.decoded,
    };
    line.write(&mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn the_stored_form_does_not_change() {
    let line = concat!(
        r#"{"topic":"t","partition":0,"offset":7,"timestamp":1700000000000,"key":null,"#,
        r#""value":"v\u009b","headers":[{"key":"h","value":""},"#,
        r#"{"key":"h","value":{"base64":"/w=="}}],"partition_count":6}"#,
        "\n"
    );
    let record = Record {
        origin: Some(Origin {
            partition: 0,
            partition_count: Some(6),
        }),
        timestamp: Some(Some(1_700_000_000_000)),
        value: Some("v\u{9b}".into()),
        headers: vec![("h".into(), Some(vec![])), ("h".into(), Some(vec![0xff]))],
        ..Record::default()
    };
    assert_eq!(written(&record), line);
    assert_eq!(parse(line, true), Ok(record));
}

#[test]
fn a_member_from_a_later_version_is_passed_over() {
    let record = parse(br#"{"value":"v","epoch":3}"#, true).unwrap();
    assert_eq!(
        (record.value, record.unknown),
        (Some("v".into()), vec!["epoch".into()])
    );
}

#[test]
fn a_whole_number_may_have_a_point_or_quotes() {
    let plain = br#"{"value":"v","partition":1,"timestamp":1700000000001}"#;
    for line in [
        r#"{"value":"v","partition":1.0,"timestamp":1700000000001.0}"#,
        r#"{"value":"v","partition":"1","timestamp":"1700000000001"}"#,
    ] {
        assert_eq!(parse(line, true).unwrap(), parse(plain, true).unwrap());
    }
}

#[test]
fn a_stored_record_keeps_a_timestamp_that_looks_like_seconds() {
    let line = br#"{"value":"v","offset":7,"timestamp":1700000000}"#;
    assert_eq!(
        parse(line, true).unwrap().timestamp,
        Some(Some(1_700_000_000))
    );
}

#[test]
fn a_partition_that_is_not_wanted_is_not_checked() {
    let record = parse(br#"{"value":"v","partition":"one"}"#, false).unwrap();
    assert_eq!((record.origin, record.unknown), (None, vec![]));
}

#[test]
fn a_bad_line_is_refused_with_its_cause() {
    for (line, cause) in [
        (r#"{"value":"v""#, "not JSON"),
        (r#"["v"]"#, "not an object"),
        (r#"{"payload":"v"}"#, r#""value" is missing"#),
        (r#"{"value":{"id":1}}"#, r#""value" must be a string"#),
        (
            r#"{"value":{"base64":"dg==","gzip":true}}"#,
            r#""value" must be a string"#,
        ),
        (
            r#"{"value":"v","key":{"base64":"!"}}"#,
            r#""key" is not standard"#,
        ),
        (r#"{"value":"v","timestamp":1.5}"#, "milliseconds"),
        (r#"{"value":"v","timestamp":-5}"#, "since 1970"),
        (r#"{"value":"v","partition":"one"}"#, "--by-key"),
        (r#"{"value":"v","timestamp":1e17}"#, "milliseconds"),
        (r#"{"value":"v","timestamp":1700000000}"#, "like seconds"),
        (
            r#"{"value":"v","timestamp":1.7e9,"offset":null}"#,
            "like seconds",
        ),
        (
            r#"{"value":"v","timestamp":1700000000000000}"#,
            "microseconds",
        ),
        (
            r#"{"value":"v","timestamp":"1700000000000000000"}"#,
            "nanoseconds",
        ),
        (r#"{"value":"v","val\u0075e":null}"#, "given twice"),
        (r#"{"value":"v","Key ":"k"}"#, "exactly so"),
        (r#"{"value":"\ud800"}"#, "surrogate"),
        (r#"{"value":"v"}{"value":"w"}"#, "not JSON"),
        (r#"{"value":"v","decoded":"value"}"#, "must be a list"),
        (r#"{"value":"v","partition":-1}"#, "--by-key"),
        (r#"{"value":"v","partition":4294967296}"#, "--by-key"),
        (r#"{"value":"v","partition_count":0}"#, "--by-key"),
        (r#"{"value":"v","headers":{"a":"b"}}"#, "must be a list"),
        (
            r#"{"value":"v","headers":[{"value":"b"}]}"#,
            "must be a list",
        ),
    ] {
        let why = parse(line, true).unwrap_err();
        assert!(why.contains(cause), "{line}: {why}");
    }
}

/// Text without the rare escapes.
const TEXT: &str = "[a\"\\\\/\n\r\t é😀]{0,20}";

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![any::<Vec<u8>>(), "(?s).{0,12}".prop_map(String::into_bytes)]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn text_is_written_and_read_as_serde_json_has_it(text in "([\\x00-\\x7f]|é|😀|\u{202e}){0,20}") {
        let theirs = serde_json::json!({ "value": text }).to_string().replace('/', r"\/");
        let mut record = parse(theirs, true).unwrap();
        prop_assert_eq!(record.value.as_deref(), Some(text.as_bytes()));
        record.origin = Some(Origin { partition: 0, partition_count: None });
        record.timestamp = Some(None);
        let ours: serde_json::Value = serde_json::from_str(&written(&record)).unwrap();
        prop_assert_eq!(&ours["value"], &text);
    }

    #[test]
    fn a_record_survives_the_round_trip(
        partition in 0..i32::MAX,
        partition_count in prop::option::of(1..i32::MAX),
        timestamp in prop::option::of(any::<i64>()),
        key in prop::option::of(bytes()),
        value in prop::option::of(bytes()),
        headers in prop::collection::vec((bytes(), prop::option::of(bytes())), 0..3),
        decoded in prop::sample::subsequence(vec![Part::Key, Part::Value], 0..=2),
    ) {
        let (origin, timestamp) = (Some(Origin { partition, partition_count }), Some(timestamp));
        let record = Record { origin, timestamp, key, value, headers, decoded, unknown: vec![] };
        let line = written(&record);
        prop_assert!(!line.trim_end().contains(terminal::steers));
        prop_assert_eq!(parse(line, true), Ok(record));
    }

    /// A leading space sends a line to the general reader.
    #[test]
    fn both_readers_agree_on_a_written_line_and_on_every_damaged_form_of_it(
        partition in 0..20,
        timestamp in prop::option::of(0..2_000_000_000_000_i64),
        key in prop::option::of(TEXT),
        value in prop::option::of(TEXT),
        headers in prop::collection::vec((TEXT, prop::option::of(TEXT)), 0..3),
        byte in prop::sample::select(&b"\0\t \"\\,:[]{}0-.enu\x7f"[..]),
    ) {
        let record = Record {
            origin: Some(Origin { partition, partition_count: Some(10) }),
            timestamp: Some(timestamp),
            key: key.map(Vec::from),
            value: value.map(Vec::from),
            headers: headers.into_iter().map(|(k, v)| (k.into(), v.map(Vec::from))).collect(),
            ..Record::default()
        };
        let line = written(&record);
        let line = line.trim_end();
        prop_assert!(as_written::read(line, &mut Contents::default()).is_some());
        prop_assert_eq!(parse(line, true), Ok(record));
        let line = line.as_bytes();
        for at in 0..line.len() {
            for (added, removed) in [(&[byte][..], 0), (&[byte], 1), (&[], 1)] {
                let line = [&line[..at], added, &line[at + removed..]].concat();
                let text = String::from_utf8_lossy(&line);
                if as_written::read(&text, &mut Contents::default()).is_some() {
                    prop_assert_eq!(parse(&*text, true), parse(format!(" {text}"), true));
                }
            }
        }
    }
}
