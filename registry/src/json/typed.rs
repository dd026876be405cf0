//! JSON Schema records as serde types.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use steady_kafka_client::codec::invalid;
use steady_kafka_client::{Error, Result};

use super::validator::{self, Validator};
use crate::codec::SchemaCodec;
use crate::format::Format;
use crate::framing::Frame;
use crate::references::Resolved;
use crate::registry::Registry;
use crate::schema::SchemaType;

/// The format of [`Registry::json_schema`].
///
/// ```no_run
/// # use steady_kafka_client::{Producer, Result, codec};
/// # use steady_kafka_registry::Registry;
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     id: i64,
/// }
///
/// # async fn example(registry: Registry, producer: Producer) -> Result<()> {
/// let json = registry.json_schema::<Order>().latest();
/// let orders = producer.typed("orders", codec::Utf8, json).await?;
/// orders.send("o-17", &Order { id: 17 }).await?;
/// # Ok(()) }
/// ```
pub struct JsonSchema<T> {
    validates_reads: bool,
    value: PhantomData<fn() -> T>,
}

impl Registry {
    /// A JSON Schema codec for a serde type. It validates what it writes, and validates what it
    /// reads against the schema that the record names.
    ///
    /// To write, it needs a [`schema`](SchemaCodec::schema) of its own, or the
    /// [`latest`](SchemaCodec::latest) version, or an [`id`](SchemaCodec::id).
    pub fn json_schema<T>(&self) -> SchemaCodec<JsonSchema<T>>
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let (validates_reads, value) = (true, PhantomData);
        SchemaCodec::new(
            self,
            JsonSchema {
                validates_reads,
                value,
            },
        )
    }
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> SchemaCodec<JsonSchema<T>> {
    /// Reads whatever fits `T`, even if it breaks the schema that it names. Java's serializer
    /// writes such records unless `json.fail.invalid.schema` is set.
    pub fn read_without_validation(self) -> Self {
        self.with_format(|format| format.validates_reads = false)
    }
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Format for JsonSchema<T> {
    type Borrowed = T;
    type Owned = T;
    type Writer = Validator;
    type Reader = Option<Validator>;

    const SCHEMA_TYPE: Option<SchemaType> = Some(SchemaType::Json);

    fn record_name(&self, own: Option<&Resolved>) -> Result<Option<String>> {
        own.map_or(Ok(None), validator::title)
    }

    fn is_same(&self, own: &Resolved, registered: &Resolved) -> bool {
        validator::is_same(own, registered)
    }

    fn writer(&self, schema: &Resolved, _: Option<&Resolved>) -> Result<Validator> {
        Validator::new(schema)
    }

    #[inline]
    fn encode(&self, writer: &Validator, value: &T, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        serde_json::to_writer(&mut *buffer, value).map_err(mismatch::<T>)?;
        writer.check(&buffer[start..])
    }

    fn reader(&self, schema: &Resolved, _: Option<&Resolved>) -> Result<Option<Validator>> {
        (self.validates_reads.then(|| Validator::new(schema))).transpose()
    }

    #[inline]
    fn decode(&self, reader: &Option<Validator>, frame: Frame<'_>) -> Result<T> {
        if let Some(validator) = reader {
            validator.check(frame.payload())?;
        }
        serde_json::from_slice(frame.payload()).map_err(mismatch::<T>)
    }
}

#[cold]
fn mismatch<T>(error: serde_json::Error) -> Error {
    invalid(format_args!("as {}: {error}", std::any::type_name::<T>()))
}

impl<T> Clone for JsonSchema<T> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<T> fmt::Debug for JsonSchema<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JsonSchema<{}>", std::any::type_name::<T>())
    }
}
