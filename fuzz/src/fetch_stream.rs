//! The parser that reads a Fetch response while it arrives.
//!
//! An input is a version, three sizes to cut by, and what follows the correlation id.

use bytes::{Bytes, BytesMut};
use steady_kafka_protocol::compression::Codec;
use steady_kafka_protocol::fetch_stream::{FetchEvent, feed};
use steady_kafka_protocol::messages::{FetchRequest, FetchResponse};
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader};
use steady_kafka_protocol::reflect::APIS;
use steady_kafka_protocol::{DecodeError, Request, frame};

/// Every split gives the same events, with the partitions that the declared decoder finds.
pub fn check(data: &[u8]) {
    let &[version, a, b, c, ref frame @ ..] = data else {
        return;
    };
    let version = i16::from(version) % (FetchRequest::VERSIONS.max + 1);

    let whole = feed(frame, version, &[usize::MAX]);
    assert_eq!(
        feed(frame, version, &[a, b, c].map(|size| usize::from(size) + 1)),
        whole
    );

    // Version 1 has two layouts, and each decoder has its own way of telling which it has got.
    if version != 1
        && let Ok(response) = decode(frame.to_vec().into(), version)
    {
        let expected = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partitions);
        let expected = expected.map(|it| {
            (
                it.partition_index,
                it.records.as_ref().map_or(0, Bytes::len),
            )
        });
        let found = whole.unwrap().into_iter().filter_map(|event| match event {
            FetchEvent::Partition(head) => Some((head.partition, head.records_len)),
            _ => None,
        });
        assert!(found.eq(expected));
    }
}

/// The input for a response.
pub fn response(version: i16, after_correlation_id: &[u8]) -> Vec<u8> {
    [&[version as u8, 0, 6, 60], after_correlation_id].concat()
}

/// Full and sparse responses in every version.
pub fn seeds() -> Vec<Vec<u8>> {
    let of_version = |version| [0, 1, 20].map(|seed| response(version, &valid(version, seed)));
    (0..=FetchRequest::VERSIONS.max)
        .flat_map(of_version)
        .collect()
}

fn decode(frame: Bytes, version: i16) -> Result<FetchResponse, DecodeError> {
    frame::decode_response::<FetchRequest>(frame, version)
}

/// A response with two batches and a fragment in each partition.
fn valid(version: i16, seed: u8) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Vec::new());
    builder.push(0, None, Some(b"value"), std::iter::empty());
    let (body, summary) = builder.finish();
    let batch = [
        &BatchHeader::new(summary, Codec::None).encode(&body)[..],
        &body,
    ]
    .concat();
    let log =
        Bytes::from(batch.repeat(3)).slice(..2 * batch.len() + usize::from(seed) % batch.len());

    let fetch = APIS
        .iter()
        .find(|api| api.key == FetchRequest::KEY)
        .unwrap();
    let sample = (fetch.response.sample)(version, seed.into()).bytes.unwrap();
    let mut response = decode(sample.slice(4..), version).unwrap();
    for partition in response
        .responses
        .iter_mut()
        .flat_map(|topic| &mut topic.partitions)
    {
        partition.records = Some(log.clone());
    }
    let mut out = BytesMut::new();
    frame::encode_response::<FetchRequest>(&mut out, &response, version, 0).unwrap();
    out[8..].to_vec()
}
