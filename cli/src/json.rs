//! A record as one line of JSON, which `consume --json` writes and `produce --json` reads.
//!
//! People store these lines, so a member never changes its meaning. A reader passes over members
//! that it does not know, but refuses a form of bytes that it does not know.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};
use steady_kafka::codec::Part;

use crate::terminal;

/// What a line says of the record to store.
#[derive(Debug, Default, PartialEq)]
pub struct Parsed {
    pub origin: Option<Origin>,
    /// `None` if the line does not say, and `Some(None)` for a record that has no timestamp.
    pub timestamp: Option<Option<i64>>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// The parts that are not the record's bytes, but the JSON that `consume -s` made of them.
    pub decoded: Vec<Part>,
    /// The first member that was passed over.
    pub unknown: Option<String>,
}

/// Where a record was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub partition: i32,
    /// How many partitions its topic had, if that is known.
    pub partition_count: Option<i32>,
}

/// A received record, to be written.
pub struct Line<'a, H> {
    pub topic: &'a str,
    pub partition: i32,
    pub partition_count: Option<i32>,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: H,
    pub decoded: &'a [Part],
}

impl<'a, H: Iterator<Item = (&'a [u8], Option<&'a [u8]>)>> Line<'a, H> {
    /// Appends the line, with its newline. It is safe on a terminal.
    pub fn write(self, out: &mut Vec<u8>) {
        let Self {
            partition, offset, ..
        } = self;
        let timestamp = Value::from(self.timestamp);
        out.extend(br#"{"topic":"#);
        write_bytes(Some(self.topic.as_bytes()), out);
        let numbers =
            format!(r#","partition":{partition},"offset":{offset},"timestamp":{timestamp},"#);
        out.extend(numbers.bytes());
        write_pair(self.key, self.value, out);
        out.extend(br#","headers":["#);
        for (index, (name, value)) in self.headers.enumerate() {
            out.extend(if index == 0 { &b"{"[..] } else { b",{" });
            write_pair(Some(name), value, out);
            out.push(b'}');
        }
        out.push(b']');
        if let Some(count) = self.partition_count {
            out.extend(format!(r#","partition_count":{count}"#).bytes());
        }
        if !self.decoded.is_empty() {
            let parts = Value::from_iter(self.decoded.iter().map(Part::to_string));
            out.extend(format!(r#","decoded":{parts}"#).bytes());
        }
        out.extend(b"}\n");
    }
}

fn write_pair(key: Option<&[u8]>, value: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend(br#""key":"#);
    write_bytes(key, out);
    out.extend(br#","value":"#);
    write_bytes(value, out);
}

fn write_bytes(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    let Some(bytes) = bytes else {
        return out.extend(b"null");
    };
    let Ok(text) = str::from_utf8(bytes) else {
        let encoded = BASE64_STANDARD.encode(bytes);
        return out.extend(format!(r#"{{"base64":"{encoded}"}}"#).bytes());
    };
    // JSON need not escape DEL and the controls past it, so the library does not.
    let quoted = Value::from(text).to_string();
    let mut written = 0;
    for (at, c) in quoted.char_indices().filter(|(_, c)| terminal::steers(*c)) {
        out.extend(&quoted.as_bytes()[written..at]);
        out.extend(format!("\\u{:04x}", u32::from(c)).bytes());
        written = at + c.len_utf8();
    }
    out.extend(&quoted.as_bytes()[written..]);
}

/// Reads one line, and its partition only if that is wanted. The error holds none of the line's data.
pub fn parse(line: &[u8], wants_partition: bool) -> Result<Parsed, String> {
    let line = str::from_utf8(line).map_err(|_| "it is not UTF-8. Save the input as UTF-8")?;
    if line.contains('\0') {
        return Err("it is not text, or is UTF-16 without a byte order mark".into());
    }
    // Files that were joined keep their byte order marks.
    let json = serde_json::from_str(line.trim_start_matches('\u{feff}')).map_err(|why| {
        let why = why.to_string().replace("line 1 column", "column");
        format!("it is not JSON: {why}. Give one whole object a line")
    })?;
    let Value::Object(mut members) = json else {
        return Err(r#"it is not an object such as {"key":"k","value":"v"}"#.into());
    };
    let (key, value) = parse_pair(&mut members)?;
    let timestamp = match members.remove("timestamp") {
        None => None,
        Some(Value::Null) => Some(None),
        Some(time) => Some(Some(parse_timestamp(
            &time,
            members.contains_key("offset"),
        )?)),
    };
    let headers = match members.remove("headers") {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(list)) => list
            .into_iter()
            .map(parse_header)
            .collect::<Result<_, _>>()?,
        Some(_) => return Err(HEADERS.into()),
    };
    let origin = match wants_partition {
        true => parse_origin(&members)?,
        false => None,
    };
    let marks = members.remove("decoded").unwrap_or_default();
    let is_marked =
        |part: &Part| (marks.as_array()).is_some_and(|it| it.contains(&part.to_string().into()));
    let decoded = [Part::Key, Part::Value]
        .into_iter()
        .filter(is_marked)
        .collect();
    let mut names = members.into_iter().map(|(name, _)| name);
    let unknown = names.find(|name| !PLACE.contains(&name.as_str()));
    Ok(Parsed {
        origin,
        timestamp,
        key,
        value,
        headers,
        decoded,
        unknown,
    })
}

/// Also reads `7.0` and `"7"`, which is how data frames and databases may export an integer.
fn whole_number(json: &Value) -> Option<i64> {
    /// Below this, a double holds every integer exactly.
    const EXACT: f64 = (1_u64 << 53) as f64;
    let whole = |n: &f64| n.fract() == 0.0 && n.abs() < EXACT;
    match json {
        Value::String(digits) => digits.parse().ok(),
        _ => (json.as_i64()).or_else(|| json.as_f64().filter(whole).map(|n| n as i64)),
    }
}

/// A line that `has_offset` is of a stored record, whose timestamp is kept however odd it is.
fn parse_timestamp(json: &Value, has_offset: bool) -> Result<i64, &'static str> {
    /// As seconds, 2001 to 2286. As milliseconds, early 1970, which retention would soon delete.
    const SECONDS: Range<i64> = 1_000_000_000..10_000_000_000;
    match whole_number(json) {
        Some(time) if SECONDS.contains(&time) && !has_offset => {
            Err(r#""timestamp" looks like seconds since 1970. Give milliseconds"#)
        }
        Some(millis) => Ok(millis),
        None => Err(r#""timestamp" must be null or a whole number of milliseconds since 1970"#),
    }
}

/// The members that say where a record was.
const PLACE: [&str; 4] = ["topic", "partition", "partition_count", "offset"];

fn parse_origin(members: &Map<String, Value>) -> Result<Option<Origin>, String> {
    let number = |name: &str, least: i32| {
        match members.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(json) => (whole_number(json).and_then(|n| i32::try_from(n).ok()))
            .filter(|n| *n >= least)
            .map(Some)
            .ok_or_else(|| {
                format!(
                    "{name:?} must be null or a whole number from {least}. Give --by-key to ignore it"
                )
            }),
    }
    };
    let partition_count = number("partition_count", 1)?;
    Ok(number("partition", 0)?.map(|partition| Origin {
        partition,
        partition_count,
    }))
}

const HEADERS: &str = r#""headers" must be a list such as [{"key":"name","value":"v"}]"#;

type Nullable = Option<Vec<u8>>;

fn parse_header(header: Value) -> Result<(Vec<u8>, Nullable), String> {
    let Value::Object(mut members) = header else {
        return Err(HEADERS.into());
    };
    let (name, value) = parse_pair(&mut members).map_err(|why| format!("in a header, {why}"))?;
    Ok((name.ok_or(HEADERS)?, value))
}

fn parse_pair(members: &mut Map<String, Value>) -> Result<(Nullable, Nullable), String> {
    // A null value deletes its key from a compacted topic, so it must be asked for.
    let value = members
        .remove("value")
        .ok_or(r#""value" is missing. Give null for none"#)?;
    let key = members.remove("key").unwrap_or_default();
    Ok((parse_bytes("key", key)?, parse_bytes("value", value)?))
}

fn parse_bytes(name: &str, json: Value) -> Result<Nullable, String> {
    let base64 = json.as_object().filter(|object| object.len() == 1);
    if let Some(Value::String(encoded)) = base64.and_then(|object| object.get("base64")) {
        let bytes = BASE64_STANDARD.decode(encoded);
        return bytes
            .map(Some)
            .map_err(|_| format!("{name:?} is not standard, padded base64"));
    }
    match json {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.into())),
        _ => Err(format!(
            r#"{name:?} must be a string, null or {{"base64":"..."}}"#
        )),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn written(record: &Parsed) -> String {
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
        let record = Parsed {
            origin: Some(Origin {
                partition: 0,
                partition_count: Some(6),
            }),
            timestamp: Some(Some(1_700_000_000_000)),
            value: Some("v\u{9b}".into()),
            headers: vec![("h".into(), Some(vec![])), ("h".into(), Some(vec![0xff]))],
            ..Parsed::default()
        };
        assert_eq!(written(&record), line);
        assert_eq!(parse(line.as_bytes(), true), Ok(record));
    }

    #[test]
    fn a_member_from_a_later_version_is_passed_over() {
        let record = parse(br#"{"value":"v","epoch":3}"#, true).unwrap();
        assert_eq!(
            (record.value, record.unknown),
            (Some("v".into()), Some("epoch".into()))
        );
    }

    #[test]
    fn a_whole_number_may_have_a_point_or_quotes() {
        let plain = br#"{"value":"v","partition":1,"timestamp":1700000000001}"#;
        for line in [
            r#"{"value":"v","partition":1.0,"timestamp":1700000000001.0}"#,
            r#"{"value":"v","partition":"1","timestamp":"1700000000001"}"#,
        ] {
            assert_eq!(
                parse(line.as_bytes(), true).unwrap(),
                parse(plain, true).unwrap()
            );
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
        assert_eq!((record.origin, record.unknown), (None, None));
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
            (r#"{"value":"v","partition":"one"}"#, "--by-key"),
            (r#"{"value":"v","timestamp":1e17}"#, "milliseconds"),
            (r#"{"value":"v","timestamp":1700000000}"#, "like seconds"),
            (r#"{"value":"v","partition":-1}"#, "--by-key"),
            (r#"{"value":"v","partition":4294967296}"#, "--by-key"),
            (r#"{"value":"v","partition_count":0}"#, "--by-key"),
            (r#"{"value":"v","headers":{"a":"b"}}"#, "must be a list"),
            (
                r#"{"value":"v","headers":[{"value":"b"}]}"#,
                "must be a list",
            ),
        ] {
            let why = parse(line.as_bytes(), true).unwrap_err();
            assert!(why.contains(cause), "{line}: {why}");
        }
    }

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![any::<Vec<u8>>(), "(?s).{0,12}".prop_map(String::into_bytes)]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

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
            let record = Parsed { origin, timestamp, key, value, headers, decoded, unknown: None };
            let line = written(&record);
            prop_assert!(!line.trim_end().contains(terminal::steers));
            prop_assert_eq!(parse(line.as_bytes(), true), Ok(record));
        }
    }
}
