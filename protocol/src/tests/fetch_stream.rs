use bytes::{Bytes, BytesMut};
use proptest::prelude::*;

use super::frames::answer;
use super::{raw, records_at, seal, seeded};
use crate::compression::Codec;
use crate::fetch_stream::{FetchEvent, FetchStream, Fragment, PartitionHead, feed};
use crate::messages::{FetchRequest, FetchResponse, fetch};
use crate::record::RawBatch;
use crate::reflect::filled;
use crate::*;

fn batch(records: i32) -> Bytes {
    seal(records_at(0..records), Codec::None, |_| ())
}

/// The events that a response stands for, worked out from its decoded form.
fn events_of(response: &FetchResponse) -> Vec<FetchEvent> {
    let mut events = vec![FetchEvent::Head {
        throttle_ms: response.throttle_time_ms,
        error: response.error_code,
        session_id: response.session_id,
    }];
    for topic in &response.responses {
        for partition in &topic.partitions {
            let mut log = partition.records.clone().unwrap_or_default();
            let aborted = partition.aborted_transactions.iter().flatten();
            events.push(FetchEvent::Partition(PartitionHead {
                topic: topic.topic.as_str().into(),
                topic_id: topic.topic_id,
                partition: partition.partition_index,
                error: partition.error_code,
                high_watermark: partition.high_watermark,
                last_stable_offset: partition.last_stable_offset,
                log_start_offset: partition.log_start_offset,
                aborted: aborted
                    .map(|it| (it.producer_id, it.first_offset))
                    .collect(),
                preferred_read_replica: Some(partition.preferred_read_replica)
                    .filter(|id| id.0 >= 0),
                records_len: log.len(),
            }));
            while let Some(batch) = RawBatch::split(&mut log).unwrap() {
                events.push(FetchEvent::Batch(batch));
            }
            let declared = log
                .get(8..12)
                .map(|len| 12 + u32::from_be_bytes(len.try_into().unwrap()) as usize);
            let (diverging, leader) = (&partition.diverging_epoch, &partition.current_leader);
            events.push(FetchEvent::PartitionEnd {
                fragment: (!log.is_empty()).then_some(Fragment {
                    received: log.len(),
                    declared,
                }),
                diverging_epoch: (diverging.end_offset >= 0)
                    .then_some((diverging.epoch, diverging.end_offset)),
                current_leader: (leader.leader_id.0 >= 0)
                    .then_some((leader.leader_id, leader.leader_epoch)),
            });
        }
    }
    if !response.node_endpoints.is_empty() {
        events.push(FetchEvent::Endpoints(response.node_endpoints.clone()));
    }
    events.push(FetchEvent::End);
    events
}

/// A seeded response whose records are real batches, cut off anywhere.
fn frame(version: i16, seed: u64) -> Bytes {
    let mut response: FetchResponse = filled(version, seed);
    let mut rng = fastrand::Rng::with_seed(seed);
    let partitions = response
        .responses
        .iter_mut()
        .flat_map(|topic| &mut topic.partitions);
    for records in partitions.filter_map(|partition| partition.records.as_mut()) {
        let log = Bytes::from([batch(2), batch(0), batch(5)].concat());
        *records = log.slice(..rng.usize(..log.len() + 50).min(log.len()));
    }
    answer::<FetchRequest>(&response, version)
}

fn with_logs(logs: &[&[u8]]) -> FetchResponse {
    let partitions = logs.iter().map(|log| fetch::ResponsePartition {
        records: Some(Bytes::copy_from_slice(log)),
        ..Default::default()
    });
    let topic = fetch::ResponseTopic {
        topic: "t".into(),
        partitions: partitions.collect(),
        ..Default::default()
    };
    FetchResponse {
        responses: vec![topic],
        ..Default::default()
    }
}

fn plain_end() -> FetchEvent {
    FetchEvent::PartitionEnd {
        fragment: None,
        diverging_epoch: None,
        current_leader: None,
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_split_gives_what_the_declared_decoder_reads(
        version in 0..=FetchRequest::VERSIONS.max,
        seed: u64,
        sizes in prop::collection::vec(1..200usize, 1..5),
    ) {
        let frame = frame(version, seed);
        let response = frame::decode_response::<FetchRequest>(frame.clone(), version).unwrap();
        let expected = events_of(&response);
        for sizes in [&sizes[..], &[1], &[usize::MAX]] {
            prop_assert_eq!(&feed(&frame, version, sizes).unwrap(), &expected);
        }
    }

    #[test]
    fn a_damaged_frame_fares_the_same_however_it_is_split(
        version in 0..=FetchRequest::VERSIONS.max,
        seed: u64,
        at: usize,
        byte: u8,
    ) {
        let mut frame = frame(version, seed).to_vec();
        let at = at % frame.len();
        frame[at] = byte;
        prop_assert_eq!(feed(&frame, version, &[1]), feed(&frame, version, &[usize::MAX]));
    }
}

#[test]
fn a_batch_comes_with_its_last_byte_and_is_not_copied() {
    let first = batch(3);
    let frame = answer::<FetchRequest>(&with_logs(&[&[first.clone(), batch(1)].concat()]), 11);
    let end = frame.len() - batch(1).len();
    let mut buffer = BytesMut::with_capacity(frame.len());
    let start = buffer.as_ptr().addr();
    let mut stream = FetchStream::new(11, frame.len());

    buffer.extend_from_slice(&frame[..end - 1]);
    while stream.next(&mut buffer).unwrap().is_some() {}
    assert_eq!(stream.needed(), first.len());
    buffer.extend_from_slice(&frame[end - 1..end]);
    let Ok(Some(FetchEvent::Batch(batch))) = stream.next(&mut buffer) else {
        panic!("no batch");
    };
    assert_eq!(batch.bytes().as_ptr().addr(), start + end - first.len());
}

#[test]
fn a_fragment_is_not_buffered() {
    let frame = answer::<FetchRequest>(&with_logs(&[&batch(500)[..5000]]), 2);
    let mut stream = FetchStream::new(2, frame.len());
    let mut buffer = BytesMut::new();
    for piece in frame.chunks(100) {
        buffer.extend_from_slice(piece);
        while stream.next(&mut buffer).unwrap().is_some() {}
        assert!(buffer.is_empty());
    }
    assert!(stream.is_done());
}

#[test]
fn corrupt_framing_spoils_only_its_own_partition() {
    let good = batch(1);
    for (at, byte) in [(8, 0x80), (11, 3), (11, 40), (16, 3)] {
        let mut bad = good.to_vec();
        bad[at] = byte;
        let response = with_logs(&[&[&good[..], &bad, &good].concat(), &good]);
        let events = feed(&answer::<FetchRequest>(&response, 12), 12, &[7]).unwrap();
        assert!(matches!(events[3], FetchEvent::Corrupt(_)), "{events:?}");
        assert_eq!(events[4], plain_end());
        assert_eq!(
            events[6..],
            [
                FetchEvent::Batch(raw(good.clone())),
                plain_end(),
                FetchEvent::End
            ]
        );
    }
}

#[test]
fn the_padding_of_a_converting_broker_is_neither_a_batch_nor_a_fragment() {
    let log = [&batch(1)[..], &[0xff; 8], &[0, 0, 0, 101], &[0; 88]].concat();
    let events = feed(&answer::<FetchRequest>(&with_logs(&[&log]), 3), 3, &[5]).unwrap();
    assert_eq!(
        events[2..],
        [
            FetchEvent::Batch(raw(batch(1))),
            plain_end(),
            FetchEvent::End
        ]
    );
}

#[test]
fn an_answer_to_version_1_may_lack_its_throttle_time() {
    for response in [with_logs(&[&[]]), FetchResponse::default()] {
        let frame = answer::<FetchRequest>(&response, 0);
        assert_eq!(feed(&frame, 1, &[1]), Ok(events_of(&response)));
    }
}

#[test]
fn tags_in_the_header_are_skipped() {
    let response = with_logs(&[&batch(1)]);
    let frame = [
        &[1, 9, 2, 0xaa, 0xbb],
        &answer::<FetchRequest>(&response, 12)[1..],
    ]
    .concat();
    assert_eq!(feed(&frame, 12, &[1]), Ok(events_of(&response)));
}

#[test]
fn a_frame_that_is_cut_short_is_refused() {
    let frame = frame(16, 0);
    for len in 0..frame.len() {
        assert!(feed(&frame[..len], 16, &[usize::MAX]).is_err());
    }
}

#[test]
fn spare_bytes_are_skipped_unless_the_layout_is_a_guess() {
    let longer = |version| [&frame(version, 0)[..], &[0; 3]].concat();
    for version in 2..=FetchRequest::VERSIONS.max {
        let exact = feed(&frame(version, 0), version, &[1]).unwrap();
        assert_eq!(feed(&longer(version), version, &[1]), Ok(exact));
    }
    assert_eq!(
        feed(&longer(1), 1, &[1]).unwrap_err().to_string(),
        "3 bytes are left over in FetchResponse"
    );
}
