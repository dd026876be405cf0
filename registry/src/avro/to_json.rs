//! Decodes a datum to JSON that `from_json` turns into the same value again.

use std::io::Write;

use apache_avro::Uuid;
use serde::Serialize;
use serde_json::Value;

use super::fault::{Checked, Fault};
use super::from_json::Encoder;
use super::json::Shape;
use super::limits::check_size;
use super::tree::{Id, Kind, Logical, Tree};
use super::wire::Input;
use super::{decimal, scan, time};

pub(super) fn decode(tree: &Tree, datum: &[u8]) -> Checked<String> {
    scan::check(tree, datum)?;
    let mut decoder = Decoder {
        tree,
        input: Input(datum),
        out: Vec::with_capacity(2 * datum.len()),
        encoder: Encoder::new(tree, datum.len()),
    };
    decoder.value(tree.root)?;
    String::from_utf8(decoder.out).map_err(Fault::new)
}

struct Decoder<'t, 'a> {
    tree: &'t Tree,
    input: Input<'a>,
    out: Vec<u8>,
    /// Says which branch of a union some JSON stands for.
    encoder: Encoder<'t>,
}

impl Decoder<'_, '_> {
    fn value(&mut self, id: Id) -> Checked {
        check_size(&self.out)?;
        let node = &self.tree[id];
        match &node.kind {
            Kind::Union(branches) => self.union(branches),
            Kind::Record(fields) => {
                self.out.push(b'{');
                for field in fields {
                    self.key(&field.name)?;
                    (self.value(field.node)).map_err(|fault| fault.within(&field.name))?;
                    self.out.push(b',');
                }
                self.close(b'}')
            }
            Kind::Array(items) | Kind::Map(items) => {
                let is_map = matches!(node.kind, Kind::Map(_));
                self.out.push(if is_map { b'{' } else { b'[' });
                while let count @ 1.. = self.input.block()? {
                    for _ in 0..count {
                        if is_map {
                            let key = self.input.string()?;
                            self.key(key)?;
                        }
                        self.value(*items)?;
                        self.out.push(b',');
                    }
                }
                self.close(if is_map { b'}' } else { b']' })
            }
            kind => self.scalar(kind, node.logical),
        }
    }

    fn scalar(&mut self, kind: &Kind, logical: Option<Logical>) -> Checked {
        let input = &mut self.input;
        match kind {
            Kind::Boolean => write(&mut self.out, input.take(1)? == [1]),
            Kind::Int | Kind::Long => {
                let value = input.long()?;
                match logical.and_then(|logical| time::to_text(logical, value)) {
                    Some(text) => write(&mut self.out, text),
                    None => write(&mut self.out, value),
                }
            }
            Kind::Float => float(&mut self.out, f32::from_le_bytes(input.array()?)),
            Kind::Double => float(&mut self.out, f64::from_le_bytes(input.array()?)),
            Kind::String => write(&mut self.out, input.string()?),
            Kind::Enum { symbols, .. } => write(&mut self.out, input.choose(symbols)?),
            Kind::Bytes => binary(&mut self.out, input.bytes()?, logical.filter(is_decimal)),
            Kind::Fixed(size) => binary(&mut self.out, input.take(*size)?, logical),
            _ => write(&mut self.out, ()),
        }
    }

    /// Writes the bare value, unless that would be taken for another branch.
    fn union(&mut self, branches: &[Id]) -> Checked {
        let (tree, start) = (self.tree, self.out.len());
        let id = *self.input.choose(branches)?;
        self.value(id)?;
        let text = &self.out[start..];
        let is_in_doubt = branches.iter().any(|&other| {
            let after_label = (text.strip_prefix(b"{\""))
                .and_then(|rest| rest.strip_prefix(tree[other].label().as_bytes()));
            after_label.is_some_and(|rest| rest.starts_with(b"\""))
                || other != id && Shape::of(text).may_be(&tree[other])
        });
        if is_in_doubt && !self.encoder.takes_bare(branches, id, text) {
            let label = format!("{{{}:", Value::from(tree[id].label()));
            self.out.splice(start..start, label.into_bytes());
            self.out.push(b'}');
        }
        Ok(())
    }

    fn key(&mut self, name: &str) -> Checked {
        write(&mut self.out, name)?;
        self.out.push(b':');
        Ok(())
    }

    fn close(&mut self, bracket: u8) -> Checked {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
        Ok(())
    }
}

fn is_decimal(logical: &Logical) -> bool {
    matches!(logical, Logical::Decimal { .. } | Logical::BigDecimal)
}

fn write(out: &mut Vec<u8>, value: impl Serialize) -> Checked {
    serde_json::to_writer(out, &value).map_err(Fault::new)
}

fn float(out: &mut Vec<u8>, value: impl Serialize + Into<f64> + Copy) -> Checked {
    match value.into() {
        f64::INFINITY => write(out, "Infinity"),
        f64::NEG_INFINITY => write(out, "-Infinity"),
        wide if wide.is_nan() => write(out, "NaN"),
        _ => write(out, value),
    }
}

fn binary(out: &mut Vec<u8>, bytes: &[u8], logical: Option<Logical>) -> Checked {
    match logical {
        Some(Logical::Decimal { scale, .. }) => {
            let scale = i64::try_from(scale).unwrap_or(i64::MAX);
            write(out, decimal::to_text(bytes, scale)?)
        }
        Some(Logical::BigDecimal) => write(out, decimal::big_to_text(bytes)?),
        Some(Logical::Uuid) => write(out, Uuid::from_slice(bytes).map_err(Fault::new)?),
        Some(Logical::Duration) => {
            let mut input = Input(bytes);
            let mut part = || input.array().map(u32::from_le_bytes);
            let (months, days, millis) = (part()?, part()?, part()?);
            write!(
                out,
                r#"{{"months":{months},"days":{days},"milliseconds":{millis}}}"#
            )
            .map_err(Fault::new)
        }
        // As in Avro's own JSON encoding. Escaped, no byte can control a terminal.
        _ => {
            out.push(b'"');
            for &byte in bytes {
                match byte {
                    b'"' | b'\\' => out.extend([b'\\', byte]),
                    b' '..=b'~' => out.push(byte),
                    _ => write!(out, "\\u{byte:04x}").map_err(Fault::new)?,
                }
            }
            out.push(b'"');
            Ok(())
        }
    }
}
