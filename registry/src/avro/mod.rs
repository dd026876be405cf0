//! Avro.
//!
//! apache-avro maps serde's types. What it lacks is here, on a `tree` of the schema: a `scan` that
//! bounds a datum before it is read, `resolve` for data of another schema, and JSON without loss.

mod decimal;
mod dynamic;
mod fault;
mod from_json;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod json;
mod limits;
mod parse;
mod payload;
mod resolve;
mod same;
mod scan;
mod serde;
mod time;
mod to_json;
mod tree;
mod typed;
mod wire;

pub(crate) use dynamic::AvroTranscoder;
pub use typed::Avro;

#[cfg(test)]
mod tests;
