//! How a record names its schema.
//!
//! A frame is a zero and a 32-bit id, or a one and a 16-byte GUID. For Protobuf, message indexes
//! follow. The frame stands before the payload, or alone in a header, and a header wins.

use std::fmt;

use steady_kafka_client::Result;
use steady_kafka_client::codec::{Headers, Part, invalid};

use crate::schema::{Guid, SchemaId};

const MAGIC_ID: u8 = 0;
const MAGIC_GUID: u8 = 1;

/// `protoc` nests messages no deeper.
const MAX_INDEXES: u32 = 32;

/// Where a producer names the schema of a record. A consumer reads both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Framing {
    /// The id, before the payload. Every consumer reads this.
    #[default]
    Prefix,
    /// The GUID, in the header `__key_schema_id` or `__value_schema_id`, which leaves the payload
    /// plain. Confluent's registry and clients have this from 8.0.
    Header,
}

#[inline]
pub(crate) fn header_name(part: Part) -> &'static str {
    match part {
        Part::Key => "__key_schema_id",
        Part::Value => "__value_schema_id",
    }
}

/// The frame for a schema, with the message indexes that only Protobuf has.
pub(crate) fn encode(id: SchemaId, indexes: Option<&[u32]>) -> Vec<u8> {
    let mut frame = match id {
        SchemaId::Id(id) => [&[MAGIC_ID][..], &id.to_be_bytes()].concat(),
        SchemaId::Guid(guid) => [&[MAGIC_GUID][..], &guid.to_bytes()].concat(),
    };
    match indexes {
        None => {}
        Some([0]) => frame.push(0),
        Some(indexes) => {
            put_varint(&mut frame, indexes.len() as u32);
            (indexes.iter()).for_each(|index| put_varint(&mut frame, *index));
        }
    }
    frame
}

/// A key or value, split into the name of its schema and its payload. This needs no registry.
///
/// ```
/// # use steady_kafka_client::codec::Part;
/// # use steady_kafka_registry::{Frame, SchemaId};
/// let frame = Frame::parse(b"\0\0\0\0\x07{}", Part::Value, &())?;
/// assert_eq!((frame.id(), frame.payload()), (SchemaId::Id(7), &b"{}"[..]));
/// # Ok::<(), steady_kafka_client::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    id: SchemaId,
    /// What follows the id, if that was in a header.
    rest_of_header: Option<&'a [u8]>,
    payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Reads either framing.
    ///
    /// # Errors
    ///
    /// [`Invalid`](steady_kafka_client::ErrorKind::Invalid) if the record names no schema.
    #[inline]
    pub fn parse(bytes: &'a [u8], part: Part, headers: &'a dyn Headers) -> Result<Self> {
        let header = headers.last(header_name(part));
        let Some((id, rest)) = split_id(header.unwrap_or(bytes)) else {
            return Err(unframed(header, bytes, part));
        };
        Ok(Self {
            id,
            rest_of_header: header.map(|_| rest),
            payload: header.map_or(rest, |_| bytes),
        })
    }

    /// The schema that it was written with.
    #[inline]
    pub fn id(&self) -> SchemaId {
        self.id
    }

    /// The payload, if the schema is Avro or JSON Schema.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Which message it is, and the payload, if the schema is Protobuf.
    ///
    /// # Errors
    ///
    /// [`Invalid`](steady_kafka_client::ErrorKind::Invalid) if the indexes are malformed.
    #[inline]
    pub fn protobuf_payload(&self) -> Result<(MessageIndexes<'a>, &'a [u8])> {
        match MessageIndexes::split(self.rest_of_header.unwrap_or(self.payload)) {
            Some((indexes, _)) if self.rest_of_header.is_some() => Ok((indexes, self.payload)),
            Some(parts) => Ok(parts),
            None => Err(invalid(format_args!(
                "the schema's id is not followed by 1 to {MAX_INDEXES} message indexes"
            ))),
        }
    }
}

/// Leaves out the payload, which may be secret.
impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Frame").field("id", &self.id)).finish_non_exhaustive()
    }
}

#[inline]
fn split_id(frame: &[u8]) -> Option<(SchemaId, &[u8])> {
    match frame.split_first()? {
        (&MAGIC_ID, rest) => {
            let (id, rest) = rest.split_first_chunk()?;
            let id = i32::from_be_bytes(*id).try_into().ok()?;
            Some((SchemaId::Id(id), rest))
        }
        (&MAGIC_GUID, rest) => {
            let (guid, rest) = rest.split_first_chunk()?;
            Some((SchemaId::Guid(Guid::from_bytes(*guid)), rest))
        }
        _ => None,
    }
}

#[cold]
fn unframed(header: Option<&[u8]>, bytes: &[u8], part: Part) -> steady_kafka_client::Error {
    let why = match header.unwrap_or(bytes) {
        [] => "it is empty".into(),
        [MAGIC_ID, _, _, _, _, ..] => "its id is negative".into(),
        [MAGIC_ID | MAGIC_GUID, ..] => "it ends inside the id".into(),
        [first, ..] => format!("it starts with the byte {first:#04x}, not with 0 or 1"),
    };
    match header {
        Some(_) => invalid(format_args!(
            "the header {} names no schema: {why}",
            header_name(part)
        )),
        None => invalid(format_args!(
            "the {part} is not in the schema registry's format: {why}"
        )),
    }
}

/// The way to a message in a Protobuf file: its place among the file's messages, and then among
/// those nested in that one.
#[derive(Clone)]
pub struct MessageIndexes<'a>(&'a [u8]);

impl<'a> MessageIndexes<'a> {
    #[inline]
    fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut rest = bytes;
        let count = take_varint(&mut rest).filter(|count| *count <= MAX_INDEXES)?;
        // A count of zero is short for the file's first message.
        if count == 0 {
            return Some((Self(&[0]), rest));
        }
        let start = rest;
        for _ in 0..count {
            take_varint(&mut rest)?;
        }
        Some((Self(&start[..start.len() - rest.len()]), rest))
    }
}

impl Iterator for MessageIndexes<'_> {
    type Item = u32;

    #[inline]
    fn next(&mut self) -> Option<u32> {
        take_varint(&mut self.0)
    }
}

impl fmt::Debug for MessageIndexes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

/// A zigzag varint of 32 bits that is not negative.
#[inline]
fn take_varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut zigzag = 0_u64;
    for shift in [0, 7, 14, 21, 28] {
        let byte = bytes.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            let zigzag = u32::try_from(zigzag).ok()?;
            return (zigzag & 1 == 0).then_some(zigzag >> 1);
        }
    }
    None
}

fn put_varint(bytes: &mut Vec<u8>, number: u32) {
    let mut zigzag = u64::from(number) << 1;
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use steady_kafka_client::ErrorKind;
    use steady_kafka_client::codec::Output;

    use super::*;

    fn any_id() -> impl Strategy<Value = SchemaId> {
        prop_oneof![
            (0..=i32::MAX as u32).prop_map(SchemaId::Id),
            any::<[u8; 16]>().prop_map(|bytes| Guid::from_bytes(bytes).into()),
        ]
    }

    #[test]
    fn the_first_message_has_a_short_form_and_a_long_one() {
        assert_eq!(encode(258.into(), Some(&[0])), [0, 0, 0, 1, 2, 0]);
        assert_eq!(encode(1.into(), Some(&[1, 64]))[5..], [4, 2, 0x80, 1]);
        for bytes in [&b"\0\0\0\0\x01\0x"[..], b"\0\0\0\0\x01\x02\0x"] {
            let frame = Frame::parse(bytes, Part::Key, &()).unwrap();
            let (indexes, payload) = frame.protobuf_payload().unwrap();
            assert_eq!((Vec::from_iter(indexes), payload), (vec![0], &b"x"[..]));
        }
    }

    #[test]
    fn bytes_that_name_no_schema_or_message_are_invalid() {
        for bytes in [&b""[..], b"{}", b"\0\0\0\0", b"\0\x80\0\0\0", b"\x01short"] {
            let error = Frame::parse(bytes, Part::Value, &()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{bytes:?}");
        }
        let too_many = [&[66][..], &[0; 33]].concat();
        let too_wide = [2, 0x80, 0x80, 0x80, 0x80, 0x10];
        for indexes in [&[][..], &[1], &[2], &[2, 1], &too_many, &too_wide] {
            let bytes = [&[0; 5], indexes].concat();
            let frame = Frame::parse(&bytes, Part::Value, &()).unwrap();
            assert!(frame.protobuf_payload().is_err(), "{indexes:?}");
        }
    }

    #[test]
    fn a_header_wins_over_a_prefix_for_its_own_part_only() {
        let mut headers = Output::new();
        headers.set_header("__key_schema_id", encode(2.into(), None));
        let id = |part| Frame::parse(&[0, 0, 0, 0, 1], part, &headers).unwrap().id();
        assert_eq!((id(Part::Key), id(Part::Value)), (2.into(), 1.into()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_frame_comes_back_from_either_place(
            id in any_id(),
            indexes in vec(prop_oneof![0..3_u32, 0..=i32::MAX as u32], 1..=MAX_INDEXES as usize),
            payload in vec(any::<u8>(), 0..20),
        ) {
            let frame = encode(id, Some(&indexes));
            let (prefixed, mut headers) = ([&frame[..], &payload].concat(), Output::new());
            headers.set_header(header_name(Part::Value), frame);
            let places: [(_, &dyn Headers); 2] = [(&prefixed, &()), (&payload, &headers)];
            for (bytes, headers) in places {
                let frame = Frame::parse(bytes, Part::Value, headers).unwrap();
                let (found, rest) = frame.protobuf_payload().unwrap();
                prop_assert_eq!((frame.id(), &Vec::from_iter(found), rest), (id, &indexes, &payload[..]));
            }
        }

        #[test]
        fn any_bytes_are_refused_or_end_with_the_payload(bytes in vec(prop_oneof![0..5_u8, any::<u8>()], 0..30)) {
            match Frame::parse(&bytes, Part::Key, &()).and_then(|frame| frame.protobuf_payload()) {
                Ok((indexes, payload)) => prop_assert!(indexes.count() > 0 && bytes[6..].ends_with(payload)),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
            }
        }
    }
}
