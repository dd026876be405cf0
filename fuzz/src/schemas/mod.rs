//! What comes from a schema registry and from the records that name its schemas: frames, replies,
//! and the schemas and payloads of each language.
//!
//! An input's first byte chooses a check. A check of payloads takes two schemas and a payload,
//! separated by zero bytes.

mod framing;
mod samples;

use serde::de::IgnoredAny;
use serde_json::Value;
use steady_kafka_client::codec::Part;
use steady_kafka_client::{ErrorKind, Result};
use steady_kafka_registry::fuzzing::{self, AvroPair, Transcoder};
use steady_kafka_registry::{Frame, Guid, Schema, SchemaType};

use crate::assert_harmless;

const FRAME: u8 = 0;
const REPLY: u8 = 1;
const AVRO: u8 = 2;
const PROTOBUF: u8 = 3;
const JSON_SCHEMA: u8 = 4;
const RESOLUTION: u8 = 5;

/// The name by which the first schema of an input references the second.
const IMPORT: &str = "import";

/// Only a record's own fault is blamed on it, and what is written is read back.
pub fn check(data: &[u8]) {
    let Some((kind, data)) = data.split_first() else {
        return;
    };
    let mut parts = data.splitn(3, |&byte| byte == 0);
    let mut text = || String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (first, second) = (text(), text());
    let payload = parts.next().unwrap_or_default();
    match kind % 6 {
        FRAME => framing::check(data),
        REPLY => reply(data),
        AVRO => transcode(SchemaType::Avro, &first, &second, payload),
        PROTOBUF => transcode(SchemaType::Protobuf, &first, &second, payload),
        JSON_SCHEMA => transcode(SchemaType::Json, &first, &second, payload),
        _ => resolve(&first, &second, payload),
    }
}

/// Each kind of frame and reply, and schemas that use every type, with a value as JSON and encoded.
pub fn seeds() -> Vec<Vec<u8>> {
    let frames = framing::seeds().into_iter();
    let mut seeds = Vec::from_iter(frames.map(|frame| [&[FRAME], &frame[..]].concat()));
    seeds.extend(samples::REPLIES.map(|body| [&[REPLY], body.as_bytes()].concat()));
    seeds.push([&[REPLY], &b"0123ABCD-4567-89ab-cdef-0123456789ab"[..]].concat());
    let input = |kind, first: &str, second: &str, payload: &[u8]| {
        [
            &[kind],
            first.as_bytes(),
            b"\0",
            second.as_bytes(),
            b"\0",
            payload,
        ]
        .concat()
    };
    for (kind, language, examples) in [
        (AVRO, SchemaType::Avro, samples::AVRO),
        (PROTOBUF, SchemaType::Protobuf, samples::PROTOBUF),
        (JSON_SCHEMA, SchemaType::Json, samples::JSON_SCHEMA),
    ] {
        for [schema, import, json] in examples {
            let codec = Codec::new(language, schema, import).unwrap();
            let payloads = [json.as_bytes(), &codec.encode(json).unwrap()];
            seeds.extend(payloads.map(|payload| input(kind, schema, import, payload)));
        }
    }
    for [writer, reader, json] in samples::RESOLUTIONS {
        let datum = Codec::new(SchemaType::Avro, writer, "")
            .unwrap()
            .encode(json)
            .unwrap();
        AvroPair::new(writer, reader)
            .unwrap()
            .resolve(&datum)
            .unwrap()
            .unwrap();
        seeds.push(input(RESOLUTION, writer, reader, &datum));
    }
    seeds
}

fn reply(body: &[u8]) {
    let text = String::from_utf8_lossy(body);
    if let Ok(guid) = text.parse::<Guid>() {
        assert_eq!(guid.to_string(), text.to_ascii_lowercase());
    }
    match fuzzing::read_schema(body) {
        Ok(schema) => {
            let again = fuzzing::read_schema(&fuzzing::write_schema(&schema)).unwrap();
            assert_eq!(again.schema_type(), schema.schema_type());
            assert_eq!(again.text(), schema.text());
            assert_eq!(again.references(), schema.references());
        }
        Err(error) => {
            assert_ne!(error.kind(), ErrorKind::Invalid);
            assert_harmless(error);
        }
    }
    match fuzzing::read_compatibility(body) {
        Ok(answer) => answer.reasons().iter().for_each(assert_harmless),
        Err(error) => assert_harmless(error),
    }
}

/// A compiled schema, and the frame that its records start with.
struct Codec {
    transcoder: Box<dyn Transcoder>,
    frame: Vec<u8>,
}

impl Codec {
    fn new(language: SchemaType, schema: &str, import: &str) -> Result<Self> {
        let import = (!import.is_empty()).then(|| (IMPORT.into(), Schema::new(language, import)));
        let transcoder = fuzzing::compile(Schema::new(language, schema), Vec::from_iter(import))?;
        let mut frame = vec![0, 0, 0, 0, 1];
        // A Protobuf schema can be written only if it has one message, and a zero names that message.
        frame.extend(transcoder.prepare_to_write()?.map(|_| 0));
        Ok(Self { transcoder, frame })
    }

    fn encode(&self, json: &str) -> Result<Vec<u8>> {
        let mut payload = Vec::new();
        let encoded = self.transcoder.encode(json, &mut payload);
        encoded.map(|()| payload)
    }

    fn decode(&self, payload: &[u8]) -> Result<String> {
        let record = [&self.frame, payload].concat();
        self.transcoder
            .decode(Frame::parse(&record, Part::Value, &())?)
    }
}

fn unless_invalid<T>(result: Result<T>) -> Option<T> {
    if let Err(error) = &result {
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert_harmless(error);
    }
    result.ok()
}

/// The payload is tried both as a record's bytes and as JSON to encode.
fn transcode(language: SchemaType, schema: &str, import: &str, payload: &[u8]) {
    let codec = match Codec::new(language, schema, import) {
        Ok(codec) => codec,
        Err(error) => {
            // That kind would make dead letters of all records that name the schema.
            assert_ne!(error.kind(), ErrorKind::Invalid, "{error}");
            return assert_harmless(error);
        }
    };
    let read = unless_invalid(codec.decode(payload));
    let written = unless_invalid(codec.encode(&String::from_utf8_lossy(payload)));
    let read_back =
        written.map(|written| codec.decode(&written).expect("what was written is read"));
    for json in read.into_iter().chain(read_back) {
        serde_json::from_str::<IgnoredAny>(&json).expect("a record is read as JSON");
        assert!(!json.contains(['\n', '\r']), "{json:?}");
        // A reader takes more than a writer does, such as a map with a repeated key.
        if let Some(written) = unless_invalid(codec.encode(&json)) {
            // The entries of a Protobuf map have no order.
            let value = |text: &str| serde_json::from_str::<Value>(text).ok();
            assert_eq!(value(&codec.decode(&written).unwrap()), value(&json));
        }
    }
}

/// A resolved datum is one of the reader's schema, since apache-avro reads it without further checks.
fn resolve(writer: &str, reader: &str, datum: &[u8]) {
    let Ok(pair) = AvroPair::new(writer, reader) else {
        return;
    };
    let is_over_a_limit = |error: &steady_kafka_client::Error| error.to_string().contains("limit");
    match pair.resolve(datum) {
        Some(Ok(resolved)) => {
            let checked = pair.check_as_reader(&resolved);
            assert!(
                checked.as_ref().err().is_none_or(is_over_a_limit),
                "{checked:?}"
            );
        }
        Some(Err(error)) => assert!(!pair.is_lossless() || is_over_a_limit(&error), "{error}"),
        None => {}
    }
}
