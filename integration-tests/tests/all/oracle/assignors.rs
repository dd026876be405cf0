//! Our assignors against Apache's, each leading members of the other.
//!
//! Every group here has one right answer, so both leaders must reach it from either's bytes.

#[path = "../../../../consumer-group/src/group/assignor/tests/racked.rs"]
mod racked;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use steady_kafka_client::TopicPartition;
use steady_kafka_consumer_group::Assignor::{self, *};
use steady_kafka_consumer_group::testing::assignor::{self, Members, Offer, parse_assignment};
use steady_kafka_integration_tests::V4_4;
use steady_kafka_protocol::messages::join_group;

use super::{ask, from_base64, items, to_base64};

const TOPICS: [(&str, i32); 3] = [("a", 4), ("b", 7), ("c", 2)];

#[derive(Debug)]
struct Peer {
    topics: BTreeSet<Arc<str>>,
    held: BTreeSet<TopicPartition>,
    generation: i32,
    rack: Option<&'static str>,
}

/// Each letter of `topics` is a topic. What is held is of topic `a`.
fn peer(topics: &str, held: &[i32], generation: i32) -> Peer {
    Peer {
        topics: topics.chars().map(|t| t.to_string().into()).collect(),
        held: held.iter().map(|&i| TopicPartition::new("a", i)).collect(),
        generation,
        rack: None,
    }
}

fn groups() -> Vec<(Assignor, Vec<Peer>)> {
    let mut groups = Vec::new();
    for assignor in [Range, RoundRobin] {
        for topics in [&["abc"; 3][..], &["ab", "bc", "b", "ac"], &["c"; 3]] {
            groups.push((assignor, topics.iter().map(|t| peer(t, &[], -1)).collect()));
        }
    }
    for assignor in [Sticky, CooperativeSticky] {
        groups.push((assignor, vec![peer("a", &[1, 2], 3), peer("a", &[0, 3], 3)]));
        groups.push((assignor, vec![peer("a", &[0, 2], 2), peer("a", &[0, 2], 3)]));
        groups.push((assignor, vec![peer("c", &[0, 1], 3), peer("a", &[2], 3)]));
    }
    // Not `sticky`, whose Java leader forgets the rack of a member that sends user data.
    let in_rack = |rack| Peer {
        rack: Some(rack),
        ..peer("a", &[], -1)
    };
    for assignor in [Range, CooperativeSticky] {
        groups.push((assignor, vec![in_rack("r1"), in_rack("r0")]));
    }
    groups
}

fn subscription(assignor: Assignor, peer: &Peer) -> Bytes {
    let mut owned = peer.held.clone();
    owned.retain(|_| assignor::is_cooperative(assignor));
    let offer = Offer {
        topics: &peer.topics,
        owned: &owned,
        previous: &peer.held,
        generation: peer.generation,
        rack: peer.rack,
    };
    assignor::subscription(assignor, &offer).unwrap()
}

fn lead(assignor: Assignor, subscriptions: impl Iterator<Item = Bytes>) -> Vec<Bytes> {
    let members = subscriptions
        .enumerate()
        .map(|(id, metadata)| join_group::Member {
            member_id: id.to_string(),
            group_instance_id: None,
            metadata,
        });
    let view = racked::view(&["r0", "r1"], 1, TOPICS);
    let given = Members::parse(assignor, &members.collect::<Vec<_>>()).assign(&view);
    given.unwrap().into_iter().map(|to| to.assignment).collect()
}

fn listed(partitions: &BTreeSet<TopicPartition>) -> Json {
    let pair = |at: &TopicPartition| json!([at.topic(), at.partition()]);
    partitions.iter().map(pair).collect()
}

#[tokio::test]
async fn either_leader_reaches_the_same_assignment_from_the_others_bytes() {
    let groups = groups();
    let ours =
        |assignor, peers: &[Peer]| lead(assignor, peers.iter().map(|p| subscription(assignor, p)));
    let cases = groups.iter().map(|&(assignor, ref peers)| {
        let members = peers.iter().zip(ours(assignor, peers)).enumerate();
        let members = members.map(|(id, (peer, assignment))| {
            json!({
                "id": id.to_string(),
                "topics": peer.topics.iter().map(|topic| &**topic).collect::<Json>(),
                "held": listed(&peer.held),
                "generation": peer.generation,
                "rack": peer.rack,
                "subscription": to_base64(&subscription(assignor, peer)),
                "assignment": to_base64(&assignment),
            })
        });
        let members: Json = members.collect();
        json!({"assignor": assignor::name(assignor), "topics": TOPICS, "members": members})
    });
    let cases: Vec<_> = cases.collect();
    let answers = ask(V4_4, include_str!("Assignors.java"), &[], &cases).await;

    assert_eq!(items(&answers).len(), groups.len());
    for (group, answer) in groups.iter().zip(items(&answers)) {
        let field = |name: &'static str| items(answer).iter().map(move |member| &member[name]);
        let read = |bytes: Bytes| listed(&parse_assignment(&bytes).unwrap());
        let expected: Vec<_> = ours(group.0, &group.1).into_iter().map(read).collect();

        let java_read: Vec<_> = field("read").cloned().collect();
        assert_eq!(java_read, expected, "Java reads ours: {group:?}");
        let java_led: Vec<_> = field("assignment").map(from_base64).map(read).collect();
        assert_eq!(java_led, expected, "Java leads: {group:?}");
        let we_led = lead(group.0, field("subscription").map(from_base64));
        let we_led: Vec<_> = we_led.into_iter().map(read).collect();
        assert_eq!(we_led, expected, "we lead Java: {group:?}");
    }
}
