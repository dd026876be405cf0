//! Records whose keys and values a [`Codec`](steady_kafka_client::codec::Codec) decodes.
//!
//! These are thin layers: a `message` can decode itself, and the `runner` is built on that.

mod message;
mod runner;

pub use message::Decoded;
