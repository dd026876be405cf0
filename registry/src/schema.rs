//! Schemas as a registry stores them, and the names by which it finds them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use steady_kafka_client::{Error, ErrorKind};

/// The language of a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SchemaType {
    /// Apache Avro.
    Avro,
    /// Protocol Buffers.
    Protobuf,
    /// JSON Schema.
    Json,
}

impl SchemaType {
    /// The registry's name for it: `AVRO`, `PROTOBUF` or `JSON`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Protobuf => "PROTOBUF",
            Self::Json => "JSON",
        }
    }
}

/// Writes `Avro`, `Protobuf` or `JSON Schema`.
impl fmt::Display for SchemaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON Schema",
        })
    }
}

/// The text of a schema, and the other schemas that it uses. Cheap to clone.
///
/// ```
/// # use steady_kafka_registry::Schema;
/// let order = Schema::protobuf(r#"import "item.proto"; message Order { repeated Item items = 1; }"#)
///     .reference("item.proto", "shop.Item", 3);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Schema {
    schema_type: SchemaType,
    text: Arc<str>,
    pub(crate) references: Vec<Reference>,
    pub(crate) rules: Rules,
}

/// What the rules of a schema's data contract do. This client runs none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rules {
    /// Some rule checks or changes a value as it is written, for example by encrypting a field.
    pub on_write: bool,
    /// Some rule changes the bytes after they are encoded, so that they no longer decode.
    pub on_bytes: bool,
}

impl Schema {
    /// A schema in this language. A byte order mark before the text is dropped.
    pub fn new(schema_type: SchemaType, text: impl AsRef<str>) -> Self {
        Self {
            schema_type,
            text: text.as_ref().trim_start_matches('\u{feff}').into(),
            references: Vec::new(),
            rules: Rules::default(),
        }
    }

    /// An Avro schema.
    pub fn avro(text: impl AsRef<str>) -> Self {
        Self::new(SchemaType::Avro, text)
    }

    /// A Protobuf schema: the text of a `.proto` file, or its `FileDescriptorProto` in base64.
    pub fn protobuf(text: impl AsRef<str>) -> Self {
        Self::new(SchemaType::Protobuf, text)
    }

    /// A JSON Schema.
    pub fn json(text: impl AsRef<str>) -> Self {
        Self::new(SchemaType::Json, text)
    }

    /// Says that what the text calls `name` is this version of `subject`.
    pub fn reference(
        mut self,
        name: impl Into<String>,
        subject: impl Into<String>,
        version: u32,
    ) -> Self {
        self.references.push(Reference {
            name: name.into(),
            subject: subject.into(),
            version,
        });
        self
    }

    /// Its language.
    pub fn schema_type(&self) -> SchemaType {
        self.schema_type
    }

    /// Its text, as it was given or as the registry gave it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The schemas that it uses directly.
    pub fn references(&self) -> &[Reference] {
        &self.references
    }
}

/// A schema that another one uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub(crate) name: String,
    pub(crate) subject: String,
    pub(crate) version: u32,
}

impl Reference {
    /// What the other schema calls it: an Avro type's full name, an import's path, or a `$ref`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The subject that it is registered under.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// Its version in that subject.
    pub fn version(&self) -> u32 {
        self.version
    }
}

/// One version of a subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegisteredSchema {
    pub(crate) subject: String,
    pub(crate) version: u32,
    pub(crate) id: u32,
    pub(crate) guid: Option<Guid>,
    pub(crate) schema: Schema,
}

impl RegisteredSchema {
    /// The subject.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// The version in that subject, from 1.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The id that records name it by.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Its GUID, if the registry has those. Confluent's has from 8.0.
    pub fn guid(&self) -> Option<Guid> {
        self.guid
    }

    /// The schema.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }
}

/// Which version of a subject is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Version {
    /// The newest.
    Latest,
    /// This one, from 1.
    Number(u32),
}

impl From<u32> for Version {
    fn from(number: u32) -> Self {
        Self::Number(number)
    }
}

/// Writes `latest`, or the number.
impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// A registry's answer to whether a schema could follow a version of a subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compatibility {
    pub(crate) is_compatible: bool,
    pub(crate) reasons: Vec<String>,
}

impl Compatibility {
    /// Whether it could, at the subject's level of compatibility.
    pub fn is_compatible(&self) -> bool {
        self.is_compatible
    }

    /// Why not, if the registry says, each on one line.
    pub fn reasons(&self) -> &[String] {
        &self.reasons
    }
}

/// What a record names its schema by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum SchemaId {
    /// A number, which means something only in one context of one registry.
    Id(u32),
    /// A fingerprint, which is the same in every registry.
    Guid(Guid),
}

impl From<u32> for SchemaId {
    fn from(id: u32) -> Self {
        Self::Id(id)
    }
}

impl From<Guid> for SchemaId {
    fn from(guid: Guid) -> Self {
        Self::Guid(guid)
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

/// A schema's fingerprint. As text it has the form of a UUID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid([u8; 16]);

impl Guid {
    /// The GUID that a record has as these bytes.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// Its bytes, as a record has them.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, byte)| {
            let dash = if matches!(at, 4 | 6 | 8 | 10) {
                "-"
            } else {
                ""
            };
            write!(f, "{dash}{byte:02x}")
        })
    }
}

impl fmt::Debug for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Guid({self})")
    }
}

impl FromStr for Guid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = u128::from_str_radix(&text.replace('-', ""), 16).ok();
        (number.map(|number| Self(number.to_be_bytes())))
            .filter(|guid| guid.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| {
                let message = "a GUID is 32 hexadecimal digits, in groups of 8-4-4-4-12";
                Error::new(ErrorKind::Config, message)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guid_is_written_and_read_as_a_uuid() {
        let text = "00112233-4455-6677-8899-aabbccddeeff";
        let guid: Guid = text.to_uppercase().parse().unwrap();
        assert_eq!(guid.to_bytes(), std::array::from_fn(|at| at as u8 * 0x11));
        assert_eq!(guid.to_string(), text);
        for wrong in ["", "1", &text[1..], &text.replace('-', "")] {
            assert!(wrong.parse::<Guid>().is_err(), "{wrong}");
        }
    }
}
