//! Sending keys and values that a [`Codec`](crate::codec::Codec) encodes.
//!
//! A `record` is encoded on the caller's task, and then sent as any other is. A `topic` holds the
//! two codecs, and waits for them while a service that they need is down.

mod producer;
mod record;
mod topic;
mod transaction;

pub use producer::TypedProducer;
pub use record::TypedRecord;
pub use topic::TypedTopic;
