//! The keys at the front of a batch, of which only a part may have arrived.
//!
//! No CRC can be checked on a part, so these keys serve as a sample and are never delivered.

use bytes::{Buf, Bytes};

use super::header::{CONTROL, at};
use super::{BatchHeader, PREFIX_LEN, irregular, legacy, varint};
use crate::compression::{Codec, Decompressor};

/// Bounds the time that one batch can take.
const MAX_INFLATED: usize = 2 << 20;

/// The keys of the first `most` records that can be read from `entry`, which is a batch in any
/// format or the start of one. A null key is `None`, and a control batch has no keys.
pub fn leading_keys(
    entry: &Bytes,
    decompressor: &mut Decompressor,
    most: usize,
) -> Vec<Option<Vec<u8>>> {
    let Some((magic, body)) = body(entry, decompressor) else {
        return Vec::new();
    };
    let mut rest = body.as_ref();
    let keys = std::iter::from_fn(|| match magic {
        2 => record_key(&mut rest),
        _ => message_key(&mut rest),
    });
    keys.take(most).map(|key| key.map(<[u8]>::to_vec)).collect()
}

/// The format, and as much of the uncompressed records or messages as can be had.
fn body(entry: &Bytes, decompressor: &mut Decompressor) -> Option<(i8, Bytes)> {
    let magic = *entry.get(at::MAGIC)? as i8;
    let attributes = *entry.get(match magic {
        0 | 1 => legacy::ATTRIBUTES_AT,
        2 => at::ATTRIBUTES + 1,
        _ => return None,
    })?;
    let codec = Codec::from_attributes(attributes).ok()?;
    let stored = match (magic, codec) {
        (2, _) if attributes & CONTROL != 0 => return None,
        (2, _) => entry.get(BatchHeader::LEN..)?,
        (_, Codec::None) => entry,
        _ => {
            let mut rest = key_and_value(entry)?;
            legacy::get_bytes(&mut rest)?;
            rest.get(size_of::<i32>()..)?
        }
    };
    let body = match codec {
        Codec::None => entry.slice_ref(stored),
        _ => decompressor.inflate_front(magic, codec, stored, MAX_INFLATED),
    };
    Some((magic, body))
}

fn record_key<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let len = usize::try_from(varint::get_32(input)?).ok()?;
    let (_attributes, mut record) = input.split_off(..len.min(input.len()))?.split_first()?;
    let _deltas = (varint::get(&mut record)?, varint::get(&mut record)?);
    irregular::nullable(&mut record)
}

fn message_key<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let len = usize::try_from(input.get(size_of::<i64>()..)?.try_get_i32().ok()?).ok()?;
    let message = input.split_off(..(PREFIX_LEN + len).min(input.len()))?;
    legacy::get_bytes(&mut key_and_value(message)?)
}

fn key_and_value(message: &[u8]) -> Option<&[u8]> {
    let has_timestamp = *message.get(at::MAGIC)? > 0;
    message.get(legacy::TIMESTAMP_AT + size_of::<i64>() * usize::from(has_timestamp)..)
}
