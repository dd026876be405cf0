use Assignor::*;
use bytes::Bytes;
use steady_kafka_protocol::messages::consumer_protocol::{
    Assignment, Subscription, TopicPartitions,
};
use steady_kafka_protocol::messages::sticky_user_data::StickyUserData;

use super::*;

fn member(id: &str, metadata: impl Into<Bytes>) -> join_group::Member {
    join_group::Member {
        member_id: id.into(),
        group_instance_id: None,
        metadata: metadata.into(),
    }
}

fn holding_0(version: i16, user_data: Option<Bytes>) -> Bytes {
    let subscription = Subscription {
        topics: vec!["t".into(), "t".into()],
        user_data,
        owned_partitions: vec![TopicPartitions {
            topic: "t".into(),
            partitions: vec![0, 0],
        }],
        ..Default::default()
    };
    subscription.to_bytes(version).unwrap()
}

#[test]
fn an_unreadable_member_gets_nothing_and_the_others_get_all() {
    for assignor in DEFAULTS {
        let joined = [
            member("a", vec![0, 0, 9]),
            member("b", Vec::new()),
            member("c", holding_0(1, Some("garbage".into()))),
        ];
        let given = lead(assignor, &joined, &view([("t", 3)]));
        assert_eq!(given, [Held::new(), Held::new(), held("t", 0..3)]);
    }
}

#[test]
fn a_version_from_the_future_or_without_its_fields_is_read() {
    let future = [&[0, 99], &holding_0(3, None)[2..], b"more"].concat();
    let hollow = [&[0, 1], &holding_0(0, None)[2..]].concat();
    let joined = [member("a", future), member("b", hollow)];
    let given = lead(Range, &joined, &view([("t", 2)]));
    assert_eq!(given, [held("t", [0]), held("t", [1])]);
}

#[test]
fn the_generation_of_an_old_cooperative_member_is_found_in_its_user_data() {
    let java = |generation: i32| Bytes::from(generation.to_be_bytes().to_vec());
    let librdkafka = |generation| {
        let data = StickyUserData {
            generation,
            ..Default::default()
        };
        data.to_bytes().unwrap()
    };
    for (older, newer) in [(java(6), librdkafka(7)), (librdkafka(6), java(7))] {
        let joined = [("a", older), ("b", newer)];
        let joined = joined.map(|(id, data)| member(id, holding_0(1, Some(data))));
        let given = lead(CooperativeSticky, &joined, &view([("t", 2)]));
        assert_eq!(given, [held("t", [1]), held("t", [0])]);
    }
}

#[test]
fn only_a_member_that_repeats_its_user_data_is_given_any() {
    let mut joined = joined(Sticky, &[peer(&["t"])]);
    joined.push(member("sarama", holding_0(0, None)));
    let given = Members::parse(Sticky, &joined).assign(&view([("t", 2)]));
    let given = given.unwrap();
    let [ours, theirs] = [0, 1].map(|at| Assignment::from_bytes(&given[at].assignment).unwrap());
    assert_eq!(ours.user_data, None);
    let echo = StickyUserData::from_bytes(&theirs.user_data.unwrap()).unwrap();
    assert_eq!(echo.previous_assignment, theirs.assigned_partitions);
}
