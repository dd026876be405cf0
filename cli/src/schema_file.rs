//! A schema in a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;
use steady_kafka::registry::{Schema, SchemaType};

use crate::exit::{Failure, Result};

const MAX_BYTES: u64 = 4 << 20;

/// What a file does not say of itself.
#[derive(clap::Args)]
pub struct SchemaFile {
    /// The language of the schema's file. By default its name says: .avsc, .proto or .json
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    schema_type: Option<Language>,

    /// What the schema's file calls NAME is this version of this subject; repeatable
    #[arg(long = "reference", value_name = "NAME=SUBJECT:VERSION", value_parser = reference)]
    references: Vec<(String, String, u32)>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Avro,
    Protobuf,
    #[value(alias = "json-schema")]
    Json,
}

impl SchemaFile {
    /// Whether any of these flags was given.
    pub fn is_described(&self) -> bool {
        self.schema_type.is_some() || !self.references.is_empty()
    }

    pub fn read(&self, path: &Path) -> Result<Schema> {
        let mistake = |why| Failure::usage(format!("the schema file {path:?} {why}"));
        let text = read_text(path).map_err(mistake)?;
        let schema_type = match self.schema_type {
            Some(Language::Avro) => SchemaType::Avro,
            Some(Language::Protobuf) => SchemaType::Protobuf,
            Some(Language::Json) => SchemaType::Json,
            None => type_by_name(path, &text).ok_or_else(|| {
                mistake("does not end in .avsc, .proto or .json. Give --schema-type".into())
            })?,
        };
        if schema_type != SchemaType::Protobuf {
            serde_json::from_str::<Value>(&text)
                .map_err(|why| mistake(format!("is not JSON: {why}")))?;
        }
        let references = self.references.iter();
        Ok(references.fold(
            Schema::new(schema_type, text),
            |schema, (name, subject, version)| schema.reference(name, subject, *version),
        ))
    }
}

/// The same text however an editor has saved it, since some registries compare schemas as text.
fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|why| format!("cannot be read: {why}"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("is over the limit of {} MiB", MAX_BYTES >> 20));
    }
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    let text = text.filter(|text| !text.contains('\0'));
    match text.ok_or("is not text. Save it as UTF-8")?.trim() {
        "" => Err("is empty".into()),
        text => Ok(text.replace("\r\n", "\n")),
    }
}

/// Avro schemas are often saved as `.json` too. No JSON Schema has the type of a named Avro schema.
fn type_by_name(path: &Path, text: &str) -> Option<SchemaType> {
    let is_avro = |json: Value| matches!(json["type"].as_str(), Some("record" | "enum" | "fixed"));
    match &*path.extension()?.to_str()?.to_ascii_lowercase() {
        "avsc" => Some(SchemaType::Avro),
        "proto" => Some(SchemaType::Protobuf),
        "json" if serde_json::from_str(text).is_ok_and(is_avro) => Some(SchemaType::Avro),
        "json" => Some(SchemaType::Json),
        _ => None,
    }
}

fn reference(text: &str) -> Result<(String, String, u32), &'static str> {
    let parts = || {
        let (name, rest) = text.split_once('=')?;
        let (subject, version) = rest.rsplit_once(':')?;
        Some((name.into(), subject.into(), version.parse().ok()?))
    };
    parts().ok_or("give a name, a subject and its version, as in item.proto=item:3")
}
