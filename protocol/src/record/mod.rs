//! Batches of records, in formats 0, 1 and 2.
//!
//! To write, fill a [`BatchBuilder`], compress its body if you like, and put a [`BatchHeader`]
//! before it. [`legacy::encode`] turns the same records into an older format.
//!
//! To read, cut a [`RawBatch`] from a log and open it. That checks everything once, so reading
//! the [`Records`] cannot fail. Their offsets always increase, even if their producer's did not.
//!
//! ```
//! use bytes::Bytes;
//! use steady_kafka_protocol::compression::{Codec, Decompressor};
//! use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, RawBatch};
//!
//! let mut builder = BatchBuilder::new(Vec::new());
//! builder.push(1_700_000_000_000, Some(b"key"), Some(b"value"), std::iter::empty());
//! let (body, summary) = builder.finish();
//! let header = BatchHeader::new(summary, Codec::None).encode(&body);
//! let mut log = Bytes::from([&header[..], &body].concat());
//!
//! let batch = RawBatch::split(&mut log)?.expect("a whole batch");
//! let records = batch.open(&mut Decompressor::default(), 1 << 20)?;
//! let values: Vec<_> = records.iter(records.all()).map(|record| record.value()).collect();
//! assert_eq!(values, [Some(&b"value"[..])]);
//! # Ok::<(), steady_kafka_protocol::record::BatchError>(())
//! ```

mod batch;
mod builder;
mod header;
mod irregular;
mod keys;
pub mod legacy;
mod records;
mod varint;
mod view;

pub use batch::{ControlKind, RawBatch};
pub(crate) use batch::{PREFIX_LEN, entry_size};
pub use builder::{BatchBuilder, BatchSummary};
pub use header::BatchHeader;
pub use keys::leading_keys;
pub use records::{Iter, Records, Slot, Span};
pub use view::{Headers, RecordRef};

pub use crate::error::BatchError;

/// What the protocol sends for a record without a timestamp.
const NO_TIMESTAMP: i64 = -1;
