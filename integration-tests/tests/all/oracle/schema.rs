//! Walks one of our messages along Apache's schema for it.
//!
//! The walk follows their fields, so one that we lack is noticed even if it is tagged. It panics
//! where a declaration differs, and otherwise gives the JSON that their converters use.

use serde_json::{Map, Value as Json, json};
use steady_kafka_protocol::reflect::{Member, Value};
use steady_kafka_protocol::{TopicId, VersionRange};

use super::{items, to_base64};

/// `3+`, `0-12`, `4` or `none`.
fn range(json: &Json) -> Option<VersionRange> {
    let text = json.as_str().filter(|&text| text != "none")?;
    let number = |text: &str| text.parse().unwrap();
    Some(match (text.strip_suffix('+'), text.split_once('-')) {
        (Some(min), _) => VersionRange::new(number(min), i16::MAX),
        (_, Some((min, max))) => VersionRange::new(number(min), number(max)),
        _ => VersionRange::new(number(text), number(text)),
    })
}

/// The versions that a broker serves to clients, unless it is told to offer unfinished ones.
pub fn stable_versions(request: &Json) -> Vec<i16> {
    let unstable = i16::from(request["latestVersionUnstable"] == true);
    // From v4 this one is for brokers alone, and needs the right CLUSTER_ACTION (KIP-890).
    let for_clients = if request["name"] == "AddPartitionsToTxnRequest" {
        3
    } else {
        i16::MAX
    };
    range(&request["validVersions"]).map_or(Vec::new(), |valid| {
        (valid.min..=for_clients.min(valid.max - unstable)).collect()
    })
}

/// Some schemas put their numbers and booleans in quotes.
fn text(json: &Json) -> Option<String> {
    match json {
        Json::Null => None,
        Json::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

pub struct Walk<'a> {
    pub schema: &'a Json,
    pub version: i16,
    /// Apache's converters read record batches, but show them as empty.
    pub hide_records: bool,
}

impl Walk<'_> {
    pub fn json(&self, message: &Value) -> Json {
        let place = format!(
            "{} v{}",
            self.schema["name"].as_str().unwrap(),
            self.version
        );
        let valid = range(&self.schema["validVersions"]).unwrap();
        self.fields(message, self.schema, valid, &place)
    }

    fn has(&self, versions: &Json) -> bool {
        range(versions).is_some_and(|range| range.contains(self.version))
    }

    /// `within` is the versions that have the struct.
    fn fields(&self, value: &Value, schema: &Json, within: VersionRange, place: &str) -> Json {
        let Value::Struct(members) = value else {
            panic!("{place} should be a struct");
        };
        let fields: Vec<_> = items(&schema["fields"])
            .iter()
            .filter(|field| self.has(&field["versions"]))
            .collect();
        let name = |field: &Json| field["name"].as_str().unwrap().to_owned();
        let ours: Vec<_> = members
            .iter()
            .map(|member| member.name.replace('_', ""))
            .collect();
        let theirs: Vec<_> = fields
            .iter()
            .map(
                |field| match (self.schema["name"].as_str(), &*name(field)) {
                    // Renamed since 3.9, and declared by its current name.
                    (Some("TxnOffsetCommitRequest"), "GenerationId") => {
                        "generationidormemberepoch".into()
                    }
                    (_, name) => name.to_lowercase(),
                },
            )
            .collect();
        assert_eq!(ours, theirs, "the fields of {place}");

        let mut object = Map::new();
        for (member, field) in members.iter().zip(fields) {
            let place = format!("{place}.{}", member.name);
            let versions = range(&field["versions"])
                .unwrap()
                .intersect(within)
                .unwrap();
            self.check(member, field, versions != within, &place);
            let json = self.value(
                &member.value,
                field["type"].as_str().unwrap(),
                field,
                versions,
                &place,
            );
            if member.tag.is_none() || member.value != member.default {
                let name = name(field);
                object.insert(name[..1].to_lowercase() + &name[1..], json);
            }
        }
        object.into()
    }

    fn check(&self, member: &Member, field: &Json, sometimes_absent: bool, place: &str) {
        assert_eq!(
            member.tag.map(|tag| tag.to_string()),
            text(&field["tag"]),
            "the tag of {place}"
        );
        assert_eq!(
            member.nullable,
            self.has(&field["nullableVersions"]),
            "whether {place} is nullable"
        );
        if sometimes_absent {
            let ignorable = text(&field["ignorable"]).is_some_and(|text| text == "true");
            assert_eq!(member.ignorable, ignorable, "whether {place} is ignorable");
        }

        let stated = text(&field["default"]).unwrap_or_default();
        let agrees = match &member.default {
            Value::Null => stated == "null" || field["type"] == "records",
            _ if stated == "null" || (field["type"] == "records" && member.nullable) => false,
            Value::Bool(value) => *value == (stated == "true"),
            Value::Int { value, .. } => match stated.strip_prefix("0x") {
                Some(hex) => i64::from_str_radix(hex, 16) == Ok(*value),
                None => stated.parse().unwrap_or(0) == *value,
            },
            Value::Float(bits) => stated.parse().unwrap_or(0f64).to_bits() == *bits,
            Value::Id(id) => *id == TopicId::NONE,
            Value::String(value) => *value == stated,
            Value::Bytes(bytes) => bytes.is_empty(),
            Value::List(list) => list.is_empty(),
            Value::Struct(members) => members.iter().all(|member| member.value == member.default),
        };
        assert!(
            agrees,
            "the default of {place} is {:?}, but Apache's is {stated:?}",
            member.default
        );
    }

    fn value(
        &self,
        value: &Value,
        kind: &str,
        field: &Json,
        within: VersionRange,
        place: &str,
    ) -> Json {
        match (value, kind) {
            (Value::Null, _) => Json::Null,
            (Value::Bool(value), "bool") => json!(value),
            (Value::Int { bits, value }, _) if kind == format!("int{bits}") => json!(value),
            (Value::Float(bits), "float64") => json!(f64::from_bits(*bits)),
            (Value::Id(id), "uuid") => json!(id.to_string()),
            (Value::String(value), "string") => json!(value),
            (Value::Bytes(_), "records") if self.hide_records => to_base64(&[]),
            (Value::Bytes(bytes), "bytes" | "records") => to_base64(bytes),
            (Value::List(list), _) if kind.starts_with("[]") => list
                .iter()
                .map(|item| self.value(item, &kind[2..], field, within, place))
                .collect(),
            (Value::Struct(_), _) if kind.starts_with(char::is_uppercase) => {
                let mut common = items(&self.schema["commonStructs"]).iter();
                self.fields(
                    value,
                    common.find(|it| it["name"] == kind).unwrap_or(field),
                    within,
                    place,
                )
            }
            _ => panic!("{place} should be {kind}, but holds {value:?}"),
        }
    }
}
