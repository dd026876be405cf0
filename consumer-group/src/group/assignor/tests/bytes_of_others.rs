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

/// The subscription of an eager member of another client.
fn eager(version: i16, user_data: Option<Bytes>) -> Bytes {
    let subscription = Subscription {
        topics: vec!["t".into()],
        user_data,
        ..Default::default()
    };
    subscription.to_bytes(version).unwrap()
}

fn lead_sticky(joined: &[join_group::Member]) -> Vec<Assignment> {
    let given = Members::parse(Sticky, joined).assign(&view([("t", 6)]));
    let read = |to: &sync_group::MemberAssignment| Assignment::from_bytes(&to.assignment).unwrap();
    given.unwrap().iter().map(read).collect()
}

#[test]
fn sarama_keeps_its_sticky_partitions_in_every_version_that_it_writes() {
    for version in 0..=2 {
        let first = lead_sticky(&["a", "b"].map(|id| member(id, eager(version, None))));
        // In the other order, a leader that had no claims to go by would swap their partitions.
        let repeat = |id, last: &Assignment| member(id, eager(version, last.user_data.clone()));
        let second = lead_sticky(&[repeat("d", &first[0]), repeat("c", &first[1])]);
        assert_eq!(second[1].assigned_partitions, first[0].assigned_partitions);
        assert_eq!(second[0].assigned_partitions, first[1].assigned_partitions);
    }
}

#[test]
fn a_member_that_remembers_its_sticky_partitions_is_given_no_user_data() {
    let mut veteran = peer(&["t"]);
    (veteran.held, veteran.generation) = (held("t", [0, 1]), 4);
    let mut joined = joined(Sticky, &[peer(&["t"]), veteran]);
    joined.push(member("java", eager(3, None)));
    let given = lead_sticky(&joined).into_iter().map(|to| to.user_data);
    assert_eq!(given.collect::<Vec<_>>(), [None, None, None]);
}

#[test]
fn round_robin_is_also_offered_under_the_name_of_kafkajs_after_every_other() {
    let (topics, nothing) = (peer(&["t"]).topics, Held::new());
    let offer = Offer {
        topics: &topics,
        owned: &nothing,
        previous: &nothing,
        generation: -1,
        rack: None,
    };
    let offered = |assignors: &[Assignor]| -> Vec<String> {
        let settings = crate::settings::ConsumerSettings {
            assignors: assignors.to_vec(),
            ..Default::default()
        };
        let protocols = OfferedAssignors::of(&settings)
            .protocols(&offer)
            .unwrap()
            .into_iter();
        protocols.map(|protocol| protocol.name).collect()
    };
    assert_eq!(
        offered(&[RoundRobin, Range]),
        ["roundrobin", "range", "RoundRobinAssigner"]
    );
    assert_eq!(offered(&[Range]), ["range"]);
    assert_eq!(by_name("RoundRobinAssigner"), Some(RoundRobin));
}
