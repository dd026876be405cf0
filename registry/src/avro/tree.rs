//! A schema in the form that data is walked with: every name is resolved to an index.

use std::fmt;
use std::ops::Index;

use serde_json::value::RawValue;
use steady_kafka_client::Result;

use super::fault::{Checked, Fault};
use super::parse::Parser;
use crate::format::uncompilable;
use crate::references::Resolved;

/// The index of a [`Node`] in its [`Tree`].
pub(super) type Id = usize;

#[derive(Debug)]
pub(super) struct Tree {
    nodes: Vec<Node>,
    pub(super) root: Id,
}

#[derive(Debug)]
pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) logical: Option<Logical>,
    /// The full name of a record, an enum or a fixed, and then its aliases.
    pub(super) names: Vec<String>,
}

#[derive(Debug)]
#[repr(u8)]
pub(super) enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum {
        symbols: Vec<String>,
        default: Option<String>,
    },
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(Vec<Field>),
}

#[derive(Debug)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) aliases: Vec<String>,
    pub(super) node: Id,
    pub(super) default: Option<Box<RawValue>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Logical {
    Decimal { precision: usize, scale: usize },
    BigDecimal,
    Uuid,
    Date,
    Time(Unit),
    Timestamp(Unit),
    LocalTimestamp(Unit),
    Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Millis,
    Micros,
    Nanos,
}

impl Tree {
    pub(super) fn compile(schema: &Resolved) -> Result<Self> {
        Self::parse(texts(schema)).map_err(uncompilable)
    }

    /// Parses the last of `texts`. Each may refer to those before it.
    pub(super) fn parse<'a>(texts: impl IntoIterator<Item = &'a str>) -> Checked<Self> {
        let (mut parser, mut root) = (Parser::default(), 0);
        for text in texts {
            root = parser.add(&serde_json::from_str(text).map_err(Fault::new)?, "")?;
        }
        let nodes = parser.nodes;
        Ok(Self { nodes, root })
    }

    /// The full name of the schema, if it has one.
    pub(super) fn name(&self) -> Option<&str> {
        self[self.root].names.first().map(String::as_str)
    }

    pub(super) fn nodes(&self) -> &[Node] {
        &self.nodes
    }
}

impl Index<Id> for Tree {
    type Output = Node;

    #[inline]
    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

impl Node {
    /// What Avro's JSON encoding calls this type when it is a branch of a union.
    pub(super) fn label(&self) -> &str {
        match self.kind {
            Kind::Null => "null",
            Kind::Boolean => "boolean",
            Kind::Int => "int",
            Kind::Long => "long",
            Kind::Float => "float",
            Kind::Double => "double",
            Kind::Bytes => "bytes",
            Kind::String => "string",
            Kind::Array(_) => "array",
            Kind::Map(_) => "map",
            Kind::Union(_) => "union",
            Kind::Fixed(_) | Kind::Enum { .. } | Kind::Record(_) => {
                self.names.first().map_or("", String::as_str)
            }
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label())?;
        let (name, unit) = match self.logical {
            None => return Ok(()),
            Some(Logical::Decimal { precision, scale }) => {
                return write!(f, " (decimal with precision {precision} and scale {scale})");
            }
            Some(Logical::BigDecimal) => ("big-decimal", None),
            Some(Logical::Uuid) => ("uuid", None),
            Some(Logical::Date) => ("date", None),
            Some(Logical::Duration) => ("duration", None),
            Some(Logical::Time(unit)) => ("time", Some(unit)),
            Some(Logical::Timestamp(unit)) => ("timestamp", Some(unit)),
            Some(Logical::LocalTimestamp(unit)) => ("local-timestamp", Some(unit)),
        };
        let unit = unit.map_or("", |unit| match unit {
            Unit::Millis => "-millis",
            Unit::Micros => "-micros",
            Unit::Nanos => "-nanos",
        });
        write!(f, " ({name}{unit})")
    }
}

/// The text of each import, and then that of the schema.
pub(super) fn texts(schema: &Resolved) -> impl Iterator<Item = &str> {
    let imports = schema.imports.iter().map(|(_, import)| import.text());
    imports.chain([schema.schema.text()])
}
