//! Failing handlers, the delivery limit, and a consumer that is dropped.

use super::super::delivery_limit::DeliveryLimit;
use super::super::state::MOST_RETRYING;
use super::*;

fn world(records: i64) -> World {
    World::new(records, ConsumerSettings::default())
}

impl World {
    /// Runs a handler that accepts what `succeeds` and releases the rest. Returns each delivery.
    fn work(&mut self, seconds: u32, succeeds: impl Fn(i64) -> bool) -> Vec<Ticket> {
        let mut delivered = Vec::new();
        for _ in 0..seconds {
            while let Some(ticket) = self.recv().unwrap() {
                delivered.push(ticket);
                match succeeds(ticket.offset) {
                    true => self.settle(ticket, Verdict::Accept),
                    false => self.release(ticket),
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
    let attempts = delivered.iter().filter(|ticket| ticket.offset == 0);
    let attempts: Vec<_> = attempts.map(|ticket| ticket.attempt).collect();
    assert!((90..=140).contains(&attempts.len()), "{attempts:?}");
    assert!(attempts.iter().copied().eq(1..=attempts.len() as u32));

    // The first success ends the back-off of the others.
    world.log.insert(50, record(50));
    world.work(1, |_| true);
    assert_eq!((world.accepted(), world.problems()), (51, vec![]));
    assert!(world.state.losses.report().is_ok());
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
    for (memory_max_bytes, expected) in [(default, MOST_RETRYING), (4000, 4)] {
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
        let ticket = world.next();
        world.pass(11 * SECOND);
        match ticket.offset {
            ..3 => world.release(ticket),
            _ => world.settle(ticket, Verdict::Accept),
        }
        world.pass(SECOND);
    }
    assert_eq!(world.accepted(), 7);
}

#[test]
fn a_handler_that_hands_every_record_back_is_not_healthy() {
    let mut world = world(3);
    for ticket in [(); 3].map(|()| world.next()) {
        world.settle(ticket, Verdict::Release);
    }
    world.pass(SECOND);
    assert_eq!(world.problems(), [ProblemKind::RepeatedRetries]);
    world.work(1, |_| true);
    assert_eq!(world.problems(), []);
}

#[test]
fn a_member_that_stops_asking_lets_its_released_records_go() {
    let mut world = world(1);
    let ticket = world.next();
    world.release(ticket);
    world.pass(300 * SECOND + LOCK);
    assert_eq!(world.locked(), 0);
}

#[test]
fn a_record_that_is_handed_back_for_the_last_time_is_reported() {
    let mut world = world(1);
    for count in 1..=DELIVERY_LIMIT {
        assert!(world.state.losses.report().is_ok());
        let ticket = world.next();
        assert_eq!(ticket.is_last_delivery, count == DELIVERY_LIMIT);
        world.settle(ticket, Verdict::Release);
    }
    world.log.insert(1, record(1));
    world.work(1, |_| true);
    assert_eq!(world.discarded(), [0]);
    assert_eq!(world.problems(), [ProblemKind::RecordDiscarded]);
    let error = world.state.losses.report().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Discarded);
    world.work(60, |_| true);
    assert_eq!(world.problems(), []);
}

#[test]
fn a_limit_that_is_raised_applies_to_the_records_in_hand() {
    let mut world = World::on_last_delivery(1);
    let ticket = world.next();
    world.state.set_delivery_limit(DeliveryLimit(Some(10)));
    world.settle(ticket, Verdict::Release);
    assert!(world.state.losses.report().is_ok());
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
    let endings: [fn(&mut State, Instant); 3] = [
        |state, now| state.close(now),
        |state, now| state.close_unattended(now),
        |state, now| state.abort(Error::new(ErrorKind::Closed, "the runtime has ended"), now),
    ];
    for end in endings {
        let mut world = World::on_last_delivery(3);
        let (released, _held) = (world.next(), world.next());
        world.release(released);
        assert_eq!(world.locked(), 3);
        end(&mut world.state, world.now);
        world.pass(25 * SECOND);
        let error = world.state.losses.report().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Discarded);
        assert!(error.to_string().starts_with("3 records"), "{error}");
    }
}

#[test]
fn a_dropped_consumer_waits_for_held_records_and_leaves() {
    let mut world = world(1);
    let ticket = world.next();
    world.state.close_unattended(world.now);
    world.pass(10 * SECOND);
    world.settle(ticket, Verdict::Accept);
    world.pass(SECOND);
    assert!(world.state.ended && world.has_left);
    assert_eq!(world.accepted(), 1);
}

#[test]
fn a_dropped_consumer_ends_though_its_broker_never_answers() {
    let mut world = world(1);
    let ticket = world.next();
    world.settle(ticket, Verdict::Accept);
    world.state.close_unattended(world.now);
    for (seconds, has_ended) in [(0, false), (24, false), (25, true)] {
        world.state.poll(world.now + seconds * SECOND);
        assert_eq!(world.state.ended, has_ended);
    }
}
