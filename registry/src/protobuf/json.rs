//! Any message, to and from Protobuf's canonical JSON.

use std::io;

use prost::Message;
use prost_reflect::{
    Cardinality, DynamicMessage, FileDescriptor, MessageDescriptor, ReflectMessage, Value,
};
use serde::Serialize;
use serde_json::ser::Formatter;
use steady_kafka_client::Result;
use steady_kafka_client::codec::invalid;

use super::compile::compile;
use super::messages;
use super::shape::Shape;
use crate::format::Transcoder;
use crate::framing::Frame;
use crate::references::Resolved;

/// Two bytes of a payload can take about a hundred in memory.
const MAX_PAYLOAD: usize = 16 << 20;
const MAX_JSON: usize = 128 << 20;
/// prost stops at 100 messages, but starts to count again inside each `Any`.
const MAX_OBJECT_DEPTH: usize = 128;

pub(crate) struct ProtobufJson {
    file: FileDescriptor,
    /// The message to write. Reading needs none.
    message: Result<MessageDescriptor>,
}

impl ProtobufJson {
    pub fn new(resolved: &Resolved, message: Option<&str>) -> Result<Self> {
        let file = compile(resolved)?;
        let message = messages::named(&file, message);
        Ok(Self { file, message })
    }
}

impl Transcoder for ProtobufJson {
    fn encode(&self, json: &str, buffer: &mut Vec<u8>) -> Result<()> {
        within_limit(json.len(), MAX_JSON)?;
        let mut parser = serde_json::Deserializer::from_str(json);
        let message = DynamicMessage::deserialize(self.message.clone()?, &mut parser);
        let message = message.map_err(invalid)?;
        parser.end().map_err(invalid)?;
        check_required(&message)?;
        within_limit(message.encoded_len(), MAX_PAYLOAD)?;
        message.encode(buffer).map_err(invalid)
    }

    fn decode(&self, frame: Frame<'_>) -> Result<String> {
        let (indexes, payload) = frame.protobuf_payload()?;
        within_limit(payload.len(), MAX_PAYLOAD)?;
        let message = DynamicMessage::decode(messages::at(&self.file, indexes)?, payload);
        let mut json = serde_json::Serializer::with_formatter(Capped(Vec::new()), Shallow(0));
        (message.map_err(invalid)?.serialize(&mut json)).map_err(invalid)?;
        String::from_utf8(json.into_inner().0).map_err(invalid)
    }

    fn record_name(&self) -> Option<String> {
        Some(self.message.as_ref().ok()?.full_name().into())
    }

    fn is_same(&self, other: &Resolved) -> bool {
        self.message
            .as_ref()
            .is_ok_and(|own| super::has_same(other, own.full_name(), &Shape::of([own.clone()])))
    }

    fn prepare_to_write(&self) -> Result<Option<Vec<u32>>> {
        Ok(Some(messages::indexes_of(&self.message.clone()?)))
    }
}

fn within_limit(len: usize, limit: usize) -> Result<()> {
    match len <= limit {
        true => Ok(()),
        false => Err(invalid(format_args!("it is over {} MiB", limit >> 20))),
    }
}

/// prost writes a message without a required field, which Java and C++ then refuse to read.
fn check_required(message: &DynamicMessage) -> Result<()> {
    fn check_value(value: &Value) -> Result<()> {
        match value {
            Value::Message(inner) => check_required(inner),
            Value::List(items) => items.iter().try_for_each(check_value),
            Value::Map(entries) => entries.values().try_for_each(check_value),
            _ => Ok(()),
        }
    }
    for field in message.descriptor().fields() {
        if field.cardinality() == Cardinality::Required && !message.has_field(&field) {
            return Err(invalid(format_args!("{} is required", field.full_name())));
        }
    }
    message
        .fields()
        .try_for_each(|(_, value)| check_value(value))
}

/// A buffer that refuses to grow past [`MAX_JSON`].
struct Capped(Vec<u8>);

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_JSON {
            return Err(io::Error::other(format!(
                "its JSON is over {} MiB",
                MAX_JSON >> 20
            )));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Compact JSON that counts how many objects are open.
struct Shallow(usize);

impl Formatter for Shallow {
    fn begin_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.0 += 1;
        if self.0 > MAX_OBJECT_DEPTH {
            return Err(io::Error::other(format!(
                "it nests over {MAX_OBJECT_DEPTH} deep"
            )));
        }
        writer.write_all(b"{")
    }

    fn end_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.0 -= 1;
        writer.write_all(b"}")
    }
}
