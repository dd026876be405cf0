//! A client of Confluent's schema registry API, and codecs for the records that name its schemas.
//!
//! Build one [`Registry`], and make a [`SchemaCodec`] from it for each kind of key or value. The
//! features `avro`, `protobuf` and `json-schema` each add a format.

#[cfg(feature = "avro")]
mod avro;
mod builder;
mod cache;
mod codec;
mod dynamic;
mod format;
mod framing;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod health;
#[cfg(feature = "json-schema")]
mod json;
#[cfg(feature = "protobuf")]
mod protobuf;
mod references;
mod registry;
mod reply;
mod schema;
mod subject;
mod transport;

/// The release of apache-avro whose `AvroSchema` [`Registry::avro`] takes.
#[cfg(feature = "avro")]
pub use apache_avro;
#[cfg(feature = "avro")]
pub use avro::Avro;
pub use builder::RegistryBuilder;
pub use codec::SchemaCodec;
pub use dynamic::Dynamic;
pub use format::Format;
pub use framing::{Frame, Framing, MessageIndexes};
pub use health::RegistryHealth;
#[cfg(feature = "json-schema")]
pub use json::JsonSchema;
/// The release of prost whose messages [`Registry::protobuf`] takes.
#[cfg(feature = "protobuf")]
pub use prost;
#[cfg(feature = "protobuf")]
pub use protobuf::Protobuf;
pub use registry::Registry;
pub use schema::{
    Compatibility, Guid, Reference, RegisteredSchema, Schema, SchemaId, SchemaType, Version,
};
pub use subject::SubjectStrategy;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
