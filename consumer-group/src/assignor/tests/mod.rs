//! Whole rebalances, through the bytes that members would send.

mod bytes_of_others;
mod examples;
mod properties;

use std::collections::BTreeSet;
use std::sync::Arc;

use steady_kafka_client::internal::{Broker, Partition, Topic};
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch, TopicId};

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
    let mut view = View::default();
    for id in (0..3).map(BrokerId) {
        let broker = Broker::advertised(id, "localhost", 1, Some(&format!("r{id}")));
        view.brokers.insert(id, broker.unwrap());
    }
    for (name, count) in topics {
        let partitions = (0..count).map(|index| Partition {
            leader: None,
            epoch: LeaderEpoch::NONE,
            replicas: vec![BrokerId(index % 3)],
            in_sync: Vec::new(),
        });
        let topic = Topic {
            name: name.into(),
            id: TopicId::NONE,
            internal: false,
            error: ErrorCode::NONE,
            partitions: partitions.collect(),
        };
        view.topics.insert(name.into(), Arc::new(topic));
    }
    view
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
