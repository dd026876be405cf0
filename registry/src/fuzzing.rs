//! Entry points to the private parsers, for the fuzz targets.
//!
//! Only the `fuzzing` feature compiles them, and no feature of `steady-kafka` turns it on.

use steady_kafka_client::Result;

pub use crate::avro::fuzzing::AvroPair;
pub use crate::format::Transcoder;

use crate::references::Resolved;
use crate::reply::{self, CompatibilityReply, SchemaReply};
use crate::{Compatibility, Dynamic, Format, Schema, SchemaType};

/// The schema in a registry's reply.
pub fn read_schema(body: &[u8]) -> Result<Schema> {
    reply::parse::<SchemaReply>(body)?.schema(SchemaType::Avro, "subject")
}

/// The body of a request that holds `schema`.
pub fn write_schema(schema: &Schema) -> Vec<u8> {
    reply::body_for(schema).into()
}

/// A registry's answer to a test of compatibility.
pub fn read_compatibility(body: &[u8]) -> Result<Compatibility> {
    reply::parse::<CompatibilityReply>(body).map(Into::into)
}

/// Compiles a schema with the schemas that it references, by name.
pub fn compile(schema: Schema, imports: Vec<(String, Schema)>) -> Result<Box<dyn Transcoder>> {
    Dynamic::default().reader(&Resolved { schema, imports }, None)
}
