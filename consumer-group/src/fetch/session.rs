//! One broker's fetch session (KIP-227), which saves naming idle partitions in every request.

use std::collections::BTreeMap;

use steady_kafka_protocol::messages::FetchRequest;
use steady_kafka_protocol::messages::fetch::{ForgottenTopic, RequestPartition, RequestTopic};
use steady_kafka_protocol::{LeaderEpoch, TopicId};

use crate::TopicPartition;

/// What a fetch asks of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Want {
    pub(super) topic_id: TopicId,
    pub(super) offset: i64,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) max_bytes: i32,
}

#[derive(Debug, Default)]
pub(super) struct Session {
    /// 0 if the broker has granted none.
    id: i32,
    /// 0 asks for a new session, and ends the old one.
    epoch: i32,
    version: i16,
    known: BTreeMap<TopicPartition, Want>,
}

impl Session {
    /// Fills in the partitions of `request`: all of `wants` in their order, or what has changed.
    pub(super) fn describe(
        &mut self,
        request: &mut FetchRequest,
        version: i16,
        wants: Vec<(TopicPartition, Want)>,
    ) {
        let has_new_id = |(partition, want): &(TopicPartition, Want)| {
            self.known
                .get(partition)
                .is_some_and(|known| known.topic_id != want.topic_id)
        };
        if version != self.version || wants.iter().any(has_new_id) {
            self.version = version;
            self.reset();
        }
        if self.epoch == 0 {
            self.known.clear();
        }
        (request.session_id, request.session_epoch) = (self.id, self.epoch);
        for (partition, want) in &wants {
            if self.known.remove(partition) != Some(*want) {
                add(&mut request.topics, partition, want);
            }
        }
        for (partition, want) in std::mem::replace(&mut self.known, wants.into_iter().collect()) {
            let forgotten = &mut request.forgotten_topics_data;
            match forgotten
                .last_mut()
                .filter(|last| last.topic == partition.topic())
            {
                Some(topic) => topic.partitions.push(partition.partition()),
                None => forgotten.push(ForgottenTopic {
                    topic: partition.topic().to_string(),
                    topic_id: want.topic_id,
                    partitions: vec![partition.partition()],
                }),
            }
        }
    }

    /// A whole reply has arrived, under the session `id`.
    pub(super) fn handle_reply(&mut self, id: i32) {
        self.epoch = match id {
            0 => 0,
            _ => self.epoch.checked_add(1).unwrap_or(1),
        };
        self.id = id;
    }

    /// Makes sure that the next reply tells of `partition`. A session leaves out one that it has
    /// told of before and has no news of.
    pub(super) fn expect(&mut self, partition: &TopicPartition) {
        if self.known.contains_key(partition) {
            self.reset();
        }
    }

    /// The request that ends the session, and its version, if the broker has granted one.
    pub(super) fn farewell(&self) -> Option<(FetchRequest, i16)> {
        let request = FetchRequest {
            session_id: self.id,
            session_epoch: -1,
            ..Default::default()
        };
        (self.id != 0).then_some((request, self.version))
    }

    /// A fetch came to no good end. If its reply got as far as an `id`, that is the session to end.
    pub(super) fn handle_failure(&mut self, id: i32) {
        if id != 0 {
            self.id = id;
        }
        self.reset();
    }

    /// The broker's picture of the session is in doubt.
    pub(super) fn reset(&mut self) {
        self.epoch = 0;
    }
}

fn add(topics: &mut Vec<RequestTopic>, partition: &TopicPartition, want: &Want) {
    let entry = RequestPartition {
        partition: partition.partition(),
        current_leader_epoch: want.leader_epoch,
        fetch_offset: want.offset,
        partition_max_bytes: want.max_bytes,
        ..Default::default()
    };
    match topics
        .last_mut()
        .filter(|last| last.topic == partition.topic())
    {
        Some(topic) => topic.partitions.push(entry),
        None => topics.push(RequestTopic {
            topic: partition.topic().to_string(),
            topic_id: want.topic_id,
            partitions: vec![entry],
        }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_broker_always_knows_exactly_what_is_wanted(
            rounds in prop::collection::vec(
                (prop::collection::btree_map(0..5i32, 0..3i64, 0..5), 0..3i32, any::<bool>()),
                1..20,
            ),
        ) {
            let (mut session, mut broker) = (Session::default(), BTreeMap::new());
            for (wanted, granted, is_reply_lost) in rounds {
                let want = |offset| Want {
                    topic_id: TopicId::NONE,
                    offset,
                    leader_epoch: LeaderEpoch::NONE,
                    max_bytes: 1,
                };
                let wants = wanted.iter().map(|(&p, &o)| (TopicPartition::new("t", p), want(o)));
                let mut request = FetchRequest::default();
                session.describe(&mut request, 12, wants.collect());
                if request.session_epoch == 0 {
                    broker.clear();
                }
                for changed in request.topics.iter().flat_map(|topic| &topic.partitions) {
                    let known = broker.insert(changed.partition, changed.fetch_offset);
                    prop_assert_ne!(known, Some(changed.fetch_offset));
                }
                for gone in request.forgotten_topics_data.iter().flat_map(|t| &t.partitions) {
                    prop_assert!(broker.remove(gone).is_some());
                }
                prop_assert_eq!(&broker, &wanted);
                if is_reply_lost { session.reset() } else { session.handle_reply(granted) }
            }
        }
    }
}
