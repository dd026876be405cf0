//! Reads the JSON of schemas into the nodes of a tree.
//!
//! apache-avro's parser refuses schemas that Java and Python write records with, and registries
//! hold: a hyphen in a namespace, a letter outside ASCII, a default that does not fit. Their records
//! must still be read, so this refuses only what would make a datum or its JSON ambiguous.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::fault::{Checked, Fault, fail};
use super::tree::{Field, Id, Kind, Logical, Node, Unit};

#[derive(Default)]
pub(super) struct Parser {
    pub(super) nodes: Vec<Node>,
    /// By full name and by alias.
    named: HashMap<String, Id>,
}

impl Parser {
    /// Adds a schema, which may refer to the types of those before it.
    pub(super) fn add(&mut self, schema: &Value, namespace: &str) -> Checked<Id> {
        let kind = match schema {
            Value::Array(branches) => self.union(branches, namespace)?,
            Value::Object(_) if !schema["type"].is_string() => {
                return self.add(&schema["type"], namespace);
            }
            _ => match (schema.as_str().or(schema["type"].as_str()), schema) {
                (Some("null"), _) => Kind::Null,
                (Some("boolean"), _) => Kind::Boolean,
                (Some("int"), _) => Kind::Int,
                (Some("long"), _) => Kind::Long,
                (Some("float"), _) => Kind::Float,
                (Some("double"), _) => Kind::Double,
                (Some("bytes"), _) => Kind::Bytes,
                (Some("string"), _) => Kind::String,
                (Some("array"), Value::Object(_)) => {
                    Kind::Array(self.add(&schema["items"], namespace)?)
                }
                (Some("map"), Value::Object(_)) => {
                    Kind::Map(self.add(&schema["values"], namespace)?)
                }
                (Some("record" | "error" | "enum" | "fixed"), Value::Object(_)) => {
                    return self.define(schema, namespace);
                }
                (Some(name), _) => return self.find(name, namespace),
                (None, _) => fail!("a type is missing, or is not a name, an object or an array"),
            },
        };
        self.nodes.push(Node {
            logical: logical_type(schema, &kind),
            kind,
            names: Vec::new(),
        });
        Ok(self.nodes.len() - 1)
    }

    /// As in Java, a short name is also looked for outside any namespace.
    fn find(&self, name: &str, namespace: &str) -> Checked<Id> {
        let full = full_name(name, namespace);
        match self.named.get(&full).or_else(|| self.named.get(name)) {
            Some(&id) => Ok(id),
            None => fail!("the type {full} is not defined"),
        }
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Checked<Kind> {
        let branches = branches.iter().map(|branch| self.add(branch, namespace));
        let branches: Vec<_> = branches.collect::<Checked<_>>()?;
        let nodes = || branches.iter().map(|&id| &self.nodes[id]);
        if nodes().any(|node| matches!(node.kind, Kind::Union(_))) {
            fail!("a union is directly within a union");
        }
        distinct("branch", nodes().map(Node::label))?;
        Ok(Kind::Union(branches))
    }

    fn define(&mut self, schema: &Value, enclosing: &str) -> Checked<Id> {
        let namespace = schema["namespace"].as_str().unwrap_or(enclosing);
        let name = full_name(name_of(schema)?, namespace);
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        // The node comes before its fields, which may refer to it.
        let (id, mut names) = (self.nodes.len(), vec![name.clone()]);
        self.named.insert(name.clone(), id);
        for alias in aliases(schema).map(|alias| full_name(alias, namespace)) {
            self.named.entry(alias.clone()).or_insert(id);
            names.push(alias);
        }
        self.nodes.push(Node {
            kind: Kind::Record(Vec::new()),
            logical: None,
            names,
        });
        let kind = match schema["type"].as_str() {
            Some("fixed") => size(&schema["size"]).map(Kind::Fixed).ok_or_else(|| {
                Fault::new("the size of a fixed is missing, or is not a whole number")
            }),
            Some("enum") => enumeration(schema),
            _ => self.record(schema, namespace),
        };
        let kind = kind.map_err(|fault| fault.within(&name))?;
        self.nodes[id].logical = logical_type(schema, &kind);
        self.nodes[id].kind = kind;
        Ok(id)
    }

    fn record(&mut self, schema: &Value, namespace: &str) -> Checked<Kind> {
        let mut fields = Vec::new();
        for field in list(schema, "fields")? {
            let (name, default) = (name_of(field)?, field.get("default"));
            fields.push(Field {
                name: name.into(),
                aliases: aliases(field).map(String::from).collect(),
                node: (self.add(&field["type"], namespace)).map_err(|fault| fault.within(name))?,
                default: default.map(to_raw_value).transpose().map_err(Fault::new)?,
            });
        }
        distinct("field", fields.iter().map(|field| &*field.name))?;
        Ok(Kind::Record(fields))
    }
}

fn enumeration(schema: &Value) -> Checked<Kind> {
    let symbols = list(schema, "symbols")?.iter().map(Value::as_str);
    let Some(symbols) = symbols.collect::<Option<Vec<_>>>() else {
        fail!("a symbol is not a string");
    };
    distinct("symbol", symbols.iter().copied())?;
    Ok(Kind::Enum {
        symbols: symbols.into_iter().map(String::from).collect(),
        default: schema["default"].as_str().map(String::from),
    })
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').into(),
        false => format!("{namespace}.{name}"),
    }
}

fn name_of(schema: &Value) -> Checked<&str> {
    let name = schema["name"].as_str().filter(|name| !name.is_empty());
    name.ok_or_else(|| Fault::new("a name is missing"))
}

fn aliases(schema: &Value) -> impl Iterator<Item = &str> {
    (schema["aliases"].as_array().into_iter().flatten()).filter_map(Value::as_str)
}

fn list<'a>(schema: &'a Value, member: &str) -> Checked<&'a Vec<Value>> {
    let missing = || Fault::new(format_args!("the array {member:?} is missing"));
    schema[member].as_array().ok_or_else(missing)
}

fn size(number: &Value) -> Option<usize> {
    number.as_u64()?.try_into().ok()
}

fn distinct<'a>(what: &str, mut names: impl Iterator<Item = &'a str>) -> Checked {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => fail!("the {what} {name} appears twice"),
        None => Ok(()),
    }
}

/// The specification has one that is unknown or not valid ignored.
fn logical_type(schema: &Value, kind: &Kind) -> Option<Logical> {
    Some(match (schema["logicalType"].as_str()?, kind) {
        ("decimal", Kind::Bytes | Kind::Fixed(_)) => {
            let precision = size(&schema["precision"]).filter(|precision| *precision > 0)?;
            let scale = schema.get("scale").map_or(Some(0), size)?;
            (scale <= precision).then_some(Logical::Decimal { precision, scale })?
        }
        ("big-decimal", Kind::Bytes) => Logical::BigDecimal,
        ("uuid", Kind::String | Kind::Bytes | Kind::Fixed(16)) => Logical::Uuid,
        ("date", Kind::Int) => Logical::Date,
        ("time-millis", Kind::Int) => Logical::Time(Unit::Millis),
        ("time-micros", Kind::Long) => Logical::Time(Unit::Micros),
        ("timestamp-millis", Kind::Long) => Logical::Timestamp(Unit::Millis),
        ("timestamp-micros", Kind::Long) => Logical::Timestamp(Unit::Micros),
        ("timestamp-nanos", Kind::Long) => Logical::Timestamp(Unit::Nanos),
        ("local-timestamp-millis", Kind::Long) => Logical::LocalTimestamp(Unit::Millis),
        ("local-timestamp-micros", Kind::Long) => Logical::LocalTimestamp(Unit::Micros),
        ("local-timestamp-nanos", Kind::Long) => Logical::LocalTimestamp(Unit::Nanos),
        ("duration", Kind::Fixed(12)) => Logical::Duration,
        _ => return None,
    })
}
