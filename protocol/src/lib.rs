//! The Kafka wire protocol for steady-kafka, without I/O.
//!
//! This crate is internal, and its API may change in any release.
//!
//! - [`messages`] declares the requests and responses, in every version from Kafka 0.9 to 4.4.
//! - [`frame`] puts them behind their headers and takes them out again.
//! - [`record`] writes and reads batches of records in all three formats, and [`compression`]
//!   has their codecs.
//! - [`produce_writer`] and [`fetch_stream`] move batches in and out of frames without a copy.
//!
//! No input makes a decoder panic, and no count is believed before the bytes to back it are there.

#![deny(clippy::indexing_slicing)]

mod api;
pub mod compression;
mod error;
mod error_code;
pub mod fetch_stream;
mod field;
pub mod frame;
mod ids;
pub mod messages;
pub mod produce_writer;
pub mod record;
#[cfg(any(test, feature = "reflect"))]
pub mod reflect;
mod schema;
#[cfg(test)]
mod tests;
mod wire;

pub use api::{ApiKey, Message, Request, VersionRange};
pub use error::{DecodeError, EncodeError};
pub use error_code::{ErrorCode, RetryClass, code};
pub use field::Room;
pub use ids::{BrokerId, ClientInstanceId, LeaderEpoch, ProducerEpoch, ProducerId, TopicId};
