//! The members, partitions and racks of one rebalance, numbered so that assignors need no names.
//!
//! A member's number is its place in the leader's order. The partitions of all topics are numbered
//! consecutively, and such a number is called a slot.

use std::collections::BTreeMap;
use std::ops::Range;

use steady_kafka_client::internal::View;
use steady_kafka_protocol::messages::consumer_protocol::TopicPartitions;

use super::locality::Racks;
use super::metadata::Member;

/// The member that gets each slot.
pub(super) type Owners = Vec<Option<usize>>;

#[derive(Debug)]
pub(super) struct Layout<'a> {
    /// The topics that have both partitions and subscribers, by name.
    pub topics: Vec<TopicSlots<'a>>,
    pub slots: usize,
    pub members: usize,
    /// `None` unless some member shares a rack with some replica.
    pub racks: Option<Racks>,
}

#[derive(Debug)]
pub(super) struct TopicSlots<'a> {
    pub name: &'a str,
    pub slots: Range<usize>,
    /// In ascending order, and never empty.
    pub subscribers: Vec<usize>,
}

impl<'a> Layout<'a> {
    pub fn new(members: &'a [Member], view: &View) -> Self {
        let mut subscribers = BTreeMap::<&str, Vec<usize>>::new();
        let mut next = 0;
        for alike in members.chunk_by(|a, b| a.topics == b.topics) {
            let numbers = next..next + alike.len();
            next = numbers.end;
            for topic in &alike[0].topics {
                let known = subscribers.entry(topic).or_default();
                // A member may name a topic twice.
                if known.last() < Some(&numbers.start) {
                    known.extend(numbers.clone());
                }
            }
        }

        let (mut topics, mut partitions) = (Vec::new(), Vec::new());
        for (name, subscribers) in subscribers {
            if let Some(topic) = view.topics.get(name).filter(|t| !t.partitions.is_empty()) {
                let first = partitions.len();
                partitions.extend(&topic.partitions);
                topics.push(TopicSlots {
                    name,
                    slots: first..partitions.len(),
                    subscribers,
                });
            }
        }
        Self {
            topics,
            slots: partitions.len(),
            members: members.len(),
            racks: Racks::new(members, &partitions, view),
        }
    }

    /// The slots of those partitions that take part in this rebalance.
    pub fn slots_of(&self, listed: &TopicPartitions) -> impl Iterator<Item = usize> {
        let found = (self.topics).binary_search_by(|topic| topic.name.cmp(&listed.topic));
        let slots = found.map_or(0..0, |at| self.topics[at].slots.clone());
        (listed.partitions.iter())
            .filter_map(move |&index| slots.clone().nth(usize::try_from(index).ok()?))
    }

    /// Each member's partitions, by name again.
    pub fn by_member(&self, owners: &Owners) -> Vec<Vec<TopicPartitions>> {
        let mut lists = vec![Vec::<TopicPartitions>::new(); self.members];
        for topic in &self.topics {
            for (index, owner) in (0..).zip(&owners[topic.slots.clone()]) {
                let Some(owner) = *owner else { continue };
                match lists[owner].last_mut() {
                    Some(last) if last.topic == topic.name => last.partitions.push(index),
                    _ => lists[owner].push(TopicPartitions {
                        topic: topic.name.to_owned(),
                        partitions: vec![index],
                    }),
                }
            }
        }
        lists
    }
}
