//! The router and the fetch session, without a broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use steady_kafka_client::internal::View;
use steady_kafka_client::{Error, ErrorKind, TopicPartition};
use steady_kafka_protocol::messages::FetchRequest;
use steady_kafka_protocol::{BrokerId, LeaderEpoch, TopicId};
use tokio::time::Instant;

use super::router::{FetchRouter, Routes};
use super::session::{FetchSession, FetchTicket, Wanted};
use crate::buffer::{PartitionId, Shared};
use crate::position::{OffsetAndEpoch, OnGap};
use crate::settings::ConsumerSettings;
use crate::support::fixture;

/// Two topics of two partitions. `leader` leads topic "a" in the leader epoch of the same number.
fn view(leader: i32) -> Arc<View> {
    let topic = |(name, leader)| fixture::topic(name, TopicId::NONE, 2, BrokerId(leader));
    fixture::view([("a", leader), ("b", 1)].map(topic))
}

/// A consumer that has read all four partitions up to offset 5, in leader epoch 1.
fn reading() -> (Arc<Shared>, Vec<PartitionId>, FetchRouter) {
    let shared = Shared::new(&ConsumerSettings::default());
    let at = OffsetAndEpoch {
        offset: 5,
        epoch: LeaderEpoch(1),
    };
    let ids = [("a", 0), ("a", 1), ("b", 0), ("b", 1)].map(|(topic, index)| {
        let name = TopicPartition::new(topic, index);
        shared.with(|state| state.buffer.assign(name, |it| it.position.place(at)))
    });
    let mut router = FetchRouter::new(view(1), OnGap::Stop, 1);
    assert_eq!(
        sizes(&poll(&mut router, &shared, Instant::now())),
        (0, 4, 0)
    );
    (shared, ids.into(), router)
}

fn poll(router: &mut FetchRouter, shared: &Shared, now: Instant) -> Routes {
    shared.with(|state| router.poll(&mut state.buffer, now))
}

/// How many partitions leave a session, join or change in one, and are looked up.
fn sizes(routes: &Routes) -> (usize, usize, usize) {
    let fetches = routes.fetches.values().map(|(_, list)| list.len()).sum();
    let lookups = routes.lookups.values().map(|(_, list)| list.len()).sum();
    (routes.leaving.len(), fetches, lookups)
}

#[test]
fn a_new_leader_is_asked_to_confirm_the_position_and_other_topics_are_left_alone() {
    let ((shared, ids, mut router), now) = (reading(), Instant::now());
    assert_eq!(sizes(&poll(&mut router, &shared, now)), (0, 0, 0));
    shared.with(|state| router.handle_view(view(2), &state.buffer));
    assert_eq!(sizes(&poll(&mut router, &shared, now)), (2, 0, 2));
    assert_eq!(sizes(&poll(&mut router, &shared, now)), (0, 0, 0));

    router.update(ids[0], |it| it.handle_lookup(Some(LeaderEpoch(2))));
    let routes = poll(&mut router, &shared, now);
    assert_eq!(sizes(&routes), (0, 1, 0));
    assert!(routes.fetches.contains_key(&BrokerId(2)));
}

#[test]
fn a_partition_that_fails_backs_off_alone_and_ignores_the_rest_of_that_reply() {
    let ((shared, ids, mut router), now) = (reading(), Instant::now());
    let generation = || {
        shared.with(|it| {
            it.buffer
                .partitions()
                .get(ids[3])
                .unwrap()
                .position
                .generation()
        })
    };
    let before = generation();
    router.update(ids[3], |it| {
        it.handle_failure(Error::new(ErrorKind::Broker, "not the leader"), now)
    });
    assert_eq!(sizes(&poll(&mut router, &shared, now)), (1, 0, 0));
    assert_ne!(generation(), before);

    let due = router.next_timeout().unwrap();
    assert!(now < due && due <= now + Duration::from_secs(1));
    assert_eq!(sizes(&poll(&mut router, &shared, due)), (0, 1, 0));
    assert_eq!(router.failing().collect::<Vec<_>>(), [ids[3]]);
    router.handle_whole_reply(BrokerId(1), |_, _| true);
    assert!(router.state(ids[3]).unwrap().error().is_none());
}

#[test]
fn the_state_of_a_partition_is_small() {
    assert!(size_of::<super::state::FetchState>() <= 96 && size_of::<Wanted>() <= 56);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_broker_always_knows_exactly_what_is_wanted(
        rounds in prop::collection::vec(
            (prop::collection::btree_map(0..5i32, 0..3i64, 0..5), 0..3i32, any::<bool>()),
            1..20,
        ),
    ) {
        let (mut session, mut broker) = (FetchSession::default(), BTreeMap::new());
        let partition = reading().1[0];
        for (wanted, granted, is_reply_lost) in rounds {
            let asked = |session: &FetchSession| {
                [0, 1, 2, 3, 4].map(|index| session.asked(&TopicPartition::new("t", index)).copied())
            };
            let asked_before = asked(&session);
            for index in 0..5 {
                let wanted = wanted.get(&index).map(|&offset| Wanted {
                    ticket: FetchTicket { partition, generation: granted as u32 },
                    topic_id: TopicId::NONE,
                    offset,
                    leader_epoch: LeaderEpoch::NONE,
                    is_behind: offset == 0,
                    needs_end: false,
                    batch_size: 0,
                    last_turn: 0,
                });
                session.set(TopicPartition::new("t", index), wanted);
            }
            prop_assert_eq!(asked(&session), asked_before);
            let mut request = FetchRequest::default();
            session.describe(&mut request, 12, |_| Some(1));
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
            prop_assert_eq!(session.behind(), wanted.values().filter(|&&it| it == 0).count());
            for &index in wanted.keys() {
                let asked = session.asked(&TopicPartition::new("t", index)).unwrap();
                prop_assert_eq!(asked.ticket.generation, granted as u32);
            }
            if is_reply_lost { session.handle_failure(0) } else { session.handle_reply(granted) }
        }
    }
}
