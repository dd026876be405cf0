use bytes::{Bytes, BytesMut};
use proptest::prelude::*;

use super::seeded;
use crate::messages::consumer_protocol::{Assignment, Subscription};
use crate::messages::*;
use crate::reflect::{APIS, Format, filled};
use crate::*;

fn every_format() -> impl Iterator<Item = (ApiKey, Format, i16)> {
    APIS.iter().flat_map(|api| {
        (api.versions.min..=api.versions.max).flat_map(|version| {
            [
                (api.key, api.request, version),
                (api.key, api.response, version),
            ]
        })
    })
}

fn encode(message: &impl Message, version: i16) -> Result<Bytes, EncodeError> {
    let mut out = BytesMut::new();
    message.encode(&mut out, version).map(|()| out.freeze())
}

fn decode<M: Message>(bytes: &[u8], version: i16) -> Result<M, String> {
    M::decode(&mut Bytes::copy_from_slice(bytes), version).map_err(|error| error.to_string())
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn every_message_survives_a_round_trip(seed: u64) {
        for (key, format, version) in every_format() {
            let sample = (format.sample)(version, seed);
            let read = (format.read)(sample.bytes.clone().unwrap(), version);
            prop_assert_eq!(read, Ok(sample), "{} v{}", key, version);
        }
    }

    #[test]
    fn a_damaged_message_is_refused_or_can_be_written_again(seed: u64, at: usize, byte: u8) {
        for (key, format, version) in every_format() {
            let mut bytes = (format.sample)(version, seed).bytes.unwrap().to_vec();
            let at = at % bytes.len();
            bytes[at] = byte;
            if let Ok(sample) = (format.read)(bytes.into(), version) {
                prop_assert!(sample.bytes.is_ok(), "{} v{}", key, version);
            }
        }
    }
}

#[test]
fn a_message_that_is_cut_short_or_runs_on_is_refused() {
    for (key, format, version) in every_format() {
        let bytes = (format.sample)(version, 0).bytes.unwrap();
        let longer = Bytes::from([&bytes[..], &[0]].concat());
        let shorter = [1, 2, bytes.len() / 2].map(|cut| bytes.slice(..bytes.len() - cut));
        for wrong in shorter.into_iter().chain([longer]) {
            assert!((format.read)(wrong, version).is_err(), "{key} v{version}");
        }
    }
}

#[test]
fn a_field_that_matters_is_not_dropped_from_an_old_version() {
    let request = MetadataRequest {
        allow_auto_topic_creation: false,
        ..Default::default()
    };
    assert!(encode(&request, 4).is_ok());
    assert_eq!(
        encode(&request, 3).unwrap_err().to_string(),
        "MetadataRequest.allow_auto_topic_creation is set, but version 3 has no such field"
    );
}

#[test]
fn an_ignorable_field_is_dropped_from_an_old_version() {
    let request = JoinGroupRequest {
        rebalance_timeout_ms: 300_000,
        ..Default::default()
    };
    assert_eq!(
        decode(&encode(&request, 0).unwrap(), 0),
        Ok(JoinGroupRequest::default())
    );
}

#[test]
fn null_is_refused_both_ways_in_a_version_without_it() {
    let all_topics = MetadataRequest {
        topics: None,
        ..Default::default()
    };
    assert!(matches!(
        encode(&all_topics, 0),
        Err(EncodeError::NullNotInVersion { .. })
    ));
    let bytes = encode(&all_topics, 1).unwrap();
    assert_eq!(
        decode::<MetadataRequest>(&bytes, 0).unwrap_err(),
        "a null stands where none is allowed in MetadataRequest.topics"
    );
}

#[test]
fn an_unknown_version_is_refused_both_ways() {
    assert!(matches!(
        encode(&HeartbeatRequest::default(), 99),
        Err(EncodeError::UnknownVersion { .. })
    ));
    assert_eq!(
        decode::<HeartbeatResponse>(&[0, 0], -1).unwrap_err(),
        "version -1 is unknown"
    );
}

#[test]
fn a_string_too_long_for_its_prefix_is_refused() {
    let request = HeartbeatRequest {
        group_id: "g".repeat(32_768),
        ..Default::default()
    };
    for version in [0, 4] {
        assert_eq!(
            encode(&request, version),
            Err(EncodeError::TooLong {
                len: 32_768,
                max: 32_767
            })
        );
    }
}

#[test]
fn a_count_is_checked_against_the_bytes_left() {
    assert_eq!(
        decode::<MetadataResponse>(&[0x7f, 0xff, 0xff, 0xff, 0], 0).unwrap_err(),
        "a length of 2147483647 is impossible in MetadataResponse.brokers"
    );
}

#[test]
fn a_list_that_would_fill_memory_is_refused_by_its_count() {
    let count = 20_000_000_u32;
    let mut bytes = vec![0; 4 + count as usize];
    bytes[..4].copy_from_slice(&count.to_be_bytes());
    assert_eq!(
        decode::<MetadataResponse>(&bytes, 0).unwrap_err(),
        "its lists would take more than the limit of 512 MiB of memory in MetadataResponse.brokers"
    );
}

#[test]
fn unknown_tags_are_skipped() {
    let bytes = [0, 0, 0, 5, 0, 27, 2, 7, 3, 1, 2, 3, 0x81, 1, 0];
    let expected = HeartbeatResponse {
        throttle_time_ms: 5,
        error_code: ErrorCode::REBALANCE_IN_PROGRESS,
    };
    let mut input = Bytes::copy_from_slice(&bytes);
    assert_eq!(HeartbeatResponse::decode(&mut input, 4), Ok(expected));
    assert!(input.is_empty());
}

#[test]
fn a_subscription_from_a_newer_client_is_understood() {
    let subscription: Subscription = filled(3, 0);
    let newer = [
        &[0, 9],
        &subscription.to_bytes(3).unwrap()[2..],
        b"a new field",
    ]
    .concat();
    assert_eq!(Subscription::from_bytes(&newer), Ok(subscription));
    assert!(Subscription::from_bytes(&[0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0]).is_err());
}

#[test]
fn a_member_that_was_left_out_has_an_empty_assignment() {
    assert_eq!(Assignment::from_bytes(&[]), Ok(Assignment::default()));
}

#[test]
fn codes_keys_and_ids_are_shown_by_name() {
    assert_eq!(
        ErrorCode::NOT_LEADER_OR_FOLLOWER.to_string(),
        "NOT_LEADER_OR_FOLLOWER (6): this broker does not lead the partition"
    );
    assert_eq!(ErrorCode(999).name(), "UNKNOWN_ERROR_CODE");
    assert!(!ErrorCode(999).is_retriable());
    assert_eq!(
        ApiKey::OFFSET_FOR_LEADER_EPOCH.to_string(),
        "OffsetForLeaderEpoch"
    );
    assert_eq!(ApiKey(999).to_string(), "API 999");
    assert_eq!(
        TopicId(1u128.to_be_bytes()).to_string(),
        "AAAAAAAAAAAAAAAAAAAAAQ"
    );
}

#[test]
fn ranges_share_only_their_overlap() {
    let range = VersionRange::new;
    assert_eq!(range(0, 3).intersect(range(3, 13)), Some(range(3, 3)));
    assert_eq!(range(0, 2).intersect(range(3, 13)), None);
}
