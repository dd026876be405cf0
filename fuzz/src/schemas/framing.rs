//! How a record names its schema in a registry: before the payload, or in a header.
//!
//! An input's first byte is the length of the header, which is left out if that is zero.

use steady_kafka_client::ErrorKind;
use steady_kafka_client::codec::{Output, Part};
use steady_kafka_registry::{Frame, SchemaId};

/// A record is invalid, or is exactly a frame and a payload.
pub fn check(data: &[u8]) {
    let Some((&len, data)) = data.split_first() else {
        return;
    };
    let (header, value) = data.split_at(data.len().min(len.into()));
    let mut headers = Output::new();
    if len > 0 {
        headers.set_header("__value_schema_id", header);
    }
    let frame = match Frame::parse(value, Part::Value, &headers) {
        Ok(frame) => frame,
        Err(error) => return assert_eq!(error.kind(), ErrorKind::Invalid),
    };
    let id = match frame.id() {
        SchemaId::Id(id) => [&[0][..], &i32::try_from(id).unwrap().to_be_bytes()].concat(),
        SchemaId::Guid(guid) => {
            assert_eq!(guid.to_string().parse().ok(), Some(guid));
            [&[1][..], &guid.to_bytes()].concat()
        }
        other => panic!("{other:?}"),
    };
    let after_id = if len > 0 { header } else { value }
        .strip_prefix(&id[..])
        .unwrap();
    assert_eq!(frame.payload(), if len > 0 { value } else { after_id });

    let found = frame.protobuf_payload().map_err(|error| error.kind());
    let found = found.map(|(indexes, payload)| (indexes.map(i64::from).collect(), payload));
    let expected =
        indexes(after_id).map(|(indexes, rest)| (indexes, if len > 0 { value } else { rest }));
    assert_eq!(found, expected.ok_or(ErrorKind::Invalid));
}

/// A second reading of message indexes, which gives what follows them too.
fn indexes(mut bytes: &[u8]) -> Option<(Vec<i64>, &[u8])> {
    let mut number = || {
        let last = bytes.iter().take(5).position(|byte| *byte < 0x80)?;
        let groups = bytes.split_off(..=last)?.iter().rev();
        let zigzag = groups.fold(0, |sum, byte| sum * 128 + i64::from(byte % 128));
        (zigzag % 2 == 0 && zigzag <= u32::MAX.into()).then_some(zigzag / 2)
    };
    let indexes = match number()? {
        0 => vec![0],
        count @ ..=32 => (0..count).map(|_| number()).collect::<Option<_>>()?,
        _ => return None,
    };
    Some((indexes, bytes))
}

/// Each kind of id, in each place, with and without indexes.
pub fn seeds() -> Vec<Vec<u8>> {
    let ids = [vec![0, 0, 0, 1, 2], [vec![1], vec![0xab; 16]].concat()];
    let indexes = [&[][..], &[0], &[4, 2, 0x80, 1]];
    let frames = ids
        .iter()
        .flat_map(|id| indexes.map(|indexes| [id, indexes].concat()));
    let inputs = |frame: Vec<u8>| {
        [0, frame.len() as u8].map(|len| [&[len], &frame[..], b"\x08\x07"].concat())
    };
    frames.flat_map(inputs).collect()
}
