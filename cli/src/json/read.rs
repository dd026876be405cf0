//! Reads a JSON line. An error holds none of the line's data.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use steady_kafka::codec::Part;

use super::as_written;
use super::contents::{Contents, Span};
use super::syntax::{items, members, unescape, unquoted, whole_number};
use crate::when;

const RECORD: [&str; 9] = [
    "topic",
    "partition",
    "offset",
    "timestamp",
    "key",
    "value",
    "headers",
    "partition_count",
    "decoded",
];

const HEADERS: &str = r#""headers" must be a list such as [{"key":"name","value":"v"}]"#;

/// What a line says of the record to store. One of these serves every line in turn.
#[derive(Debug, Default)]
pub struct Parsed {
    pub contents: Contents,
    pub origin: Option<Origin>,
    /// Whether the line has an `offset`, and so describes a record that a topic has held.
    pub is_stored: bool,
    /// `None` if the line does not say, and `Some(None)` for a record that has no timestamp.
    pub timestamp: Option<Option<i64>>,
    /// The parts that are not the record's bytes, but the JSON that `consume -s` made of them.
    pub decoded: Vec<Part>,
}

/// Where a record was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub partition: i32,
    /// How many partitions its topic had, if that is known.
    pub partition_count: Option<i32>,
}

impl Parsed {
    /// Reads one line, and its partition only if that is wanted. `unknown` gets the name of each
    /// member that is passed over.
    pub fn read(
        &mut self,
        line: &[u8],
        wants_partition: bool,
        unknown: impl FnMut(&str),
    ) -> Result<(), String> {
        let text = str::from_utf8(line).map_err(|_| "it is not UTF-8. Save the input as UTF-8")?;
        self.decoded.clear();
        let Some((origin, timestamp)) = as_written::read(text, &mut self.contents) else {
            return self.read_any(text, wants_partition, unknown);
        };
        (self.origin, self.timestamp) = (wants_partition.then_some(origin), Some(timestamp));
        self.is_stored = true;
        Ok(())
    }

    /// Reads a line with any order of members, white space and escapes.
    fn read_any(
        &mut self,
        text: &str,
        wants_partition: bool,
        mut unknown: impl FnMut(&str),
    ) -> Result<(), String> {
        if text.contains('\0') {
            return Err("it is not text, or is UTF-16 without a byte order mark".into());
        }
        // Files that were joined keep their byte order marks.
        let text = text.trim_start_matches('\u{feff}');
        if !text.trim_ascii_start().starts_with('{') {
            return Err(r#"it is not an object such as {"key":"k","value":"v"}"#.into());
        }
        let [
            _,
            partition,
            offset,
            timestamp,
            key,
            value,
            headers,
            count,
            decoded,
        ] = named(text, &RECORD, &mut unknown)?;
        self.contents.clear();
        (self.contents.key, self.contents.value) = self.read_pair(key, value)?;
        self.is_stored = offset.and_then(whole_number).is_some();
        self.timestamp =
            (timestamp.map(|json| read_timestamp(json, self.is_stored))).transpose()?;
        match headers {
            None | Some("null") => {}
            Some(list) if list.starts_with('[') => {
                items(list, |header| self.read_header(header, &mut unknown))?;
            }
            Some(_) => return Err(HEADERS.into()),
        }
        self.origin = match wants_partition {
            true => read_origin(partition, count)?,
            false => None,
        };
        match decoded {
            None | Some("null") => Ok(()),
            Some(list) if list.starts_with('[') => items(list, |item| {
                let part = [Part::Key, Part::Value]
                    .into_iter()
                    .find(|part| unquoted(item) == Some(&part.to_string()));
                (self.decoded).extend(part.filter(|part| !self.decoded.contains(part)));
                Ok(())
            }),
            Some(_) => Err(r#""decoded" must be a list such as ["value"]"#.into()),
        }
    }

    fn read_header(&mut self, json: &str, unknown: &mut impl FnMut(&str)) -> Result<(), String> {
        if !json.starts_with('{') {
            return Err(HEADERS.into());
        }
        let pair = named(json, &["key", "value"], unknown)
            .and_then(|[name, value]| self.read_pair(name, value));
        let (name, value) = pair.map_err(|why| format!("in a header, {why}"))?;
        self.contents.headers.push((name.ok_or(HEADERS)?, value));
        Ok(())
    }

    fn read_pair(
        &mut self,
        key: Option<&str>,
        value: Option<&str>,
    ) -> Result<(Option<Span>, Option<Span>), String> {
        // A null value deletes its key from a compacted topic, so it must be asked for.
        let value = value.ok_or(r#""value" is missing. Give null for none"#)?;
        let key = self.read_bytes("key", key.unwrap_or("null"))?;
        Ok((key, self.read_bytes("value", value)?))
    }

    fn read_bytes(&mut self, name: &str, json: &str) -> Result<Option<Span>, String> {
        if json == "null" {
            return Ok(None);
        } else if json.starts_with('"') {
            return (self.contents.add_with(|out| unescape(json, out))).map(Some);
        }
        let (mut encoded, mut has_others) = (None, false);
        if json.starts_with('{') {
            [encoded] = named(json, &["base64"], &mut |_| has_others = true)?;
        }
        let Some(encoded) = encoded.filter(|it| it.starts_with('"') && !has_others) else {
            return Err(format!(
                r#"{name:?} must be a string, null or {{"base64":"..."}}"#
            ));
        };
        // Some writers escape every slash.
        let mut text = Vec::new();
        let text = match encoded.contains('\\') {
            true => unescape(encoded, &mut text).map(|()| &text[..])?,
            false => unquoted(encoded).unwrap_or_default().as_bytes(),
        };
        let decode = |out: &mut Vec<u8>| {
            (BASE64_STANDARD.decode_vec(text, out))
                .map_err(|_| format!("{name:?} is not standard, padded base64"))
        };
        self.contents.add_with(decode).map(Some)
    }
}

/// The JSON text of each of the members `names`. A name that is given twice, or nearly, is an
/// error, since to choose one reading could lose data.
fn named<'a, const N: usize>(
    object: &'a str,
    names: &[&str; N],
    unknown: &mut impl FnMut(&str),
) -> Result<[Option<&'a str>; N], String> {
    let mut values = [None; N];
    members(object, |quoted, value| {
        let mut unescaped = Vec::new();
        let mut name = unquoted(quoted).unwrap_or_default();
        let mut index = names.iter().position(|it| *it == name);
        if index.is_none() && name.contains('\\') {
            unescape(quoted, &mut unescaped)?;
            name = str::from_utf8(&unescaped).unwrap_or_default();
            index = names.iter().position(|it| *it == name);
        }
        match index {
            Some(index) if values[index].replace(value).is_some() => {
                return Err(format!("{name:?} is given twice"));
            }
            Some(_) => {}
            None => match names.iter().find(|it| it.eq_ignore_ascii_case(name.trim())) {
                Some(meant) => return Err(format!("{meant:?} must be spelt exactly so")),
                None => unknown(name),
            },
        }
        Ok(())
    })?;
    Ok(values)
}

/// The timestamp of a stored record is kept however odd it is.
fn read_timestamp(json: &str, is_stored: bool) -> Result<Option<i64>, String> {
    if json == "null" {
        return Ok(None);
    }
    let millis = whole_number(json)
        .filter(|&millis| is_stored || millis >= 0)
        .ok_or(r#""timestamp" must be null or a whole number of milliseconds since 1970"#)?;
    match when::other_unit(millis).filter(|_| !is_stored) {
        Some(unit) => Err(format!(
            r#""timestamp" looks like {unit} since 1970. Give milliseconds"#
        )),
        None => Ok(Some(millis)),
    }
}

fn read_origin(partition: Option<&str>, count: Option<&str>) -> Result<Option<Origin>, String> {
    let number = |name: &str, json: Option<&str>, least: i32| {
        let Some(json) = json.filter(|json| *json != "null") else {
            return Ok(None);
        };
        match whole_number(json).and_then(|n| i32::try_from(n).ok()) {
            Some(number) if number >= least => Ok(Some(number)),
            _ => Err(format!(
                "{name:?} must be null or a whole number from {least}. Give --by-key to ignore it"
            )),
        }
    };
    let partition_count = number("partition_count", count, 1)?;
    Ok(number("partition", partition, 0)?.map(|partition| Origin {
        partition,
        partition_count,
    }))
}
