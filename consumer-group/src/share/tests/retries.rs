//! Failing handlers, the delivery limit, and a consumer that is dropped.

use super::super::retries::MAX_RETRYING;
use super::*;

fn world(records: i64) -> World {
    World::new(records, ConsumerSettings::default())
}

impl World {
    /// Runs a handler that accepts what `succeeds` and releases the rest. Returns each delivery.
    fn work(&mut self, seconds: u32, succeeds: impl Fn(i64) -> bool) -> Vec<DeliveryId> {
        let mut delivered = Vec::new();
        for _ in 0..seconds {
            while let Some(delivery) = self.recv().unwrap() {
                delivered.push(delivery);
                match succeeds(delivery.offset) {
                    true => self.settle(delivery, AckType::Accept),
                    false => self.release(delivery),
                }
            }
            self.pass(SECOND);
        }
        delivered
    }

    fn accepted(&self) -> usize {
        self.log.values().filter(|r| r.done == Some(1)).count()
    }

    fn most_deliveries(&self) -> i16 {
        self.log.values().map(|r| r.deliveries).max().unwrap()
    }

    fn on_last_delivery(records: i64) -> Self {
        let mut world = world(records);
        (world.log.values_mut()).for_each(|record| record.deliveries = DELIVERY_LIMIT - 1);
        world
    }
}

#[test]
fn an_outage_longer_than_the_poll_interval_uses_up_no_delivery() {
    let mut world = world(50);
    let delivered = world.work(900, |_| false);
    assert_eq!((world.locked(), world.most_deliveries()), (50, 1));
    assert_eq!(world.problems(), [ProblemKind::RepeatedRetries]);
    let attempts = delivered.iter().filter(|delivery| delivery.offset == 0);
    let attempts: Vec<_> = attempts.map(|delivery| delivery.attempt).collect();
    assert!((90..=140).contains(&attempts.len()), "{attempts:?}");
    assert!(attempts.iter().copied().eq(1..=attempts.len() as u32));

    // The first success ends the back-off of the others.
    world.log.insert(50, record(50));
    world.work(1, |_| true);
    assert_eq!((world.accepted(), world.problems()), (51, vec![]));
    assert!(world.member.take_losses().is_ok());
}

#[test]
fn without_renewal_an_outage_pauses_the_partition_and_loses_nothing() {
    for (version, forbids_renewal) in [(1, false), (2, true)] {
        let mut world = world(50);
        (world.version, world.forbids_renewal) = (version, forbids_renewal);
        world.work(900, |_| false);
        assert_eq!((world.locked(), world.most_deliveries()), (0, 1));
        assert_eq!(world.problems(), [ProblemKind::RepeatedRetries]);
        world.work(11, |_| true);
        assert_eq!((world.accepted(), world.most_deliveries()), (50, 2));
    }
}

#[test]
fn failing_records_are_bounded_in_number_and_in_memory() {
    let default = ConsumerSettings::default().memory_max_bytes;
    for (memory_max_bytes, expected) in [(default, MAX_RETRYING), (4000, 4)] {
        let settings = ConsumerSettings {
            memory_max_bytes,
            ..Default::default()
        };
        let mut world = World::new(600, settings);
        world.work(70, |_| false);
        assert_eq!(world.locked(), expected);
        assert_eq!(world.problems(), [ProblemKind::RepeatedRetries]);
        world.work(11, |_| true);
        assert_eq!((world.accepted(), world.most_deliveries()), (600, 1));
    }
}

#[test]
fn records_that_always_fail_keep_their_back_off_while_others_succeed() {
    let mut world = world(5);
    world.work(60, |_| false);
    let mut retries = 0;
    for offset in 5..65 {
        world.log.insert(offset, record(offset));
        retries += world.work(1, |offset| offset >= 5).len() - 1;
    }
    assert_eq!(world.accepted(), 60);
    assert!(retries <= 5 * 10, "{retries}");
    assert_eq!(world.problems(), [ProblemKind::RepeatedRetries]);
}

#[test]
fn retries_that_are_always_due_do_not_starve_new_records() {
    let mut world = world(10);
    for _ in 0..40 {
        let delivery = world.next();
        world.pass(11 * SECOND);
        match delivery.offset {
            ..3 => world.release(delivery),
            _ => world.settle(delivery, AckType::Accept),
        }
        world.pass(SECOND);
    }
    assert_eq!(world.accepted(), 7);
}

#[test]
fn a_handler_that_hands_every_record_back_is_not_healthy() {
    let mut world = world(3);
    for delivery in [(); 3].map(|()| world.next()) {
        world.settle(delivery, AckType::Release);
    }
    world.pass(SECOND);
    assert_eq!(world.problems(), [ProblemKind::RepeatedRetries]);
    world.work(1, |_| true);
    assert_eq!(world.problems(), []);
}

#[test]
fn a_member_that_stops_asking_lets_its_released_records_go() {
    let mut world = world(1);
    let delivery = world.next();
    world.release(delivery);
    world.pass(300 * SECOND + LOCK);
    assert_eq!(world.locked(), 0);
}

#[test]
fn a_record_that_is_handed_back_for_the_last_time_is_reported() {
    let mut world = world(1);
    for count in 1..=DELIVERY_LIMIT {
        assert!(world.member.take_losses().is_ok());
        let delivery = world.next();
        assert_eq!(delivery.is_last_delivery, count == DELIVERY_LIMIT);
        world.settle(delivery, AckType::Release);
    }
    world.log.insert(1, record(1));
    world.work(1, |_| true);
    assert_eq!(world.discarded(), [0]);
    assert_eq!(world.problems(), [ProblemKind::RecordDiscarded]);
    let error = world.member.take_losses().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Discarded);
    world.work(60, |_| true);
    assert_eq!(world.problems(), []);
}

#[test]
fn under_an_unknown_limit_any_redelivery_may_be_the_last_but_only_the_fifth_is_an_error() {
    let mut world = world(1);
    (world.member.sessions()).set_delivery_limit(DeliveryLimit::default());
    for count in 1..=DELIVERY_LIMIT {
        let delivery = world.next();
        assert_eq!(delivery.is_last_delivery, count >= 2);
        world.settle(delivery, AckType::Release);
        assert_eq!(world.member.take_losses().is_err(), count == DELIVERY_LIMIT);
    }
}

#[test]
fn a_limit_that_is_raised_applies_to_the_records_in_hand() {
    let mut world = World::on_last_delivery(1);
    let delivery = world.next();
    world
        .member
        .sessions()
        .set_delivery_limit(DeliveryLimit::of(10));
    world.settle(delivery, AckType::Release);
    assert!(world.member.take_losses().is_ok());
}

#[test]
fn a_record_that_loses_its_last_lock_is_reported_and_still_retried() {
    let mut world = World::on_last_delivery(1);
    world.work(1, |_| false);
    world.is_down = true;
    world.work(2, |_| false);
    world.is_down = false;
    world.work(60, |_| false);
    assert_eq!(world.discarded(), [0]);
    assert!(world.problems().contains(&ProblemKind::RecordDiscarded));
    assert_eq!(world.work(11, |_| true).len(), 1);
    assert!(!world.problems().contains(&ProblemKind::RecordDiscarded));
}

#[test]
fn every_way_of_ending_reports_a_last_delivery() {
    let endings: [fn(&mut ShareMember, Instant); 3] = [
        |member, now| member.close(now),
        |member, now| member.close_detached(now),
        |member, now| member.abort(Error::new(ErrorKind::Closed, "the runtime has ended"), now),
    ];
    for end in endings {
        let mut world = World::on_last_delivery(3);
        let (released, _held) = (world.next(), world.next());
        world.release(released);
        assert_eq!(world.locked(), 3);
        end(&mut world.member, world.now);
        world.pass(25 * SECOND);
        let error = world.member.take_losses().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Discarded);
        assert!(error.to_string().starts_with("3 records"), "{error}");
    }
}

#[test]
fn a_dropped_consumer_waits_for_held_records_and_leaves() {
    let mut world = world(1);
    let delivery = world.next();
    world.member.close_detached(world.now);
    world.pass(10 * SECOND);
    world.settle(delivery, AckType::Accept);
    world.pass(SECOND);
    assert!(world.member.shutdown().has_ended() && world.has_left);
    assert_eq!(world.accepted(), 1);
}

#[test]
fn a_dropped_consumer_ends_though_its_broker_never_answers() {
    let mut world = world(1);
    let delivery = world.next();
    world.settle(delivery, AckType::Accept);
    world.member.close_detached(world.now);
    for (seconds, has_ended) in [(0, false), (24, false), (25, true)] {
        world.member.poll_actions(world.now + seconds * SECOND);
        assert_eq!(world.member.shutdown().has_ended(), has_ended);
    }
}
