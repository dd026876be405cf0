//! The scheduler against random histories of a consumer and its handlers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use tokio::time::Instant;

use super::Order;
use super::scheduler::{DRAIN_RETRIES, DispatchMode, Id, Place, Scheduler};
const PARTITIONS: usize = 3;

/// A partition, and how many seeks it has had.
type Assignment = (usize, u32);
type Held = (Assignment, i64);

#[derive(Clone, Debug)]
enum Step {
    Deliver(usize),
    Finish(usize),
    Fail(usize, u64),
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
    running: Vec<(Id, Held)>,
    not_before: BTreeMap<Held, Instant>,
    now: Instant,
}

impl World {
    fn new(order: Order, concurrency: usize, keys: Vec<u64>) -> Self {
        let log = Log {
            seeks: 0,
            mode: DispatchMode::Flow,
            start: 0,
            next: 0,
            returned: BTreeSet::new(),
            finished: BTreeSet::new(),
        };
        Self {
            scheduler: Scheduler::new(concurrency),
            order,
            concurrency,
            keys,
            logs: vec![log; PARTITIONS],
            running: Vec::new(),
            not_before: BTreeMap::new(),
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
            Step::Finish(_) | Step::Fail(..) if self.running.is_empty() => {}
            Step::Finish(pick) => {
                let (id, held) = self.running.remove(pick % self.running.len());
                assert_eq!(self.scheduler.handle_finish(id), Some(held));
                if let Some(log) = self.log(held.0) {
                    assert!(log.finished.insert(held.1), "finished twice");
                }
            }
            Step::Fail(pick, millis) => {
                let (id, held) = self.running.remove(pick % self.running.len());
                let retry_at = self.now + Duration::from_millis(millis);
                self.not_before.insert(held, retry_at);
                self.scheduler.handle_failure(id, Some(retry_at), self.now);
            }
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
            self.scheduler.admit(place, (place.partition, offset));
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
            assert!(self.running.iter().all(|(_, other)| *other != held));
            self.not_before.remove(&held);
            if let Some(log) = self.log(held.0) {
                assert!(log.returned.insert(held.1), "given back twice");
            }
        }
        while let Some((id, &held, _)) = self.scheduler.poll_start() {
            self.check_start(held);
            self.running.push((id, held));
            assert!(self.running.len() <= self.concurrency);
        }
    }

    fn check_start(&self, held @ (assignment @ (partition, seeks), offset): Held) {
        let log = &self.logs[partition];
        assert!(
            log.seeks == seeks && log.mode != DispatchMode::Stop,
            "begun without mode"
        );
        assert!(self.not_before.get(&held).is_none_or(|at| *at <= self.now));
        let running = self.running.iter().map(|&(_, held)| held);
        if log.mode == DispatchMode::Drain {
            let begun = running
                .clone()
                .filter(|held| held.0 == assignment)
                .map(|held| held.1);
            let highest = begun.chain(log.finished.last().copied()).max();
            assert!(
                Some(offset) < highest,
                "begun above the highest in a revocation"
            );
        }
        if let lane @ Some(_) = self.lane(partition, offset) {
            assert!(
                running
                    .into_iter()
                    .all(|((p, _), o)| self.lane(p, o) != lane)
            );
            let mut earlier = (log.start..offset).filter(|&o| self.lane(partition, o) == lane);
            assert!(earlier.all(|o| log.finished.contains(&o)), "out of order");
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

fn worlds() -> impl Strategy<Value = (Order, usize, Vec<u64>)> {
    let order = prop::sample::select(&[Order::Partition, Order::Key, Order::Key, Order::None]);
    (order, 1..8_usize, prop::collection::vec(0..5_u64, 1..20))
}

fn handling(longest_rest: u64) -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (0..PARTITIONS).prop_map(Step::Deliver),
        4 => (0..8_usize).prop_map(Step::Finish),
        2 => (0..8_usize, 0..longest_rest).prop_map(|(pick, millis)| Step::Fail(pick, millis)),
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
        (order, concurrency, keys) in worlds(),
        steps in prop::collection::vec(upheaval(), 0..300),
    ) {
        let mut world = World::new(order, concurrency, keys);
        steps.iter().for_each(|step| world.apply(step));
        world.settle();
        for log in &world.logs {
            prop_assert!(log.finished.is_disjoint(&log.returned));
            prop_assert!(log.finished.union(&log.returned).copied().eq(log.start..log.next));
        }
    }

    #[test]
    fn a_handover_leaves_no_hole_and_the_other_partitions_flow_on(
        (order, concurrency, keys) in worlds(),
        before in prop::collection::vec(handling(DRAIN_RETRIES.as_millis() as u64), 0..200),
        failures in prop::collection::vec(0..8_usize, 0..5),
    ) {
        let mut world = World::new(order, concurrency, keys);
        before.iter().for_each(|step| world.apply(step));
        world.apply(&Step::Change(0, DispatchMode::Drain));
        failures.iter().for_each(|&pick| world.apply(&Step::Fail(pick, 100)));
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
    let mut scheduler = Scheduler::new(64);
    for offset in 0..50_000 {
        let lane = Some(offset as u64 % 10_000);
        scheduler.admit(
            Place {
                partition: (),
                offset,
                lane,
            },
            offset,
        );
    }
    let (now, mut finished) = (Instant::now(), 0);
    while let Some((id, &offset, _)) = scheduler.poll_start() {
        match offset {
            7 => scheduler.handle_failure(id, Some(now + DRAIN_RETRIES), now),
            _ => finished += scheduler.handle_finish(id).iter().count(),
        }
    }
    assert_eq!((finished, scheduler.len()), (49_995, 5));
}

#[test]
fn a_handover_does_not_wait_for_a_record_that_goes_on_failing() {
    let mut world = World::new(Order::Key, 2, vec![0, 1]);
    (0..4).for_each(|_| world.apply(&Step::Deliver(0)));
    world.apply(&Step::Fail(0, 60_000));
    world.apply(&Step::Finish(0));
    world.apply(&Step::Finish(0));
    world.apply(&Step::Change(0, DispatchMode::Drain));
    assert_eq!(world.scheduler.len(), 0);
    assert_eq!(world.logs[0].returned, BTreeSet::from([0, 2]));
}

#[test]
fn a_handover_after_a_pause_still_fills_the_holes_from_before_it() {
    let mut world = World::new(Order::Key, 2, vec![0, 0, 0, 1]);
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
