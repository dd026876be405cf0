//! What a schema language must supply. The codec does everything else, once for all of them.

use steady_kafka_client::{Error, ErrorKind, Result};

use crate::framing::Frame;
use crate::references::Resolved;
use crate::schema::SchemaType;

/// A schema language, and the Rust type that it is read into. Only this crate implements it.
pub trait Format: Clone + Send + Sync + 'static {
    /// What is encoded.
    type Borrowed: Sync + ?Sized;
    /// What is decoded.
    type Owned: Send + 'static;

    /// A registered schema, compiled for encoding.
    #[doc(hidden)]
    type Writer: Send + Sync + 'static;
    /// A record's schema, compiled for decoding.
    #[doc(hidden)]
    type Reader: Send + Sync + 'static;

    /// The only language that it takes, if there is one. No method sees a schema in another.
    #[doc(hidden)]
    const SCHEMA_TYPE: Option<SchemaType>;

    /// The schema that comes with the Rust type, unless the codec was given one. Any `imports` are
    /// registered under their own names. Without any, the schema's references are fetched.
    #[doc(hidden)]
    fn own_schema(&self) -> Result<Option<Resolved>> {
        Ok(None)
    }

    /// The full name of the type, for the subject strategies that use it.
    #[doc(hidden)]
    fn record_name(&self, own: Option<&Resolved>) -> Result<Option<String>>;

    /// Whether `registered` means the same as the codec's own schema, although its text differs.
    #[doc(hidden)]
    fn is_same(&self, own: &Resolved, registered: &Resolved) -> bool;

    /// Compiles the schema that records will name, and makes sure that values can be written under
    /// it. It is not `own` if the codec writes with the latest version or with a fixed id.
    #[doc(hidden)]
    fn writer(&self, schema: &Resolved, own: Option<&Resolved>) -> Result<Self::Writer>;

    /// What follows the id in a frame. Only Protobuf has that.
    #[doc(hidden)]
    fn message_indexes(_writer: &Self::Writer) -> Option<&[u32]> {
        None
    }

    /// How much room to make for the payload, in the same allocation as for the frame.
    #[doc(hidden)]
    fn size_hint(_value: &Self::Borrowed) -> usize {
        128
    }

    /// Appends the payload to `buffer`, which may hold the frame.
    #[doc(hidden)]
    fn encode(
        &self,
        writer: &Self::Writer,
        value: &Self::Borrowed,
        buffer: &mut Vec<u8>,
    ) -> Result<()>;

    /// Compiles the schema that a record names. An `Invalid` error says that such records are not
    /// what the program reads, and fails them. [`uncompilable`] is for a schema that cannot be used.
    #[doc(hidden)]
    fn reader(&self, schema: &Resolved, own: Option<&Resolved>) -> Result<Self::Reader>;

    /// Reads the payload. The codec adds the schema's id to an error.
    #[doc(hidden)]
    fn decode(&self, reader: &Self::Reader, frame: Frame<'_>) -> Result<Self::Owned>;
}

/// One compiled schema, which turns payloads into JSON text and back.
pub trait Transcoder: Send + Sync {
    /// Appends the payload for one JSON value to `buffer`.
    fn encode(&self, json: &str, buffer: &mut Vec<u8>) -> Result<()>;

    /// The payload as JSON, on one line.
    fn decode(&self, frame: Frame<'_>) -> Result<String>;

    /// The full name of the type that is written.
    fn record_name(&self) -> Option<String>;

    /// Whether the schema means the same as this other one, which is in the same language.
    fn is_same(&self, other: &Resolved) -> bool;

    /// Makes sure that values can be written, and gives Protobuf's message indexes.
    fn prepare_to_write(&self) -> Result<Option<Vec<u32>>> {
        Ok(None)
    }
}

/// The error for a schema that a registry took and this client cannot. It is no record's fault.
pub(crate) fn uncompilable(why: impl std::fmt::Display) -> Error {
    let why = steady_kafka_client::internal::printable(&why.to_string());
    Error::new(
        ErrorKind::Unsupported,
        format!("it does not compile: {why}"),
    )
}
