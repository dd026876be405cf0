use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;

fn world(records: i64) -> World {
    World::new(records, ConsumerSettings::default())
}

#[test]
fn nothing_is_acquired_until_it_is_asked_for() {
    let mut world = world(10);
    world.pass(10 * SECOND);
    assert_eq!(world.locked(), 0);
}

#[test]
fn a_broker_is_given_time_to_read_even_if_the_settings_ask_for_no_wait() {
    let settings = ConsumerSettings {
        fetch_max_wait: Duration::ZERO,
        ..Default::default()
    };
    assert_eq!(World::new(1, settings).next().offset, 0);
}

#[test]
fn a_slow_handler_holds_one_record_and_a_fast_one_many() {
    for (pause, expected) in [(SECOND, 1), (Duration::ZERO, 100)] {
        let (mut world, mut most) = (world(500), 0);
        for _ in 0..200 {
            let delivery = world.next();
            most = most.max(world.locked());
            world.pass(pause);
            world.settle(delivery, AckType::Accept);
        }
        assert_eq!(most, expected);
    }
}

#[test]
fn a_lock_is_renewed_until_the_handler_counts_as_stuck() {
    let mut world = world(1);
    world.next();
    world.pass(299 * SECOND);
    assert_eq!((world.locked(), world.problems()), (1, vec![]));
    world.pass(LOCK + SECOND);
    assert_eq!(world.locked(), 0);
    assert_eq!(world.problems(), [ProblemKind::HandlerStuck]);
    assert_eq!(world.next().delivery_count, 2);
}

#[test]
fn a_handler_that_shows_life_keeps_its_record() {
    let mut world = world(1);
    let delivery = world.next();
    for _ in 0..4 {
        world.pass(200 * SECOND);
        let session = world.member.sessions().get_mut(LEADER).unwrap();
        session.records_mut().keep_alive(delivery, world.now);
    }
    assert_eq!((world.locked(), world.problems()), (1, vec![]));
}

#[test]
fn without_renewal_a_late_accept_is_reported_and_not_sent() {
    let mut world = world(1);
    world.version = 1;
    let delivery = world.next();
    world.pass(LOCK);
    world.settle(delivery, AckType::Accept);
    world.pass(SECOND);
    assert_eq!(world.problems(), [ProblemKind::CommitFailing]);
    let error = world.member.take_losses().unwrap_err();
    assert!(
        error.to_string().contains("t partition 0 offset 0"),
        "{error}"
    );
    assert!(world.member.take_losses().is_ok());
}

#[test]
fn a_record_that_comes_back_while_it_is_held_is_not_delivered_twice() {
    let mut world = world(1);
    let delivery = world.next();
    world.is_down = true;
    world.pass(LOCK);
    world.is_down = false;
    assert!(world.recv().unwrap().is_none());
    world.settle(delivery, AckType::Accept);
    world.exchange();
    assert_eq!(world.log[&0].done, Some(1));
}

#[test]
fn offsets_without_records_are_settled_unseen() {
    let mut world = world(4);
    world
        .log
        .extend([0, 1, 2].map(|offset| (offset, Record::default())));
    assert_eq!(world.next().offset, 3);
    assert!(
        world
            .log
            .range(..3)
            .all(|(_, record)| record.done == Some(0))
    );
}

#[test]
fn every_record_of_an_old_compressed_set_is_delivered() {
    let mut world = world(0);
    world
        .log
        .extend([0, 1].map(|offset| (offset, Record::default())));
    world.log.insert(2, old_compressed_set(3));
    assert_eq!([(); 3].map(|()| world.next().offset), [0, 1, 2]);
}

#[test]
fn a_batch_that_cannot_be_inflated_does_not_hold_up_the_close() {
    let settings = ConsumerSettings {
        inflated_max_bytes: 10,
        ..Default::default()
    };
    let mut world = World::new(0, settings);
    world.log.insert(0, old_compressed_set(1));
    assert_eq!(world.recv().unwrap_err().kind(), ErrorKind::TooLarge);
    world.pass(2 * SECOND);
    assert!(world.member.shutdown().has_ended() && world.has_left);
    assert_eq!((world.locked(), world.log[&0].done), (0, None));
}

#[test]
fn a_record_whose_renewal_is_answered_late_is_still_delivered() {
    let mut world = world(1);
    assert!(world.take().unwrap().is_none());
    world.exchange();
    world.now += LOCK - SECOND;
    let renewal =
        world
            .member
            .poll_actions(world.now)
            .into_iter()
            .find_map(|action| match action {
                ShareAction::Send(_, call) => Some(world.answer(call)),
                _ => None,
            });
    world.now += 2 * SECOND;
    assert!(world.take().unwrap().is_none());
    world
        .member
        .handle_event(ShareEvent::Reply(LEADER, renewal.unwrap()), world.now);
    assert_eq!(world.next().delivery_count, 1);
}

#[test]
fn held_records_that_fill_the_budget_stop_fetching_and_say_so() {
    let settings = ConsumerSettings {
        memory_max_bytes: 4000,
        ..Default::default()
    };
    let mut world = World::new(100, settings);
    let held: Vec<_> = std::iter::from_fn(|| world.recv().unwrap()).collect();
    assert_eq!(held.len(), 4);
    world.pass(61 * SECOND);
    assert_eq!(world.problems(), [ProblemKind::HeldRecords]);
    assert_eq!(world.recv().unwrap_err().kind(), ErrorKind::Stalled);
    for delivery in held {
        world.settle(delivery, AckType::Accept);
    }
    assert_eq!(world.next().offset, 4);
}

#[test]
fn an_idle_topic_is_healthy_and_a_dead_broker_is_a_stall_that_passes() {
    let mut world = world(0);
    assert!(world.recv().unwrap().is_none());
    world.pass(120 * SECOND);
    assert_eq!(world.problems(), []);
    world.is_down = true;
    world.pass(61 * SECOND);
    assert_eq!(world.problems(), [ProblemKind::BrokerUnreachable]);
    let error = world.recv().unwrap_err();
    assert!(error.is_retriable() && error.to_string().contains("is down"));
    world.is_down = false;
    world.log.insert(0, record(0));
    world.pass(3 * SECOND);
    assert_eq!((world.next().offset, world.problems()), (0, vec![]));
}

#[test]
fn a_corrupt_batch_is_fatal_and_earlier_acknowledgements_still_count() {
    let mut world = world(2);
    world.log.get_mut(&1).unwrap().batch.as_mut().unwrap()[100] ^= 1;
    let delivery = world.next();
    let failure = world.recv().unwrap_err();
    assert_eq!(
        (failure.kind(), failure.is_fatal()),
        (ErrorKind::Corrupt, true)
    );
    assert_eq!(world.problems(), [ProblemKind::Stopped]);
    world.settle(delivery, AckType::Accept);
    world.exchange();
    assert_eq!((world.log[&0].done, world.log[&1].done), (Some(1), None));
}

#[test]
fn closing_waits_for_a_held_record_only_so_long() {
    let mut world = world(1);
    world.next();
    world.member.close(world.now + 20 * SECOND);
    world.pass(19 * SECOND);
    assert!(!world.member.shutdown().has_ended());
    world.pass(SECOND);
    assert!(world.member.shutdown().has_ended() && world.has_left);
    assert_eq!((world.locked(), world.log[&0].done), (0, None));
}

#[derive(Clone, Debug)]
enum Step {
    Recv,
    Settle(prop::sample::Index, AckType),
    Release(prop::sample::Index),
    Pass(u32),
    Outage(bool),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let ack_type = prop::sample::select(&[AckType::Accept, AckType::Release, AckType::Reject][..]);
    let step = prop_oneof![
        6 => Just(Step::Recv),
        5 => (any::<prop::sample::Index>(), ack_type).prop_map(|(which, v)| Step::Settle(which, v)),
        3 => any::<prop::sample::Index>().prop_map(Step::Release),
        2 => (0..40u32).prop_map(Step::Pass),
        1 => any::<bool>().prop_map(Step::Outage),
    ];
    prop::collection::vec(step, 0..80)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn only_finished_records_are_finished_and_every_loss_is_reported(
        steps in steps(),
        earlier_deliveries in 0..DELIVERY_LIMIT,
        version in 1..=2i16,
    ) {
        let (mut world, mut held, mut finished) = (world(30), Vec::new(), BTreeSet::new());
        world.version = version;
        world.log.values_mut().for_each(|record| record.deliveries = earlier_deliveries);
        for step in steps {
            match step {
                Step::Recv => held.extend(world.recv().unwrap_or_default()),
                Step::Settle(which, ack_type) if !held.is_empty() => {
                    let delivery: DeliveryId = held.swap_remove(which.index(held.len()));
                    world.settle(delivery, ack_type);
                    finished.extend(ack_type.is_final().then_some(delivery.offset));
                }
                Step::Release(which) if !held.is_empty() => {
                    world.release(held.swap_remove(which.index(held.len())));
                }
                Step::Settle(..) | Step::Release(_) => {}
                Step::Pass(seconds) => world.pass(seconds * SECOND),
                Step::Outage(is_down) => world.is_down = is_down,
            }
        }
        world.member.close(world.now);
        world.pass(2 * SECOND);
        prop_assert!(world.member.shutdown().has_ended());
        prop_assert_eq!(world.locked(), 0);
        prop_assert_eq!(world.member.memory().available(), ConsumerSettings::default().memory_max_bytes);

        let done = world.log.iter().filter(|(_, record)| record.done.is_some());
        let done: BTreeSet<_> = done.map(|(&offset, _)| offset).collect();
        prop_assert!(done.is_subset(&finished));
        let report = world.member.take_losses().map_err(|error| error.kind());
        prop_assert!(done == finished || report.is_err());
        let is_any_discarded = world.discarded().iter().any(|offset| !finished.contains(offset));
        prop_assert!(!is_any_discarded || report == Err(ErrorKind::Discarded));
    }
}
