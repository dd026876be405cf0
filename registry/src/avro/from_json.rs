//! Encodes JSON as a datum. What does not fit exactly is refused, and never rounded or left out.

use std::collections::HashMap;
use std::str::FromStr;

use apache_avro::Uuid;
use serde_json::value::RawValue;

use super::fault::{Checked, Fault, fail};
use super::json::{Json, Shape};
use super::limits::{check_size, deeper};
use super::tree::{Field, Id, Kind, Logical, Node, Tree};
use super::wire::{put_bytes, put_long};
use super::{decimal, scan, time};

/// Appends the datum for `text`.
pub(super) fn encode(tree: &Tree, text: &str, output: &mut Vec<u8>) -> Checked {
    let value: &RawValue = serde_json::from_str(text)
        .map_err(|error| Fault::new(format_args!("it is not JSON: {error}")))?;
    let start = output.len();
    Encoder::new(tree, text.len()).value(tree.root, value, 0, output)?;
    // Nothing is written that this codec would refuse to read.
    scan::check(tree, &output[start..])
}

/// The datum for a field's default.
pub(super) fn default(tree: &Tree, id: Id, value: &RawValue) -> Checked<Vec<u8>> {
    let mut output = Vec::new();
    Encoder::new(tree, value.get().len()).default(id, value, 0, &mut output)?;
    Ok(output)
}

pub(super) struct Encoder<'t> {
    tree: &'t Tree,
    /// The bytes of JSON that may still be parsed. Trying the branches of nested unions would
    /// otherwise take exponential time.
    work_left: usize,
    /// A default is written as the specification says: as the underlying type, never as a logical
    /// one, and without the name of a union's branch.
    is_default: bool,
}

/// How the branch of a union was found.
#[derive(PartialEq)]
enum Choice {
    Named,
    Bare(Id),
}

impl<'t> Encoder<'t> {
    /// An encoder for about `size` bytes of JSON, each of which is parsed once for each level
    /// around it.
    pub(super) fn new(tree: &'t Tree, size: usize) -> Self {
        Self {
            tree,
            work_left: size.saturating_mul(256).saturating_add(16 << 20),
            is_default: false,
        }
    }

    /// Whether `text` would be encoded as the branch `id` of a union, without naming a branch.
    pub(super) fn takes_bare(&mut self, branches: &[Id], id: Id, text: &[u8]) -> bool {
        let json = (str::from_utf8(text).ok()).and_then(|text| self.parse(text).ok());
        let chosen = json.and_then(|json| self.union(branches, &json, 0, &mut Vec::new()).ok());
        chosen == Some(Choice::Bare(id))
    }

    fn parse<'a>(&mut self, text: &'a str) -> Checked<Json<'a>> {
        self.work_left = self.work_left.saturating_sub(text.len() + 16);
        self.check_work()?;
        Json::parse(text)
    }

    fn check_work(&self) -> Checked {
        if self.work_left == 0 {
            fail!(
                "its unions and defaults take too long to work out; name each branch, as in {{\"shop.Order\": ...}}"
            );
        }
        Ok(())
    }

    fn value(&mut self, id: Id, value: &RawValue, depth: usize, out: &mut Vec<u8>) -> Checked {
        let json = self.parse(value.get())?;
        self.parsed(&self.tree[id], &json, depth, out)
    }

    fn default(&mut self, id: Id, value: &RawValue, depth: usize, out: &mut Vec<u8>) -> Checked {
        let outer = std::mem::replace(&mut self.is_default, true);
        let done = self.value(id, value, depth, out);
        self.is_default = outer;
        done
    }

    fn parsed(&mut self, node: &Node, json: &Json<'_>, depth: usize, out: &mut Vec<u8>) -> Checked {
        match (&node.kind, json) {
            (Kind::Union(branches), _) => self.union(branches, json, depth, out).map(drop),
            (Kind::Record(fields), Json::Object(members)) => {
                self.record(node, fields, members, deeper(depth)?, out)
            }
            (Kind::Array(id), Json::Array(items)) => {
                let depth = deeper(depth)?;
                put_long(out, items.len() as i64);
                for (index, item) in items.iter().enumerate() {
                    (self.value(*id, item, depth, out)).map_err(|fault| fault.within(index))?;
                }
                out.extend((!items.is_empty()).then_some(0));
                Ok(())
            }
            (Kind::Map(id), Json::Object(members)) => {
                let depth = deeper(depth)?;
                put_long(out, members.len() as i64);
                for (key, item) in members {
                    put_bytes(out, key.as_bytes());
                    (self.value(*id, item, depth, out)).map_err(|fault| fault.within(key))?;
                }
                out.extend((!members.is_empty()).then_some(0));
                Ok(())
            }
            _ => match node.logical.filter(|_| !self.is_default) {
                Some(logical) => logical_value(node, logical, json, out),
                None => plain_value(node, json, out),
            },
        }
    }

    fn record(
        &mut self,
        record: &Node,
        fields: &[Field],
        members: &[(String, &RawValue)],
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Checked {
        // The names are compared before any value is, which quickly rules out a union's other records.
        let mut given: HashMap<_, _> = members.iter().map(|(name, it)| (name, *it)).collect();
        let values: Vec<_> = (fields.iter().map(|field| given.remove(&field.name))).collect();
        if let Some((name, _)) = members.iter().find(|(name, _)| given.contains_key(name)) {
            fail!("{record} has no field {name:?}");
        }
        for (field, value) in fields.iter().zip(values) {
            let (id, name) = (field.node, &field.name);
            match (value, &field.default) {
                (Some(value), _) => self.value(id, value, depth, out),
                (None, Some(default)) => (self.default(id, default, depth, out))
                    .map_err(|fault| Fault::new(format_args!("the default is wrong: {fault}"))),
                (None, None) => (self.parsed(&self.tree[id], &Json::Null, depth, out))
                    .map_err(|_| Fault::new("the field is missing, and has no default")),
            }
            .map_err(|fault| fault.within(name))?;
        }
        check_size(out)
    }

    /// Takes the branch that `json` names, as in `{"long": 1}`, or else the best one that it fits.
    fn union(
        &mut self,
        branches: &[Id],
        json: &Json<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Checked<Choice> {
        let (tree, start, mut faults) = (self.tree, out.len(), Vec::new());
        let numbered = || (0..).zip(branches.iter().copied());
        let mut attempts = Vec::new();
        if let Json::Object(members) = json
            && let [(name, value)] = &members[..]
            && !self.is_default
        {
            let named = numbered().find(|(_, id)| tree[*id].label() == name);
            attempts.extend(named.map(|branch| (branch, Some(*value))));
        }
        let mut fitting: Vec<_> = numbered().collect();
        if !self.is_default {
            fitting.retain(|(_, id)| json.shape().may_be(&tree[*id]));
            fitting.sort_by_key(|(_, id)| rank(&tree[*id]));
        }
        attempts.extend(fitting.into_iter().map(|branch| (branch, None)));
        for ((index, id), named) in attempts {
            put_long(out, index);
            let done = match named {
                Some(value) => self.value(id, value, depth, out),
                None => self.parsed(&tree[id], json, depth, out),
            };
            match done {
                Ok(()) => return Ok(named.map_or(Choice::Bare(id), |_| Choice::Named)),
                Err(fault) => faults.push(fault),
            }
            self.check_work()?;
            out.truncate(start);
        }
        Err(<[Fault; 1]>::try_from(faults).map_or_else(
            |_| {
                let labels: Vec<_> = branches.iter().map(|id| tree[*id].label()).collect();
                let (shape, labels) = (json.shape(), labels.join(", "));
                Fault::new(format_args!("found {shape} that fits none of {labels}"))
            },
            |[only]| only,
        ))
    }
}

/// Among the branches that a value fits, those that hold it most plainly come first.
fn rank(node: &Node) -> u8 {
    match (&node.kind, node.logical) {
        (Kind::Float | Kind::Bytes | Kind::Fixed(_), _) => 2,
        (Kind::Double | Kind::Map(_), _) | (Kind::Int | Kind::Long, Some(_)) => 1,
        _ => 0,
    }
}

fn plain_value(node: &Node, json: &Json<'_>, out: &mut Vec<u8>) -> Checked {
    match (&node.kind, json) {
        (Kind::Null, Json::Null) => {}
        (Kind::Boolean, Json::Boolean(value)) => out.push(u8::from(*value)),
        (Kind::Int, Json::Number(text)) => put_long(out, integer::<i32>(node, text)?.into()),
        (Kind::Long, Json::Number(text)) => put_long(out, integer(node, text)?),
        (Kind::Float, _) => out.extend(float::<f32>(node, json)?.to_le_bytes()),
        (Kind::Double, _) => out.extend(float::<f64>(node, json)?.to_le_bytes()),
        (Kind::String, Json::String(text)) => put_bytes(out, text.as_bytes()),
        (Kind::Bytes | Kind::Fixed(_), Json::String(text)) => {
            let Ok(bytes) = text
                .chars()
                .map(u8::try_from)
                .collect::<Result<Vec<_>, _>>()
            else {
                fail!("bytes are written as the characters U+0000 to U+00FF, one for each");
            };
            binary(node, &bytes, out)?;
        }
        (Kind::Enum { symbols, .. }, Json::String(text)) => {
            let Some(index) = symbols.iter().position(|symbol| symbol == text) else {
                fail!("expected a symbol of {node}: {}", symbols.join(", "));
            };
            put_long(out, index as i64);
        }
        _ => return Err(mismatch(node, json.shape())),
    }
    Ok(())
}

fn logical_value(node: &Node, logical: Logical, json: &Json<'_>, out: &mut Vec<u8>) -> Checked {
    let number = match json {
        Json::Number(text) => Some(*text),
        Json::String(text) => Some(text.as_str()),
        _ => None,
    };
    let bytes = match (logical, &node.kind, json, number) {
        (Logical::Decimal { precision, scale }, kind, _, Some(text)) => {
            let size = match kind {
                Kind::Fixed(size) => Some(*size),
                _ => None,
            };
            decimal::from_text(text, precision, scale, size)?
        }
        (Logical::BigDecimal, _, _, Some(text)) => decimal::big_from_text(text)?,
        (Logical::Uuid, Kind::Fixed(_), Json::String(text), _) => {
            let uuid = Uuid::try_parse(text).map_err(|_| Fault::new("expected a UUID"))?;
            uuid.into_bytes().into()
        }
        (Logical::Duration, _, Json::Object(members), _) => duration(members)?,
        (_, Kind::Int | Kind::Long, Json::String(text), _) => {
            put_long(out, time::from_text(logical, text)?);
            return Ok(());
        }
        (Logical::Duration, ..) => return Err(mismatch(node, json.shape())),
        _ => return plain_value(node, json, out),
    };
    binary(node, &bytes, out)
}

fn duration(members: &[(String, &RawValue)]) -> Checked<Vec<u8>> {
    let part = |wanted: &str| {
        let (_, value) = members.iter().find(|(name, _)| name == wanted)?;
        value.get().parse().ok().map(u32::to_le_bytes)
    };
    match (["months", "days", "milliseconds"].map(part), members.len()) {
        ([Some(months), Some(days), Some(millis)], 3) => Ok([months, days, millis].concat()),
        _ => fail!("a duration has months, days and milliseconds, each from 0 to 4294967295"),
    }
}

fn binary(node: &Node, bytes: &[u8], out: &mut Vec<u8>) -> Checked {
    match node.kind {
        Kind::Fixed(size) if size != bytes.len() => {
            fail!("{node} has {size} bytes, not {}", bytes.len())
        }
        Kind::Fixed(_) => out.extend_from_slice(bytes),
        _ => put_bytes(out, bytes),
    }
    Ok(())
}

fn integer<T: FromStr>(node: &Node, text: &str) -> Checked<T> {
    let bits = 8 * size_of::<T>();
    text.parse().map_err(|_| {
        Fault::new(format_args!(
            "expected {node}: an integer of {bits} bits, with no point or exponent"
        ))
    })
}

fn float<T: FromStr + Into<f64> + Copy>(node: &Node, json: &Json<'_>) -> Checked<T> {
    let parsed = match json {
        Json::Number(text) => text.parse().ok().filter(|n: &T| (*n).into().is_finite()),
        Json::String(text) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
            text.parse().ok()
        }
        _ => return Err(mismatch(node, json.shape())),
    };
    parsed.ok_or_else(|| Fault::new(format_args!("the number is too large for a {node}")))
}

fn mismatch(node: &Node, found: Shape) -> Fault {
    Fault::new(format_args!("expected {node}, found {found}"))
}
