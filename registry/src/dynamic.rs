//! Records in any of the languages, as JSON text.

use steady_kafka_client::{Error, ErrorKind, Result};

use crate::codec::SchemaCodec;
use crate::format::{Format, Transcoder};
use crate::framing::Frame;
use crate::references::Resolved;
use crate::registry::Registry;
use crate::schema::SchemaType;

/// The format of [`Registry::dynamic`].
#[derive(Clone, Debug, Default)]
pub struct Dynamic {
    message: Option<String>,
}

impl Registry {
    /// A codec between JSON text and records of every language whose feature is on, for programs
    /// that know no types in advance.
    ///
    /// ```no_run
    /// # async fn example(registry: steady_kafka_registry::Registry, bytes: &[u8]) -> steady_kafka_client::Result<()> {
    /// # use steady_kafka_client::codec::{Codec, Field};
    /// let codec = registry.dynamic();
    /// let json: String = codec.decode(bytes, Field::value("orders"), &()).await?;
    /// # Ok(()) }
    /// ```
    pub fn dynamic(&self) -> SchemaCodec<Dynamic> {
        SchemaCodec::new(self, Dynamic::default())
    }
}

impl SchemaCodec<Dynamic> {
    /// The full name of the Protobuf message to write. A schema with only one needs none.
    pub fn message(self, name: impl Into<String>) -> Self {
        self.with_format(|format| format.message = Some(name.into()))
    }
}

impl Dynamic {
    fn compile(&self, resolved: &Resolved) -> Result<Box<dyn Transcoder>> {
        match resolved.schema.schema_type() {
            #[cfg(feature = "avro")]
            SchemaType::Avro => Ok(Box::new(crate::avro::AvroTranscoder::new(resolved)?)),
            #[cfg(not(feature = "avro"))]
            SchemaType::Avro => Err(left_out(SchemaType::Avro, "avro")),

            #[cfg(feature = "json-schema")]
            SchemaType::Json => Ok(Box::new(crate::json::JsonTranscoder::new(resolved)?)),
            #[cfg(not(feature = "json-schema"))]
            SchemaType::Json => Err(left_out(SchemaType::Json, "json-schema")),

            #[cfg(feature = "protobuf")]
            SchemaType::Protobuf => {
                let message = self.message.as_deref();
                Ok(Box::new(crate::protobuf::ProtobufJson::new(
                    resolved, message,
                )?))
            }
            #[cfg(not(feature = "protobuf"))]
            SchemaType::Protobuf => Err(left_out(SchemaType::Protobuf, "protobuf")),
        }
    }
}

#[allow(dead_code, reason = "every feature may be on")]
fn left_out(schema_type: SchemaType, feature: &str) -> Error {
    let message =
        format!("{schema_type} needs steady-kafka's {feature:?} feature, which this build lacks");
    Error::new(ErrorKind::Unsupported, message)
}

impl Format for Dynamic {
    type Borrowed = str;
    type Owned = String;
    type Writer = (Box<dyn Transcoder>, Option<Vec<u32>>);
    type Reader = Box<dyn Transcoder>;

    const SCHEMA_TYPE: Option<SchemaType> = None;

    fn record_name(&self, own: Option<&Resolved>) -> Result<Option<String>> {
        match own {
            Some(own) => Ok(self.compile(own)?.record_name()),
            None => Ok(self.message.clone()),
        }
    }

    fn is_same(&self, own: &Resolved, registered: &Resolved) -> bool {
        self.compile(own).is_ok_and(|own| own.is_same(registered))
    }

    fn writer(&self, schema: &Resolved, _: Option<&Resolved>) -> Result<Self::Writer> {
        let transcoder = self.compile(schema)?;
        let indexes = transcoder.prepare_to_write()?;
        Ok((transcoder, indexes))
    }

    fn message_indexes(writer: &Self::Writer) -> Option<&[u32]> {
        writer.1.as_deref()
    }

    fn encode(&self, writer: &Self::Writer, json: &str, buffer: &mut Vec<u8>) -> Result<()> {
        writer.0.encode(json, buffer)
    }

    fn reader(&self, schema: &Resolved, _: Option<&Resolved>) -> Result<Self::Reader> {
        self.compile(schema)
    }

    fn decode(&self, reader: &Self::Reader, frame: Frame<'_>) -> Result<String> {
        reader.decode(frame)
    }
}
