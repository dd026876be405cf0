//! The Kafka wire protocol for steady-kafka, without I/O.
//!
//! - [`messages`] declares the requests and responses, in every version from Kafka 0.9 to 4.4.
//! - [`frame`] puts them behind their headers and takes them out again.
//!
//! No input makes a decoder panic, and no count is believed before the bytes to back it are there.

#![deny(clippy::indexing_slicing)]

mod api;
mod error;
mod error_code;
mod field;
pub mod frame;
mod ids;
pub mod messages;
#[cfg(any(test, feature = "reflect"))]
pub mod reflect;
mod schema;
mod wire;

pub use api::{ApiKey, Message, Request, VersionRange};
pub use error::{DecodeError, EncodeError};
pub use error_code::{ErrorCode, RetryClass};
pub use ids::{BrokerId, LeaderEpoch, ProducerEpoch, ProducerId, TopicId};
