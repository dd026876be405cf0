//! `consume -s`: keys and values as JSON, by the schemas that they name in a registry.
//!
//! Only what is printed or given to a command is decoded. A retry or a dead letter has the bytes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use steady_kafka::codec::Part;
use steady_kafka::registry::{Dynamic, SchemaCodec};
use steady_kafka::{Error, ErrorKind, MessageRef};

use super::shown::Shown;
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::registry::RegistryUrl;

#[derive(clap::Args)]
#[command(next_help_heading = "Schema registry")]
#[group(id = "decode_flags")]
pub struct Args {
    /// Decode Avro, Protobuf or JSON Schema to JSON: key=registry or value=registry; repeatable
    ///
    /// `registry` alone decodes both. kcat's `avro` means the same as `registry`.
    #[arg(short = 's', long, value_name = "PART=registry", value_parser = parts)]
    decode: Vec<&'static [Part]>,

    #[command(flatten)]
    registry: RegistryUrl,
}

impl Args {
    /// Does no network I/O.
    pub fn decoder(&self, connection: &Connection) -> Result<Decoder> {
        if self.decode.is_empty() {
            return match self.registry.is_given() {
                true => Err(Failure::usage(
                    "-r decodes nothing by itself: add -s value=registry, or -s key=registry",
                )),
                false => Ok(Decoder::default()),
            };
        }
        let (registry, parts) = (self.registry.open(connection)?, self.decode.concat());
        let codec = |part| parts.contains(&part).then(|| registry.dynamic());
        Ok(Decoder {
            key: codec(Part::Key),
            value: codec(Part::Value),
            has_worked: AtomicBool::new(false),
        })
    }
}

fn parts(text: &str) -> Result<&'static [Part], &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "registry" | "avro" => Ok(&[Part::Key, Part::Value]),
        "key=registry" | "key=avro" => Ok(&[Part::Key]),
        "value=registry" | "value=avro" => Ok(&[Part::Value]),
        _ => Err("give key=registry, value=registry, or registry for both"),
    }
}

/// By default it leaves every record as it is.
#[derive(Default)]
pub struct Decoder {
    key: Option<SchemaCodec<Dynamic>>,
    value: Option<SchemaCodec<Dynamic>>,
    has_worked: AtomicBool,
}

/// Whose fault it is that a record was not decoded.
pub enum Undecoded {
    /// The record's. Another attempt would not help.
    Invalid(Error),
    /// The registry's, for now.
    Outage(Error),
    /// That of the flags, the properties or the schema. It ends the command, and skips nothing.
    Setup(Error),
}

impl Decoder {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.key.is_some() || self.value.is_some()
    }

    pub fn decodes_keys(&self) -> bool {
        self.key.is_some()
    }

    /// Waits only for a schema that it has not seen. It is safe to cancel.
    pub async fn decode<'a>(&self, message: MessageRef<'a>) -> Result<Shown<'a>, Undecoded> {
        let (mut key, mut value) = (None, None);
        if let Some(codec) = &self.key {
            key = self.judge(Box::pin(message.decode_key(codec)).await)?;
        }
        if let Some(codec) = &self.value {
            value = self.judge(Box::pin(message.decode_value(codec)).await)?;
        }
        Ok(Shown {
            message,
            key,
            value,
        })
    }

    /// A refused login or a wrong page is likely a mistake at first, and an outage once it has worked.
    fn judge(&self, decoded: Result<Option<String>, Error>) -> Result<Option<String>, Undecoded> {
        if let Ok(Some(_)) = decoded {
            self.has_worked.store(true, Relaxed);
        }
        decoded.map_err(|error| match error.kind() {
            ErrorKind::Invalid => Undecoded::Invalid(error),
            ErrorKind::Unsupported => Undecoded::Setup(error),
            _ if error.is_retriable() || self.has_worked.load(Relaxed) => Undecoded::Outage(error),
            _ => Undecoded::Setup(error),
        })
    }
}
