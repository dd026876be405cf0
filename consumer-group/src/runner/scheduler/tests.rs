//! The scheduler against random histories of a consumer and its handlers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use tokio::time::Instant;

use super::{DRAIN_RETRIES, DispatchMode, History, Id, Ids, Place, Scheduler};
use crate::runner::blame::{Fate, judge};
use crate::{HandlerError, Order, Retry};

const LINGER: Duration = Duration::from_millis(200);
const PARTITIONS: usize = 3;

/// A partition, and how many seeks it has had.
type Assignment = (usize, u32);
type Held = (Assignment, i64);

#[derive(Clone, Debug)]
enum Step {
    Deliver(usize),
    Finish(usize),
    /// A call, the rest after it, and the record that its error names.
    Fail(usize, u64, Option<usize>),
    GiveUp(usize, Option<usize>),
    Wait(u64),
    Change(usize, DispatchMode),
    Seek(usize, i64),
}

/// What the consumer knows of a partition.
#[derive(Clone)]
struct Log {
    seeks: u32,
    mode: DispatchMode,
    start: i64,
    next: i64,
    returned: BTreeSet<i64>,
    finished: BTreeSet<i64>,
}

struct World {
    scheduler: Scheduler<Assignment, Held>,
    order: Order,
    concurrency: usize,
    keys: Vec<u64>,
    logs: Vec<Log>,
    batch_max: usize,
    running: Vec<Vec<(Id, Held)>>,
    histories: BTreeMap<Held, History>,
    now: Instant,
}

impl World {
    fn new(order: Order, concurrency: usize, batch_max: usize, keys: Vec<u64>) -> Self {
        let log = Log {
            seeks: 0,
            mode: DispatchMode::Flow,
            start: 0,
            next: 0,
            returned: BTreeSet::new(),
            finished: BTreeSet::new(),
        };
        Self {
            scheduler: Scheduler::new(batch_max),
            batch_max,
            order,
            concurrency,
            keys,
            logs: vec![log; PARTITIONS],
            running: Vec::new(),
            histories: BTreeMap::new(),
            now: Instant::now(),
        }
    }

    fn lane(&self, partition: usize, offset: i64) -> Option<u64> {
        let key = self.keys[offset as usize % self.keys.len()];
        match self.order {
            Order::Partition => Some(partition as u64),
            Order::Key => Some(key * PARTITIONS as u64 + partition as u64),
            Order::None => None,
        }
    }

    fn log(&mut self, (partition, seeks): Assignment) -> Option<&mut Log> {
        Some(&mut self.logs[partition]).filter(|log| log.seeks == seeks)
    }

    fn apply(&mut self, step: &Step) {
        match *step {
            Step::Deliver(partition) => self.deliver(partition),
            Step::Finish(_) | Step::Fail(..) | Step::GiveUp(..) if self.running.is_empty() => {}
            Step::Finish(pick) => {
                let call = self.running.remove(pick % self.running.len());
                call.into_iter().for_each(|record| self.finish(record));
            }
            Step::Fail(pick, millis, index) => {
                let error = HandlerError::retry_after(Duration::from_millis(millis), "no");
                self.fail(pick, error, index);
            }
            Step::GiveUp(pick, index) => self.fail(pick, HandlerError::permanent("no"), index),
            Step::Wait(millis) => {
                self.now += Duration::from_millis(millis);
                self.scheduler.handle_timeout(self.now);
            }
            Step::Change(partition, mode) => {
                self.logs[partition].mode = mode;
                self.announce();
            }
            Step::Seek(partition, to) => {
                let log = &mut self.logs[partition];
                (log.seeks, log.start, log.next) = (log.seeks + 1, to, to);
                log.returned.clear();
                log.finished.clear();
                self.announce();
            }
        }
        self.dispatch();
    }

    fn finish(&mut self, (id, held): (Id, Held)) {
        assert_eq!(self.scheduler.finish(id), Some(held));
        if let Some(log) = self.log(held.0) {
            assert!(log.finished.insert(held.1), "finished twice");
        }
    }

    fn fail(&mut self, pick: usize, error: HandlerError, index: Option<usize>) {
        let call = self.running.remove(pick % self.running.len());
        let histories = Vec::from_iter(call.iter().map(|it| self.scheduler.get(it.0).unwrap().1));
        let (error, rng) = (
            error.at(index.unwrap_or(usize::MAX)),
            &mut fastrand::Rng::with_seed(1),
        );
        let fates = judge(&error, &histories, Retry::default(), rng, self.now);
        let mut given_up = None;
        for (place, (&record, fate)) in call.iter().zip(fates).enumerate() {
            match fate {
                Fate::Retry(history) => {
                    self.histories.insert(record.1, history);
                    self.scheduler.retry(record.0, history, self.now);
                }
                Fate::GiveUp => {
                    assert!(call.len() == 1 || index == Some(place), "blamed unjustly");
                    assert!(given_up.replace(record).is_none());
                }
            }
        }
        given_up.into_iter().for_each(|record| self.finish(record));
    }

    fn in_calls(&self) -> impl Iterator<Item = Held> + Clone {
        self.running.iter().flatten().map(|&(_, held)| held)
    }

    fn deliver(&mut self, partition: usize) {
        let log = &mut self.logs[partition];
        if log.mode == DispatchMode::Flow {
            let offset = log.returned.pop_first().unwrap_or(log.next);
            log.next = log.next.max(offset + 1);
            let place = Place {
                partition: (partition, log.seeks),
                offset,
                lane: self.lane(partition, offset),
            };
            self.scheduler.admit(
                place,
                (place.partition, offset),
                Some(self.now + LINGER).filter(|_| self.batch_max > 1),
            );
        }
    }

    fn announce(&mut self) {
        let mode = |(partition, seeks): Assignment| match &self.logs[partition] {
            log if log.seeks == seeks => log.mode,
            _ => DispatchMode::Void,
        };
        self.scheduler.handle_change(mode, self.now);
    }

    fn dispatch(&mut self) {
        while let Some(held) = self.scheduler.poll_given_back() {
            assert!(self.in_calls().all(|other| other != held));
            if let Some(log) = self.log(held.0) {
                assert!(log.returned.insert(held.1), "given back twice");
            }
        }
        while self.scheduler.has_call(true) && self.running.len() < self.concurrency {
            let mut ids = Ids::new();
            self.scheduler.start_call(&mut ids);
            let call = Vec::from_iter(
                ids.iter()
                    .map(|&id| (id, *self.scheduler.get(id).unwrap().0)),
            );
            assert!((1..=self.batch_max).contains(&call.len()));
            (0..call.len()).for_each(|index| self.check_start(&call, index));
            self.running.push(call);
        }
    }

    fn check_start(&self, call: &[(Id, Held)], index: usize) {
        let (id, held @ (assignment @ (partition, seeks), offset)) = call[index];
        let log = &self.logs[partition];
        assert!(
            log.seeks == seeks && log.mode != DispatchMode::Stop,
            "begun without mode"
        );
        if let Some(history) = self.histories.get(&held) {
            assert!(history.rests_until <= Some(self.now) && call.len() <= history.batch_max);
            assert_eq!(self.scheduler.get(id).unwrap().1.failures, history.failures);
        }
        // A batch that has been gathered is begun, so only single records are judged here.
        if log.mode == DispatchMode::Drain && self.batch_max == 1 {
            let begun = self
                .in_calls()
                .filter(|it| it.0 == assignment)
                .map(|it| it.1);
            let highest = begun.chain(log.finished.last().copied()).max();
            assert!(
                Some(offset) < highest,
                "begun above the highest in a revocation"
            );
        }
        if let lane @ Some(_) = self.lane(partition, offset) {
            assert!(self.in_calls().all(|((p, _), o)| self.lane(p, o) != lane));
            let is_ahead = |o| call[..index].iter().any(|it| it.1 == (assignment, o));
            let mut earlier = (log.start..offset).filter(|&o| self.lane(partition, o) == lane);
            assert!(
                earlier.all(|o| log.finished.contains(&o) || is_ahead(o)),
                "out of order"
            );
        }
    }

    /// Lets every handler succeed, until nothing is held.
    fn settle(&mut self) {
        while self.scheduler.len() > 0 {
            if self.running.is_empty() {
                let wait = self.scheduler.poll_timeout().expect("a record is stranded") - self.now;
                self.apply(&Step::Wait(wait.as_millis() as u64));
            }
            self.apply(&Step::Finish(self.scheduler.len()));
        }
    }
}

fn worlds() -> impl Strategy<Value = (Order, usize, usize, Vec<u64>)> {
    let order = prop::sample::select(&[Order::Partition, Order::Key, Order::Key, Order::None]);
    (
        order,
        1..8_usize,
        prop::sample::select(&[1, 1, 2, 7]),
        prop::collection::vec(0..5_u64, 1..20),
    )
}

fn handling(longest_rest: u64) -> impl Strategy<Value = Step> {
    let index = || prop::option::of(0..4_usize);
    prop_oneof![
        8 => (0..PARTITIONS).prop_map(Step::Deliver),
        4 => (0..8_usize).prop_map(Step::Finish),
        2 => (0..8_usize, 0..longest_rest, index()).prop_map(|(pick, millis, at)| Step::Fail(pick, millis, at)),
        1 => (0..8_usize, index()).prop_map(|(pick, at)| Step::GiveUp(pick, at)),
        1 => (0..3_000_u64).prop_map(Step::Wait),
    ]
}

fn upheaval() -> impl Strategy<Value = Step> {
    let mode = prop::sample::select(&[
        DispatchMode::Flow,
        DispatchMode::Flow,
        DispatchMode::Drain,
        DispatchMode::Stop,
    ]);
    prop_oneof![
        30 => handling(10_000),
        4 => (0..PARTITIONS, mode).prop_map(|(partition, mode)| Step::Change(partition, mode)),
        1 => (0..PARTITIONS, 0..10_i64).prop_map(|(partition, to)| Step::Seek(partition, to)),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn order_and_concurrency_hold_and_nothing_is_skipped_whatever_happens(
        (order, concurrency, batch_max, keys) in worlds(),
        steps in prop::collection::vec(upheaval(), 0..300),
    ) {
        let mut world = World::new(order, concurrency, batch_max, keys);
        steps.iter().for_each(|step| world.apply(step));
        world.settle();
        for log in &world.logs {
            prop_assert!(log.finished.is_disjoint(&log.returned));
            prop_assert!(log.finished.union(&log.returned).copied().eq(log.start..log.next));
        }
    }

    #[test]
    fn a_handover_leaves_no_hole_and_the_other_partitions_flow_on(
        (order, concurrency, batch_max, keys) in worlds(),
        before in prop::collection::vec(handling(DRAIN_RETRIES.as_millis() as u64), 0..200),
        failures in prop::collection::vec(0..8_usize, 0..5),
    ) {
        let mut world = World::new(order, concurrency, batch_max, keys);
        before.iter().for_each(|step| world.apply(step));
        world.apply(&Step::Change(0, DispatchMode::Drain));
        failures.iter().for_each(|&pick| world.apply(&Step::Fail(pick, 100, None)));
        world.settle();
        let finished = &world.logs[0].finished;
        prop_assert!(finished.iter().copied().eq(0..finished.len() as i64));
        for kept in &world.logs[1..] {
            prop_assert!(kept.finished.iter().copied().eq(0..kept.next));
        }
    }
}

#[test]
fn a_key_that_rests_holds_up_no_other_among_ten_thousand() {
    let mut scheduler = Scheduler::new(1);
    for offset in 0..50_000 {
        let lane = Some(offset as u64 % 10_000);
        scheduler.admit(
            Place {
                partition: (),
                offset,
                lane,
            },
            offset,
            None,
        );
    }
    let (now, mut finished) = (Instant::now(), 0);
    while scheduler.has_call(true) {
        let mut ids = Ids::new();
        scheduler.start_call(&mut ids);
        let id = ids[0];
        match scheduler.get(id).unwrap() {
            (7, history) => {
                let rests_until = Some(now + DRAIN_RETRIES);
                scheduler.retry(
                    id,
                    History {
                        rests_until,
                        ..history
                    },
                    now,
                );
            }
            _ => finished += scheduler.finish(id).iter().count(),
        }
    }
    assert_eq!((finished, scheduler.len()), (49_995, 5));
}

#[test]
fn a_handover_does_not_wait_for_a_record_that_goes_on_failing() {
    let mut world = World::new(Order::Key, 2, 1, vec![0, 1]);
    (0..4).for_each(|_| world.apply(&Step::Deliver(0)));
    world.apply(&Step::Fail(0, 60_000, None));
    world.apply(&Step::Finish(0));
    world.apply(&Step::Finish(0));
    world.apply(&Step::Change(0, DispatchMode::Drain));
    assert_eq!(world.scheduler.len(), 0);
    assert_eq!(world.logs[0].returned, BTreeSet::from([0, 2]));
}

#[test]
fn a_handover_after_a_pause_still_fills_the_holes_from_before_it() {
    let mut world = World::new(Order::Key, 2, 1, vec![0, 0, 0, 1]);
    (0..4).for_each(|_| world.apply(&Step::Deliver(0)));
    world.apply(&Step::Finish(1));
    world.apply(&Step::Change(0, DispatchMode::Stop));
    world.apply(&Step::Finish(0));
    world.apply(&Step::Change(1, DispatchMode::Stop));
    world.apply(&Step::Change(0, DispatchMode::Flow));
    (0..2).for_each(|_| world.apply(&Step::Deliver(0)));
    world.apply(&Step::Change(0, DispatchMode::Drain));
    world.settle();
    assert_eq!(world.logs[0].finished, BTreeSet::from([0, 1, 2, 3]));
}

#[test]
fn one_bad_record_in_a_full_batch_is_found_by_halving() {
    for bad in [0, 200, 511] {
        let mut world = World::new(Order::Partition, 1, 512, vec![0]);
        (0..512).for_each(|_| world.apply(&Step::Deliver(0)));
        let mut calls = 0;
        while let Some(call) = world.running.first() {
            let has_it = call.iter().any(|&(_, (_, offset))| offset == bad);
            world.apply(&if has_it {
                Step::GiveUp(0, None)
            } else {
                Step::Finish(0)
            });
            calls += 1;
        }
        assert_eq!((calls, world.logs[0].finished.len()), (19, 512));
    }
}
