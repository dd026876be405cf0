//! JSON Schema records as JSON text. Members keep their order, and numbers their digits.

use steady_kafka_client::Result;
use steady_kafka_client::codec::invalid;

use super::text::compact;
use super::validator::{self, Validator};
use crate::format::Transcoder;
use crate::framing::Frame;
use crate::references::Resolved;

pub(crate) struct JsonTranscoder {
    validator: Validator,
    schema: Resolved,
}

impl JsonTranscoder {
    pub(crate) fn new(schema: &Resolved) -> Result<Self> {
        let (validator, schema) = (Validator::new(schema)?, schema.clone());
        Ok(Self { validator, schema })
    }
}

impl Transcoder for JsonTranscoder {
    fn encode(&self, json: &str, buffer: &mut Vec<u8>) -> Result<()> {
        self.validator.check(json.as_bytes())?;
        buffer.extend(compact(json.as_bytes()));
        Ok(())
    }

    fn decode(&self, frame: Frame<'_>) -> Result<String> {
        self.validator.check(frame.payload())?;
        String::from_utf8(compact(frame.payload()).collect()).map_err(invalid)
    }

    fn record_name(&self) -> Option<String> {
        validator::title(&self.schema).ok()?
    }

    fn is_same(&self, other: &Resolved) -> bool {
        validator::is_same(&self.schema, other)
    }
}
