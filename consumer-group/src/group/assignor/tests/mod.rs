//! Whole rebalances, through the bytes that members would send.

mod bytes_of_others;
mod custom;
mod examples;
mod properties;
mod racked;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::*;
use crate::TopicPartition;

type Held = BTreeSet<TopicPartition>;

#[derive(Clone, Debug, Default)]
struct Peer {
    topics: BTreeSet<Arc<str>>,
    held: Held,
    generation: i32,
    rack: Option<String>,
    instance: Option<String>,
}

fn peer(topics: &[&str]) -> Peer {
    Peer {
        topics: topics.iter().map(|&topic| topic.into()).collect(),
        ..Peer::default()
    }
}

fn held(topic: &str, indexes: impl IntoIterator<Item = i32>) -> Held {
    let name = |index| TopicPartition::new(topic, index);
    indexes.into_iter().map(name).collect()
}

/// Three brokers in racks `r0` to `r2`. A partition's one replica is on broker `index % 3`.
fn view<'a>(topics: impl IntoIterator<Item = (&'a str, i32)>) -> View {
    racked::view(&["r0", "r1", "r2"], 1, topics)
}

fn joined(assignor: Assignor, peers: &[Peer]) -> Vec<join_group::Member> {
    let nothing = Held::new();
    let members = peers.iter().enumerate().map(|(number, peer)| {
        let offer = Offer {
            topics: &peer.topics,
            owned: match is_cooperative(assignor) {
                true => &peer.held,
                false => &nothing,
            },
            previous: &peer.held,
            generation: peer.generation,
            rack: peer.rack.as_deref(),
        };
        join_group::Member {
            member_id: format!("m{number:03}"),
            group_instance_id: peer.instance.clone(),
            metadata: subscription(assignor, &offer).unwrap(),
        }
    });
    members.collect()
}

/// The members' partitions, in the order of their ids.
fn lead(assignor: Assignor, joined: &[join_group::Member], view: &View) -> Vec<Held> {
    let mut given = Members::parse(assignor, joined).assign(view).unwrap();
    given.sort_by(|a, b| a.member_id.cmp(&b.member_id));
    assert_eq!(given.len(), joined.len());
    let parse = |to: &sync_group::MemberAssignment| parse_assignment(&to.assignment).unwrap();
    given.iter().map(parse).collect()
}

/// One generation, after which the peers hold what it gave them.
fn rebalance(assignor: Assignor, peers: &mut [Peer], view: &View) -> Vec<Held> {
    let given = lead(assignor, &joined(assignor, peers), view);
    let latest = peers.iter().map(|peer| peer.generation).max().unwrap_or(0);
    for (peer, held) in peers.iter_mut().zip(given.clone()) {
        (peer.held, peer.generation) = (held, latest + 1);
    }
    given
}
