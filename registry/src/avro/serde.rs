//! apache-avro's serde reader and writer, together with the schema that they borrow.

use apache_avro::Schema;
use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use steady_kafka_client::codec::invalid;
use steady_kafka_client::internal::printable;
use steady_kafka_client::{Error, ErrorKind, Result};

use super::tree::{self, Kind, Logical, Tree};
use crate::format::uncompilable;
use crate::references::Resolved;

type Halves<'s> = (GenericDatumReader<'s>, GenericDatumWriter<'s>);

self_cell::self_cell!(
    struct Cell {
        owner: Schema,
        #[covariant]
        dependent: Halves,
    }
);

/// Turns serde's types into data of the codec's own schema, and back.
pub(super) struct Mapping(Cell);

impl Mapping {
    pub(super) fn new(own: &Resolved, tree: &Tree) -> Result<Self> {
        // A `Uuid` is text only in a format that calls itself readable.
        let is_readable = (tree.nodes().iter())
            .any(|node| node.logical == Some(Logical::Uuid) && matches!(node.kind, Kind::String));
        let all = gather(own)?;
        let cell = Cell::try_new(Schema::parse(all).map_err(uncompilable)?, |all| {
            let root = match all {
                Schema::Record(record) => record.fields.last().map_or(all, |last| &last.schema),
                _ => all,
            };
            let names = ResolvedSchema::new(all)?;
            let reader = GenericDatumReader::builder(root)
                .resolved_writer_schemata(names.clone())
                .human_readable(is_readable);
            let writer = GenericDatumWriter::builder(root)
                .resolved_schemata(names)
                .human_readable(is_readable);
            Ok::<_, apache_avro::Error>((reader.build()?, writer.build()?))
        });
        cell.map(Self).map_err(uncompilable)
    }

    /// Reads a datum that has passed the scan.
    #[inline]
    pub(super) fn read<T: DeserializeOwned>(&self, mut datum: &[u8]) -> Result<T> {
        let (reader, _) = self.0.borrow_dependent();
        reader.read_deser(&mut datum).map_err(mismatch::<T>)
    }

    #[inline]
    pub(super) fn write<T: Serialize>(&self, value: &T, buffer: &mut Vec<u8>) -> Result<()> {
        let (_, writer) = self.0.borrow_dependent();
        writer
            .write_ser(buffer, value)
            .map(drop)
            .map_err(mismatch::<T>)
    }
}

/// Makes schemas the fields of one record, so that each sees all that the earlier ones define.
/// `Schema::parse_list` takes only named schemas, and parses them in a random order.
fn gather(own: &Resolved) -> Result<Value> {
    let mut fields = Vec::new();
    for (index, text) in tree::texts(own).enumerate() {
        let schema: Value = serde_json::from_str(text).map_err(uncompilable)?;
        fields.push(json!({"name": format!("_{index}"), "type": schema}));
    }
    Ok(json!({"type": "record", "name": "_SteadyKafkaSchemas", "fields": fields}))
}

#[cold]
fn mismatch<T>(error: apache_avro::Error) -> Error {
    let name = std::any::type_name::<T>();
    // The datum is right for the codec's own schema, so these must not make a dead letter of it.
    let why = match error.details() {
        Details::DeserializeSchemaAware {
            value_type, value, ..
        } if value.starts_with("Expected") => format!("for a {value_type}: {value}"),
        Details::DeserializeValue(why) if is_about_names(why) => printable(why),
        _ => return invalid(format_args!("as {name}: {error}")),
    };
    let what = format!("{name} does not match the codec's own schema: {why}");
    Error::new(ErrorKind::Config, what)
}

/// Whether serde says that the type has other fields or symbols than it was given, which come from
/// the schema. serde tells that only in words. A parser of text within a field would add a position.
fn is_about_names(why: &str) -> bool {
    let starts = ["missing field `", "unknown field `", "unknown variant `"];
    starts.iter().any(|start| why.starts_with(start)) && why.ends_with('`')
}
