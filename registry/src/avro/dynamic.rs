//! Avro records as JSON text.

use steady_kafka_client::Result;
use steady_kafka_client::codec::invalid;

use super::same::is_same;
use super::tree::Tree;
use super::{from_json, payload, to_json};
use crate::format::Transcoder;
use crate::framing::Frame;
use crate::references::Resolved;

pub(crate) struct AvroTranscoder(Tree);

impl AvroTranscoder {
    pub(crate) fn new(schema: &Resolved) -> Result<Self> {
        Tree::compile(schema).map(Self)
    }
}

impl Transcoder for AvroTranscoder {
    fn encode(&self, json: &str, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        from_json::encode(&self.0, json, buffer).map_err(invalid)?;
        if payload::has_no_length(&self.0) {
            payload::remove_length(buffer, start).map_err(invalid)?;
        }
        Ok(())
    }

    fn decode(&self, frame: Frame<'_>) -> Result<String> {
        to_json::decode(&self.0, &payload::to_datum(&self.0, frame.payload())).map_err(invalid)
    }

    fn record_name(&self) -> Option<String> {
        self.0.name().map(String::from)
    }

    fn is_same(&self, other: &Resolved) -> bool {
        Tree::compile(other).is_ok_and(|other| is_same(&self.0, &other))
    }
}
