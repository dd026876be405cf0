//! The coordinator's assignors, which give every partition of a subscribed topic to one subscriber.
//!
//! They are as even and as sticky as Kafka's, but need not choose the same partitions.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_protocol::TopicId;

use super::consumer_member::{ConsumerMember, Partitions};

/// The id and the number of partitions of each topic that is subscribed to and exists.
pub(super) type Topics = BTreeMap<String, (TopicId, i32)>;

/// The first is the default.
pub(crate) const ASSIGNORS: [&str; 2] = ["uniform", "range"];

/// Sets the target of every member.
pub(super) fn assign(assignor: &str, topics: &Topics, members: &mut [ConsumerMember]) {
    let before: BTreeMap<_, _> = members
        .iter_mut()
        .enumerate()
        .flat_map(|(seat, member)| {
            let target = std::mem::take(&mut member.target);
            target.into_iter().map(move |partition| (partition, seat))
        })
        .collect();
    match assignor {
        "range" => range(topics, members),
        _ => uniform(topics, &before, members),
    }
}

fn range(topics: &Topics, members: &mut [ConsumerMember]) {
    for (name, &(id, count)) in topics {
        let mut subscribers: Vec<_> = members
            .iter_mut()
            .filter(|member| member.topics.contains(name))
            .collect();
        subscribers.sort_by_key(|member| member.instance_id.clone().unwrap_or(member.id.clone()));
        let mut left = 0..count;
        for (waiting, member) in (1..=subscribers.len()).rev().zip(subscribers) {
            let share = left.len().div_ceil(waiting);
            let indexes = left.by_ref().take(share);
            member.target.extend(indexes.map(|index| (id, index)));
        }
    }
}

fn uniform(
    topics: &Topics,
    before: &BTreeMap<(TopicId, i32), usize>,
    members: &mut [ConsumerMember],
) {
    let mut homeless = Vec::new();
    for (name, &(id, count)) in topics {
        for partition in (0..count).map(|index| (id, index)) {
            match before.get(&partition) {
                Some(&seat) if members[seat].topics.contains(name) => {
                    members[seat].target.insert(partition);
                }
                _ => homeless.push((name, partition)),
            }
        }
    }
    for (name, partition) in homeless {
        if let Some(seat) = least_busy(members, name) {
            members[seat].target.insert(partition);
        }
    }
    let names: BTreeMap<_, _> = topics.iter().map(|(name, (id, _))| (*id, name)).collect();
    while let Some((from, to, partition)) = next_move(members, &names) {
        members[from].target.remove(&partition);
        members[to].target.insert(partition);
    }
}

/// A move that makes the group more even, from the busiest member that has one.
fn next_move(
    members: &[ConsumerMember],
    names: &BTreeMap<TopicId, &String>,
) -> Option<(usize, usize, (TopicId, i32))> {
    let load = |seat: usize| members[seat].target.len();
    let seats: BTreeSet<_> = (0..members.len()).map(|seat| (load(seat), seat)).collect();
    seats.into_iter().rev().find_map(|(_, from)| {
        let held: &Partitions = &members[from].target;
        held.iter().rev().find_map(|&partition| {
            let to = least_busy(members, names.get(&partition.0)?)?;
            (load(to) + 1 < load(from)).then_some((from, to, partition))
        })
    })
}

fn least_busy(members: &[ConsumerMember], topic: &str) -> Option<usize> {
    (0..members.len())
        .filter(|&seat| members[seat].topics.contains(topic))
        .min_by_key(|&seat| members[seat].target.len())
}
