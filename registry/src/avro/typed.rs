//! Avro records as serde types.

use std::fmt;
use std::marker::PhantomData;

use apache_avro::AvroSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use steady_kafka_client::codec::invalid;
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Result};

use super::resolve::Resolution;
use super::same::is_same;
use super::serde::Mapping;
use super::tree::Tree;
use super::{payload, scan};
use crate::codec::SchemaCodec;
use crate::format::{Format, uncompilable};
use crate::framing::Frame;
use crate::references::Resolved;
use crate::registry::Registry;
use crate::schema::{Schema, SchemaType};

/// The format of [`Registry::avro`] and [`Registry::avro_with`].
///
/// `T` maps to the codec's own schema as the crate `apache-avro` says. In particular a struct has the
/// name of its record, without the namespace. A record of another schema is first resolved to the
/// codec's own, as Avro's specification says.
///
/// ```no_run
/// # use steady_kafka_client::{Producer, Result, codec};
/// # use steady_kafka_registry::Registry;
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     id: i64,
/// }
///
/// const SCHEMA: &str =
///     r#"{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}"#;
///
/// # async fn example(registry: Registry, producer: Producer) -> Result<()> {
/// let avro = registry.avro_with::<Order>(SCHEMA).register();
/// let orders = producer.typed("orders", codec::Utf8, avro).await?;
/// orders.send("o-17", &Order { id: 17 }).await?;
/// # Ok(()) }
/// ```
pub struct Avro<T> {
    derived: Option<fn() -> apache_avro::Schema>,
    value: PhantomData<fn() -> T>,
}

impl Registry {
    /// An Avro codec for a type that derives its schema, with `apache_avro::AvroSchema`.
    pub fn avro<T>(&self) -> SchemaCodec<Avro<T>>
    where
        T: AvroSchema + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        SchemaCodec::new(self, Avro::new(Some(T::get_schema)))
    }

    /// An Avro codec for a serde type that has this schema, such as the text of an `.avsc` file.
    /// [`SchemaCodec::schema`] takes one with references.
    pub fn avro_with<T>(&self, schema: impl AsRef<str>) -> SchemaCodec<Avro<T>>
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        SchemaCodec::new(self, Avro::new(None)).schema(Schema::avro(schema))
    }
}

impl<T> Avro<T> {
    fn new(derived: Option<fn() -> apache_avro::Schema>) -> Self {
        let value = PhantomData;
        Self { derived, value }
    }
}

/// The way between a serde type and the data of one registered schema, in one direction.
pub struct Bridge {
    mapping: Mapping,
    /// The schema of the data that is resolved: the codec's own for writing, the record's for reading.
    source: Tree,
    resolution: Resolution,
    /// Whether the registered schema is one whose payloads lack their length.
    has_no_length: bool,
}

impl Bridge {
    #[inline]
    fn read<T: DeserializeOwned>(&self, payload: &[u8]) -> Result<T> {
        let datum = payload::to_datum(&self.source, payload);
        scan::check(&self.source, &datum).map_err(invalid)?;
        if !self.resolution.changes_bytes() {
            return self.mapping.read(&datum);
        }
        let mut resolved = Vec::with_capacity(datum.len() + 32);
        self.resolution
            .apply(&self.source, &datum, &mut resolved)
            .map_err(invalid)?;
        self.mapping.read(&resolved)
    }

    #[inline]
    fn write<T: Serialize>(&self, value: &T, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        self.mapping.write(value, buffer)?;
        if self.resolution.changes_bytes() {
            let datum = buffer.split_off(start);
            scan::check(&self.source, &datum).map_err(invalid)?;
            self.resolution
                .apply(&self.source, &datum, buffer)
                .map_err(invalid)?;
        }
        if self.has_no_length {
            payload::remove_length(buffer, start).map_err(invalid)?;
        }
        Ok(())
    }
}

fn required(own: Option<&Resolved>) -> Result<&Resolved> {
    own.ok_or_else(|| Error::new(ErrorKind::Config, "the codec has no schema of its own"))
}

fn compile_own(own: Option<&Resolved>) -> Result<(Tree, Mapping)> {
    let own = required(own)?;
    let compiled = Tree::compile(own).and_then(|tree| {
        let mapping = Mapping::new(own, &tree)?;
        Ok((tree, mapping))
    });
    compiled.map_err(|error| error.context("the codec's own schema"))
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Format for Avro<T> {
    type Borrowed = T;
    type Owned = T;
    type Writer = Bridge;
    type Reader = Bridge;

    const SCHEMA_TYPE: Option<SchemaType> = Some(SchemaType::Avro);

    fn own_schema(&self) -> Result<Option<Resolved>> {
        let text = self.derived.map(|derive| serde_json::to_string(&derive()));
        let text = text.transpose().map_err(uncompilable)?;
        Ok(text.map(|text| Schema::avro(text).into()))
    }

    fn record_name(&self, own: Option<&Resolved>) -> Result<Option<String>> {
        Ok(Tree::compile(required(own)?)?.name().map(String::from))
    }

    fn is_same(&self, own: &Resolved, registered: &Resolved) -> bool {
        let both = Tree::compile(own).ok().zip(Tree::compile(registered).ok());
        both.is_some_and(|(own, registered)| is_same(&own, &registered))
    }

    fn writer(&self, schema: &Resolved, own: Option<&Resolved>) -> Result<Bridge> {
        let ((source, mapping), target) = (compile_own(own)?, Tree::compile(schema)?);
        let resolution = Resolution::new(&source, &target);
        if let Some(loss) = resolution.loss() {
            return Err(invalid(format_args!(
                "as a reader, it cannot hold all that the codec's own schema writes: {loss}"
            )));
        }
        Ok(Bridge {
            mapping,
            has_no_length: payload::has_no_length(&target),
            source,
            resolution,
        })
    }

    #[inline]
    fn encode(&self, writer: &Bridge, value: &T, buffer: &mut Vec<u8>) -> Result<()> {
        writer.write(value, buffer)
    }

    fn reader(&self, schema: &Resolved, own: Option<&Resolved>) -> Result<Bridge> {
        let ((target, mapping), source) = (compile_own(own)?, Tree::compile(schema)?);
        Ok(Bridge {
            mapping,
            resolution: Resolution::new(&source, &target),
            has_no_length: payload::has_no_length(&source),
            source,
        })
    }

    #[inline]
    fn decode(&self, reader: &Bridge, frame: Frame<'_>) -> Result<T> {
        reader.read(frame.payload())
    }
}

impl<T> Clone for Avro<T> {
    fn clone(&self) -> Self {
        Self::new(self.derived)
    }
}

impl<T> fmt::Debug for Avro<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Avro<{}>", std::any::type_name::<T>())
    }
}
