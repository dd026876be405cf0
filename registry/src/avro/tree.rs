//! A schema in the form that data is walked with: every name is resolved to an index.

use std::collections::HashMap;
use std::fmt;
use std::ops::Index;

use apache_avro::Schema;
use apache_avro::schema::{FixedSchema, InnerDecimalSchema, Name, RecordField, UuidSchema};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use steady_kafka_client::Result;

use super::fault::{Checked, Fault, fail};
use crate::format::uncompilable;
use crate::references::Resolved;

/// Where a field's default is kept while apache-avro parses. It refuses a whole schema for one
/// default that does not fit, which registries accept and which only a reader of older data needs.
const DEFAULT: &str = "steady-kafka.default";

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
    /// The name of a record, an enum or a fixed, and then its aliases.
    pub(super) names: Vec<Name>,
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
        let (mut all, mut builder) = (gather(texts)?, Builder::default());
        set_defaults_aside(&mut all);
        let all = builder.add(&Schema::parse(all).map_err(Fault::new)?)?;
        let nodes = builder.nodes;
        let root = match &nodes[all].kind {
            Kind::Record(fields) => fields.last().map_or(all, |last| last.node),
            _ => all,
        };
        Ok(Self { nodes, root })
    }

    /// The full name of the schema, if it has one.
    pub(super) fn name(&self) -> Option<&str> {
        self[self.root].names.first().map(Name::as_ref)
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
                self.names.first().map_or("", Name::as_ref)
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

/// Makes schemas the fields of one record, so that each sees all that the earlier ones define.
/// `Schema::parse_list` takes only named schemas, and parses them in a random order.
pub(super) fn gather<'a>(texts: impl IntoIterator<Item = &'a str>) -> Checked<Value> {
    let mut fields = Vec::new();
    for (index, text) in texts.into_iter().enumerate() {
        let schema: Value = serde_json::from_str(text).map_err(Fault::new)?;
        fields.push(json!({"name": format!("_{index}"), "type": schema}));
    }
    Ok(json!({"type": "record", "name": "_SteadyKafkaSchemas", "fields": fields}))
}

fn set_defaults_aside(schema: &mut Value) {
    match schema {
        Value::Array(branches) => branches.iter_mut().for_each(set_defaults_aside),
        Value::Object(members) => {
            let fields = members.get_mut("fields").and_then(Value::as_array_mut);
            for field in (fields.into_iter().flatten()).filter_map(Value::as_object_mut) {
                if let Some(default) = field.remove("default") {
                    field.insert(DEFAULT.into(), default);
                }
            }
            for name in ["type", "fields", "items", "values"] {
                members.get_mut(name).map(set_defaults_aside);
            }
        }
        _ => {}
    }
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    named: HashMap<Name, Id>,
}

impl Builder {
    fn add(&mut self, schema: &Schema) -> Checked<Id> {
        if let Schema::Ref { name } = schema {
            let Some(&id) = self.named.get(name) else {
                fail!("the type {name} is not defined");
            };
            return Ok(id);
        }
        // The node comes before its children, which may refer to it.
        let id = self.nodes.len();
        let mut names: Vec<_> = schema.name().into_iter().cloned().collect();
        (self.named).extend(names.iter().map(|name| (name.clone(), id)));
        for alias in schema.aliases().into_iter().flatten() {
            let alias = alias.fully_qualified_name(None).into_owned();
            self.named.entry(alias.clone()).or_insert(id);
            names.push(alias);
        }
        let (kind, logical) = (Kind::Null, logical_type(schema));
        self.nodes.push(Node {
            kind,
            logical,
            names,
        });
        self.nodes[id].kind = self.kind(schema)?;
        Ok(id)
    }

    fn kind(&mut self, schema: &Schema) -> Checked<Kind> {
        let fixed = |fixed: &FixedSchema| Kind::Fixed(fixed.size);
        Ok(match schema {
            Schema::Null | Schema::Ref { .. } => Kind::Null,
            Schema::Boolean => Kind::Boolean,
            Schema::Int | Schema::Date | Schema::TimeMillis => Kind::Int,
            Schema::Long
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => Kind::Long,
            Schema::Float => Kind::Float,
            Schema::Double => Kind::Double,
            Schema::Bytes | Schema::BigDecimal | Schema::Uuid(UuidSchema::Bytes) => Kind::Bytes,
            Schema::String | Schema::Uuid(UuidSchema::String) => Kind::String,
            Schema::Fixed(inner)
            | Schema::Duration(inner)
            | Schema::Uuid(UuidSchema::Fixed(inner)) => fixed(inner),
            Schema::Decimal(decimal) => match &decimal.inner {
                InnerDecimalSchema::Bytes => Kind::Bytes,
                InnerDecimalSchema::Fixed(inner) => fixed(inner),
            },
            Schema::Enum(inner) => Kind::Enum {
                symbols: inner.symbols.clone(),
                default: inner.default.clone(),
            },
            Schema::Array(array) => Kind::Array(self.add(&array.items)?),
            Schema::Map(map) => Kind::Map(self.add(&map.types)?),
            Schema::Union(union) => {
                let branches = union.variants().iter().map(|branch| self.add(branch));
                Kind::Union(branches.collect::<Checked<_>>()?)
            }
            Schema::Record(record) => {
                let fields = record.fields.iter().map(|field| self.field(field));
                Kind::Record(fields.collect::<Checked<_>>()?)
            }
        })
    }

    fn field(&mut self, field: &RecordField) -> Checked<Field> {
        let default = field.custom_attributes.get(DEFAULT);
        Ok(Field {
            name: field.name.clone(),
            aliases: field.aliases.clone(),
            node: self.add(&field.schema)?,
            default: default.map(to_raw_value).transpose().map_err(Fault::new)?,
        })
    }
}

fn logical_type(schema: &Schema) -> Option<Logical> {
    Some(match schema {
        Schema::Decimal(decimal) => Logical::Decimal {
            precision: decimal.precision.get(),
            scale: decimal.scale,
        },
        Schema::BigDecimal => Logical::BigDecimal,
        Schema::Uuid(_) => Logical::Uuid,
        Schema::Date => Logical::Date,
        Schema::TimeMillis => Logical::Time(Unit::Millis),
        Schema::TimeMicros => Logical::Time(Unit::Micros),
        Schema::TimestampMillis => Logical::Timestamp(Unit::Millis),
        Schema::TimestampMicros => Logical::Timestamp(Unit::Micros),
        Schema::TimestampNanos => Logical::Timestamp(Unit::Nanos),
        Schema::LocalTimestampMillis => Logical::LocalTimestamp(Unit::Millis),
        Schema::LocalTimestampMicros => Logical::LocalTimestamp(Unit::Micros),
        Schema::LocalTimestampNanos => Logical::LocalTimestamp(Unit::Nanos),
        Schema::Duration(_) => Logical::Duration,
        _ => return None,
    })
}
