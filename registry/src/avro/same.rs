//! Whether two schemas mean the same, whatever their layout, documentation and use of references.

use std::collections::HashSet;
use std::mem::discriminant;

use super::tree::{Field, Kind, Tree};

pub(super) fn is_same(ours: &Tree, theirs: &Tree) -> bool {
    let (mut pending, mut seen) = (vec![(ours.root, theirs.root)], HashSet::new());
    while let Some(pair) = pending.pop() {
        if !seen.insert(pair) {
            continue;
        }
        let (a, b) = (&ours[pair.0], &theirs[pair.1]);
        let is_alike = match (&a.kind, &b.kind) {
            (Kind::Fixed(a), Kind::Fixed(b)) => a == b,
            (
                Kind::Enum { symbols, default },
                Kind::Enum {
                    symbols: b,
                    default: other,
                },
            ) => (symbols, default) == (b, other),
            (Kind::Array(a), Kind::Array(b)) | (Kind::Map(a), Kind::Map(b)) => {
                pending.push((*a, *b));
                true
            }
            (Kind::Union(a), Kind::Union(b)) => {
                pending.extend(a.iter().copied().zip(b.iter().copied()));
                a.len() == b.len()
            }
            (Kind::Record(a), Kind::Record(b)) => {
                pending.extend(a.iter().zip(b).map(|(a, b)| (a.node, b.node)));
                a.iter().map(outline).eq(b.iter().map(outline))
            }
            (a, b) => discriminant(a) == discriminant(b),
        };
        if !is_alike || (a.logical, &a.names) != (b.logical, &b.names) {
            return false;
        }
    }
    true
}

fn outline(field: &Field) -> (&str, &[String], Option<&str>) {
    let default = field.default.as_ref().map(|default| default.get());
    (&field.name, &field.aliases, default)
}
