use bytes::{Bytes, BytesMut};
use proptest::prelude::*;

use super::seeded;
use crate::frame::{self, RequestHeader};
use crate::messages::*;
use crate::produce_writer::{self, PartitionData, ProduceHead, TopicData};
use crate::reflect::filled;
use crate::*;

/// What follows the correlation id.
pub(super) fn answer<R: Request>(response: &R::Response, version: i16) -> Bytes {
    let mut out = BytesMut::new();
    frame::encode_response::<R>(&mut out, response, version, 1).unwrap();
    out.freeze().slice(8..)
}

#[test]
fn a_request_is_appended_with_its_length_and_header() {
    let mut out = BytesMut::from(&b"earlier"[..]);
    frame::encode_request(&mut out, &MetadataRequest::default(), 1, 9, "me").unwrap();
    assert_eq!(
        out[7..],
        [
            0, 0, 0, 16, 0, 3, 0, 1, 0, 0, 0, 9, 0, 2, b'm', b'e', 0, 0, 0, 0
        ]
    );

    let header = RequestHeader {
        api_key: ApiKey::METADATA,
        api_version: 1,
        correlation_id: 9,
        client_id: Some("me".into()),
    };
    assert_eq!(
        RequestHeader::decode(&mut out.freeze().slice(11..)),
        Ok(header)
    );
}

#[test]
fn a_request_that_cannot_be_encoded_leaves_no_trace() {
    let mut out = BytesMut::from(&b"earlier"[..]);
    let request: HeartbeatRequest = filled(3, 0);
    assert!(frame::encode_request(&mut out, &request, 2, 1, "me").is_err());
    assert_eq!(out, "earlier");
}

#[test]
fn a_refusal_of_api_versions_is_read_in_the_oldest_layout() {
    let refusal = ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        ..filled(0, 0)
    };
    let bytes = answer::<ApiVersionsRequest>(&refusal, 0);
    assert_eq!(
        frame::decode_response::<ApiVersionsRequest>(bytes, 5),
        Ok(refusal)
    );
}

#[test]
fn a_produce_answer_without_its_throttle_time_is_read_only_for_version_1() {
    let response: ProduceResponse = filled(0, 0);
    let bytes = answer::<ProduceRequest>(&response, 0);
    assert!(frame::decode_response::<ProduceRequest>(bytes.clone(), 2).is_err());
    assert_eq!(
        frame::decode_response::<ProduceRequest>(bytes, 1),
        Ok(response)
    );
}

#[test]
fn a_null_list_is_read_as_an_empty_one() {
    let null_topics = Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 0, 0]);
    assert_eq!(
        frame::decode_response::<OffsetFetchRequest>(null_topics, 2),
        Ok(OffsetFetchResponse::default())
    );
}

#[test]
fn a_large_body_is_chained_and_a_small_one_copied() {
    let (small, large) = (Bytes::from(vec![1; 100]), Bytes::from(vec![2; 100_000]));
    let partition = |body: &Bytes| PartitionData {
        index: 0,
        header: &[],
        body: body.clone(),
    };
    let topic = TopicData {
        name: "t",
        id: TopicId::NONE,
        partitions: vec![partition(&small), partition(&large)],
    };
    let head = ProduceHead {
        transactional_id: None,
        acks: -1,
        timeout_ms: 0,
    };
    let chunks = produce_writer::encode(&head, &[topic], 9, 1, "me").unwrap();
    assert_eq!(chunks.len(), 3);
    assert_eq!(chunks[1].as_ptr(), large.as_ptr());
}

#[test]
fn the_produce_writer_keeps_a_transaction_from_an_old_broker() {
    let head = ProduceHead {
        transactional_id: Some("t"),
        acks: -1,
        timeout_ms: 0,
    };
    assert!(matches!(
        produce_writer::encode(&head, &[], 2, 1, "me"),
        Err(EncodeError::FieldNotInVersion { .. })
    ));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_metadata_layouts_of_0_9_and_later_are_not_confused(seed: u64) {
        let old = answer::<MetadataRequest>(&filled(0, seed), 0);
        prop_assert!(frame::decode_response_exactly::<MetadataRequest>(old, 0).is_ok());
        let new = answer::<MetadataRequest>(&filled(1, seed), 1);
        prop_assert!(frame::decode_response_exactly::<MetadataRequest>(new, 0).is_err());
    }

    #[test]
    fn spare_bytes_matter_only_where_the_layout_is_a_guess(
        version in 0..=MetadataRequest::VERSIONS.max,
        seed: u64,
        spare in prop::collection::vec(any::<u8>(), 1..9),
    ) {
        let response: MetadataResponse = filled(version, seed);
        let bytes = Bytes::from([&answer::<MetadataRequest>(&response, version), &spare[..]].concat());
        prop_assert!(frame::decode_response_exactly::<MetadataRequest>(bytes.clone(), version).is_err());
        prop_assert_eq!(frame::decode_response::<MetadataRequest>(bytes, version), Ok(response));
    }

    #[test]
    fn the_produce_writer_agrees_with_the_declaration(
        version in 0..=ProduceRequest::VERSIONS.max,
        seed: u64,
    ) {
        let mut request: ProduceRequest = filled(version, seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        for partition in request.topic_data.iter_mut().flat_map(|topic| &mut topic.partition_data) {
            partition.records = Some((0..rng.usize(61..5000)).map(|at| at as u8).collect());
        }
        let topics = request.topic_data.iter().map(|topic| {
            let partitions = topic.partition_data.iter().map(|partition| {
                let records = partition.records.as_ref().unwrap();
                let (header, body) = (&records[..61], records.slice(61..));
                PartitionData { index: partition.index, header, body }
            });
            TopicData { name: &topic.name, id: topic.topic_id, partitions: partitions.collect() }
        });
        let head = ProduceHead {
            transactional_id: request.transactional_id.as_deref(),
            acks: request.acks,
            timeout_ms: request.timeout_ms,
        };
        let topics: Vec<_> = topics.collect();
        let chunks = produce_writer::encode(&head, &topics, version, 7, "me").unwrap();

        let mut whole = BytesMut::new();
        frame::encode_request(&mut whole, &request, version, 7, "me").unwrap();
        prop_assert_eq!(chunks.concat(), whole);
        prop_assert!(!chunks.iter().any(Bytes::is_empty));
    }
}
