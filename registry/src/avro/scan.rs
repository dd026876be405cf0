//! One pass over a datum that allocates nothing, before anything else reads it.
//!
//! apache-avro allocates what a length claims before it reads the bytes, and reads as many nulls
//! as an array claims. A datum that has passed here is complete, has nothing after it, and is
//! within the limits, so that its other readers need not count.

use super::fault::{Checked, Fault, fail};
use super::limits::{MAX_EMPTY_VALUES, deeper};
use super::tree::{Id, Kind, Tree};
use super::wire::Input;

#[inline]
pub(super) fn check(tree: &Tree, datum: &[u8]) -> Checked {
    match skip(
        tree,
        tree.root,
        Input(datum),
        MAX_EMPTY_VALUES + datum.len(),
    )?
    .0
    .len()
    {
        0 => Ok(()),
        left => fail!("{left} of its {} bytes are left over", datum.len()),
    }
}

/// What follows a value of the type `id`, in a datum that has been checked.
pub(super) fn after<'a>(tree: &Tree, id: Id, input: Input<'a>) -> Checked<Input<'a>> {
    skip(tree, id, input, usize::MAX)
}

#[inline]
fn skip<'a>(tree: &Tree, id: Id, input: Input<'a>, empty_left: usize) -> Checked<Input<'a>> {
    let mut scan = Scan {
        tree,
        input,
        empty_left,
    };
    scan.value(id, 0)?;
    Ok(scan.input)
}

struct Scan<'t, 'a> {
    tree: &'t Tree,
    input: Input<'a>,
    empty_left: usize,
}

impl Scan<'_, '_> {
    /// Inlined into the loops of `nested`, so that a simple value costs no call.
    #[inline(always)]
    fn value(&mut self, id: Id, depth: usize) -> Checked {
        let mut kind = &self.tree[id].kind;
        if let Kind::Union(branches) = kind {
            kind = &self.tree[*self.input.choose(branches)?].kind;
        }
        match kind {
            Kind::Null | Kind::Fixed(0) => self.empty(),
            Kind::Boolean => match self.input.take(1)? {
                [0 | 1] => Ok(()),
                _ => Err(Fault::new("a boolean is neither 0 nor 1")),
            },
            Kind::Int => match i32::try_from(self.input.long()?) {
                Ok(_) => Ok(()),
                Err(_) => Err(Fault::new("an int has more than 32 bits")),
            },
            Kind::Long => self.input.long().map(drop),
            Kind::Float => self.input.take(4).map(drop),
            Kind::Double => self.input.take(8).map(drop),
            Kind::Bytes | Kind::String => self.input.bytes().map(drop),
            Kind::Fixed(size) => self.input.take(*size).map(drop),
            Kind::Enum { symbols, .. } => self.input.choose(symbols).map(drop),
            _ => self.nested(kind, deeper(depth)?),
        }
    }

    fn nested(&mut self, kind: &Kind, depth: usize) -> Checked {
        match kind {
            Kind::Record(fields) if fields.is_empty() => self.empty()?,
            Kind::Record(fields) => {
                for field in fields {
                    (self.value(field.node, depth)).map_err(|fault| fault.within(&field.name))?;
                }
            }
            Kind::Array(items) | Kind::Map(items) => {
                while let count @ 1.. = self.input.block()? {
                    for _ in 0..count {
                        if let Kind::Map(_) = kind {
                            self.input.bytes()?;
                        }
                        self.value(*items, depth)?;
                    }
                }
            }
            _ => fail!("the schema has a union directly within a union"),
        }
        Ok(())
    }

    #[inline]
    fn empty(&mut self) -> Checked {
        let Some(left) = self.empty_left.checked_sub(1) else {
            fail!("it claims more than the limit of {MAX_EMPTY_VALUES} values that take no bytes");
        };
        self.empty_left = left;
        Ok(())
    }
}
