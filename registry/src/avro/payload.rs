//! A record's payload is its datum, with one exception. For a schema that is just `bytes`, even
//! with a logical type, Confluent's serializers leave out the length.

use std::borrow::Cow;

use super::fault::Checked;
use super::tree::{Kind, Tree};
use super::wire::{Input, put_bytes};

#[inline]
pub(super) fn has_no_length(tree: &Tree) -> bool {
    matches!(tree[tree.root].kind, Kind::Bytes)
}

#[inline]
pub(super) fn to_datum<'a>(tree: &Tree, payload: &'a [u8]) -> Cow<'a, [u8]> {
    if !has_no_length(tree) {
        return Cow::Borrowed(payload);
    }
    let mut datum = Vec::new();
    put_bytes(&mut datum, payload);
    Cow::Owned(datum)
}

/// Removes the length from the datum that begins at `start`.
pub(super) fn remove_length(buffer: &mut Vec<u8>, start: usize) -> Checked {
    let size = Input(&buffer[start..]).bytes()?.len();
    buffer.drain(start..buffer.len() - size);
    Ok(())
}
