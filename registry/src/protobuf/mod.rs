//! Protobuf: prost's types here, and any message as JSON in `json`.

mod built_in;
mod compile;
mod descriptors;
mod json;
mod messages;
mod shape;
#[cfg(test)]
mod tests;

use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use prost::Name;
use prost_reflect::FileDescriptor;
use steady_kafka_client::codec::invalid;
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, Result};

use self::compile::compile;
pub(crate) use self::json::ProtobufJson;
use self::shape::Shape;
use crate::codec::SchemaCodec;
use crate::format::Format;
use crate::framing::{Frame, MessageIndexes};
use crate::references::Resolved;
use crate::registry::Registry;
use crate::schema::SchemaType;

/// The format of [`Registry::protobuf`].
///
/// ```no_run
/// # use steady_kafka_client::{Producer, Result, codec};
/// # use steady_kafka_registry::{Registry, prost};
/// # async fn example<Order>(registry: Registry, producer: Producer, order: Order) -> Result<()>
/// # where Order: prost::Name + Default + 'static {
/// // prost-build has generated `Order` with `enable_type_names`.
/// let protobuf = registry.protobuf::<Order>().latest();
/// let orders = producer.typed("orders", codec::Utf8, protobuf).await?;
/// orders.send("o-17", &order).await?;
/// # Ok(()) }
/// ```
pub struct Protobuf<T> {
    /// The message's full name in the registry.
    name: String,
    descriptors: Option<Bytes>,
    values: PhantomData<fn() -> T>,
}

impl Registry {
    /// A codec for a message that prost has generated with `enable_type_names`.
    ///
    /// It reads records of that message under any schema. One of another message is invalid. To
    /// write, it needs its [descriptors](SchemaCodec::descriptors), a [schema](SchemaCodec::schema),
    /// or to be told to use the [latest](SchemaCodec::latest) version or an [id](SchemaCodec::id).
    pub fn protobuf<T: Name + Default + 'static>(&self) -> SchemaCodec<Protobuf<T>> {
        let format = Protobuf {
            name: T::full_name(),
            descriptors: None,
            values: PhantomData,
        };
        SchemaCodec::new(self, format)
    }
}

impl<T: Name + Default + 'static> SchemaCodec<Protobuf<T>> {
    /// Takes its own schema from an encoded `FileDescriptorSet`, such as the one that prost-build
    /// writes to its `file_descriptor_set_path`. If it is registered, so is each file that it imports,
    /// with that file's path as the subject.
    pub fn descriptors(self, set: impl Into<Bytes>) -> Self {
        self.with_format(|format| format.descriptors = Some(set.into()))
    }

    /// The message's full name in its schemas, if that is not the name of the Rust type.
    pub fn message(self, name: impl Into<String>) -> Self {
        self.with_format(|format| format.name = name.into())
    }
}

/// A record's schema, and where it has the reader's message.
pub struct ProtobufReader {
    file: FileDescriptor,
    indexes: Option<Vec<u32>>,
}

impl<T> Protobuf<T> {
    fn shape_in(&self, resolved: &Resolved) -> Result<Shape> {
        Ok(Shape::of([messages::named(
            &compile(resolved)?,
            Some(&self.name),
        )?]))
    }

    fn own_shape(&self, own: Option<&Resolved>) -> Result<Option<Shape>> {
        let shape = own.map(|own| self.shape_in(own)).transpose();
        shape.map_err(|error| error.context("the codec's own schema"))
    }

    #[cold]
    fn other_message(&self, reader: &ProtobufReader, indexes: MessageIndexes<'_>) -> Error {
        match messages::at(&reader.file, indexes) {
            Ok(found) => invalid(format_args!(
                "the record is a {}, not a {}",
                found.full_name(),
                self.name
            )),
            Err(error) => error,
        }
    }
}

/// Whether `schema` declares a message of this name and shape.
fn has_same(schema: &Resolved, name: &str, shape: &Shape) -> bool {
    let message = compile(schema).and_then(|file| messages::named(&file, Some(name)));
    message.is_ok_and(|message| Shape::of([message]) == *shape)
}

impl<T: Name + Default + 'static> Format for Protobuf<T> {
    type Borrowed = T;
    type Owned = T;
    /// The message indexes.
    type Writer = Vec<u32>;
    type Reader = ProtobufReader;

    const SCHEMA_TYPE: Option<SchemaType> = Some(SchemaType::Protobuf);

    fn own_schema(&self) -> Result<Option<Resolved>> {
        (self
            .descriptors
            .as_ref()
            .map(|set| descriptors::schema_of(set, &self.name)))
        .transpose()
    }

    fn record_name(&self, _: Option<&Resolved>) -> Result<Option<String>> {
        Ok(Some(self.name.clone()))
    }

    fn is_same(&self, own: &Resolved, registered: &Resolved) -> bool {
        (self.shape_in(own)).is_ok_and(|own| has_same(registered, &self.name, &own))
    }

    fn writer(&self, schema: &Resolved, own: Option<&Resolved>) -> Result<Vec<u32>> {
        let message = messages::named(&compile(schema)?, Some(&self.name))?;
        let misfit = |own: Shape| own.misfit(&Shape::of([message.clone()]));
        match self.own_shape(own)?.and_then(misfit) {
            Some(why) => Err(invalid(why)),
            None => Ok(messages::indexes_of(&message)),
        }
    }

    fn message_indexes(writer: &Vec<u32>) -> Option<&[u32]> {
        Some(writer)
    }

    #[inline]
    fn size_hint(value: &T) -> usize {
        value.encoded_len()
    }

    #[inline]
    fn encode(&self, _: &Vec<u32>, value: &T, buffer: &mut Vec<u8>) -> Result<()> {
        value.encode_raw(buffer);
        Ok(())
    }

    fn reader(&self, schema: &Resolved, own: Option<&Resolved>) -> Result<ProtobufReader> {
        let file = compile(schema)?;
        let message = messages::named(&file, Some(&self.name)).ok();
        if let Some(why) = self
            .own_shape(own)?
            .and_then(|own| own.misread(&Shape::of(message.clone())))
        {
            return Err(invalid(why));
        }
        let indexes = message.as_ref().map(messages::indexes_of);
        Ok(ProtobufReader { file, indexes })
    }

    #[inline]
    fn decode(&self, reader: &ProtobufReader, frame: Frame<'_>) -> Result<T> {
        let (indexes, payload) = frame.protobuf_payload()?;
        match &reader.indexes {
            Some(own) if indexes.clone().eq(own.iter().copied()) => {
                T::decode(payload).map_err(invalid)
            }
            _ => Err(self.other_message(reader, indexes)),
        }
    }
}

impl<T> Clone for Protobuf<T> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            descriptors: self.descriptors.clone(),
            values: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Protobuf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Protobuf({})", self.name)
    }
}
