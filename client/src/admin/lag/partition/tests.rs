use proptest::prelude::*;

use super::super::probe::FoundRecord;
use super::*;
use crate::error::ErrorKind;

const STUCK_AFTER: Duration = Duration::from_secs(12);

/// A partition that is looked at on whole seconds, and whose probes are answered at once.
struct Scene {
    track: PartitionTrack,
    began: Instant,
    ownership: Ownership,
    /// The offsets that hold no record for a reader.
    markers: std::ops::Range<i64>,
    open_at: Option<i64>,
    is_denied: bool,
    probes: usize,
}

impl Scene {
    fn new() -> Self {
        Self {
            track: PartitionTrack::default(),
            began: Instant::now(),
            ownership: Ownership::Owned,
            markers: 0..0,
            open_at: None,
            is_denied: false,
            probes: 0,
        }
    }

    fn clock(&self, second: u64) -> Clock {
        Clock {
            now: self.began + Duration::from_secs(second),
            now_millis: second as i64 * 1000,
            stuck_after: STUCK_AFTER,
            stale_after: Duration::from_secs(3),
        }
    }

    fn look(&mut self, second: u64, offset: i64, end: i64) -> LagState {
        let clock = self.clock(second);
        let (at, stable) = (clock.now, self.open_at.unwrap_or(end).min(end));
        let commit = Commit {
            at,
            offset: Some(offset),
            unfinished: None,
            ownership: self.ownership,
        };
        let start = 0;
        let extent = Extent {
            at,
            start,
            stable,
            end,
        };
        self.track.observe(commit, Ok(extent));
        if let Some((_, probe)) = self.track.wanted_probe(&clock) {
            let offset = match self.markers.contains(&probe.position) {
                true => self.markers.end.min(end),
                false => probe.position,
            };
            let record = (offset < end).then_some(FoundRecord {
                timestamp: Some(0),
                open_producer: (offset >= stable).then_some(7),
            });
            let from = probe.from;
            let result = match self.is_denied {
                true => Err(Error::new(ErrorKind::Denied, "denied")),
                false => Ok(FirstUnread {
                    at,
                    from,
                    offset,
                    record,
                }),
            };
            self.track.probed(result, at);
            self.probes += 1;
        }
        self.track.progress(&clock).state
    }

    /// The state after a minute in which nothing changes.
    fn rest(&mut self, from: u64, offset: i64, end: i64) -> LagState {
        let states = (from..=from + 60).map(|second| self.look(second, offset, end));
        Vec::from_iter(states).pop().unwrap()
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_member_that_commits_every_few_seconds_is_never_stuck(
        period in 1..=10u64, phase in 0..10u64, interval in 1..=5usize, backlog in 0..1000i64,
    ) {
        let mut scene = Scene::new();
        for second in (0..200).step_by(interval) {
            let offset = ((second + phase) / period * period) as i64;
            let state = scene.look(second, offset, (second + phase) as i64 + backlog);
            prop_assert!(state <= LagState::Moving, "{state} at {second}");
        }
        prop_assert!(scene.probes <= 200 / 5, "{} probes", scene.probes);
    }

    #[test]
    fn the_rhythm_of_a_member_that_commits_seldom_is_learnt(period in 13..=60u64) {
        let mut scene = Scene::new();
        for second in 0..400 {
            let state = scene.look(second, (second / period * period) as i64, second as i64 + 5);
            prop_assert!(second < period || state == LagState::Moving, "{state} at {second}");
        }
        prop_assert_eq!(scene.look(600, (399 / period * period) as i64, 605), LagState::Stuck);
    }

    #[test]
    fn an_offset_that_stands_before_a_record_is_stuck_on_time_and_fetched_once(
        lag in 1..1000i64, inflow in 0..10i64,
    ) {
        let mut scene = Scene::new();
        for second in 0..100 {
            let state = scene.look(second, 5, 5 + lag + inflow * second as i64);
            prop_assert_eq!(state == LagState::Stuck, second >= STUCK_AFTER.as_secs());
            prop_assert_eq!(scene.track.is_measured(STUCK_AFTER), state == LagState::Stuck);
        }
        let age = scene.track.progress(&scene.clock(100)).oldest_unread;
        prop_assert_eq!((scene.probes, age), (1, Some(Duration::from_secs(100))));
    }

    #[test]
    fn markers_are_no_backlog_and_their_wait_does_not_count_against_the_next_record(lag in 1..50i64) {
        let mut scene = Scene { markers: 5..5 + lag, ..Scene::new() };
        prop_assert_eq!(scene.rest(0, 5, 5 + lag), LagState::CaughtUp);
        prop_assert_eq!(scene.probes, 1);
        prop_assert_eq!(scene.look(61, 5, 6 + lag), LagState::Behind);
        prop_assert_eq!(scene.rest(62, 5, 6 + lag), LagState::Stuck);
    }

    #[test]
    fn no_figures_of_a_broker_are_a_panic(
        looks in prop::collection::vec((0..i64::MAX, prop_oneof![0..i64::MAX, Just(i64::MAX)]), 20),
    ) {
        let mut scene = Scene::new();
        for (second, (offset, end)) in (0..).step_by(7).zip(looks) {
            prop_assert_eq!(scene.look(second, offset, end) == LagState::PastEnd, offset > end);
        }
    }
}

#[test]
fn a_transaction_is_named_while_it_is_open_and_is_no_backlog_once_aborted() {
    let mut scene = Scene::new();
    (scene.markers, scene.open_at) = (5..6, Some(6));
    assert_eq!(scene.rest(0, 5, 20), LagState::OpenTransaction);
    assert_eq!(scene.track.unnamed_producer(STUCK_AFTER), Some(7));
    scene.track.name_producer(7, "orders-1");
    let transaction = scene.track.transaction(STUCK_AFTER).unwrap();
    assert_eq!(transaction.transactional_id(), Some("orders-1"));

    (scene.markers, scene.open_at) = (5..21, None);
    assert!(scene.look(61, 5, 21) <= LagState::Behind);
    assert_eq!(scene.rest(62, 5, 21), LagState::CaughtUp);
}

#[test]
fn a_transaction_further_on_is_not_blamed() {
    let mut scene = Scene::new();
    scene.open_at = Some(10);
    assert_eq!(scene.rest(0, 5, 20), LagState::Stuck);
}

#[test]
fn without_the_right_to_read_a_lag_of_one_proves_nothing() {
    for (end, state) in [(6, LagState::Behind), (7, LagState::Stuck)] {
        let mut scene = Scene::new();
        scene.is_denied = true;
        assert_eq!((scene.rest(0, 5, end), scene.probes), (state, 1));
    }
}

#[test]
fn a_new_owner_gets_its_whole_time_and_a_consumer_need_not_be_a_member() {
    let mut scene = Scene::new();
    scene.ownership = Ownership::Rebalancing;
    assert_eq!(scene.rest(0, 5, 20), LagState::Rebalancing);
    scene.ownership = Ownership::Owned;
    assert_eq!(scene.look(61, 5, 20), LagState::Behind);
    scene.ownership = Ownership::NoMembers;
    assert_eq!(scene.look(62, 6, 20), LagState::NoMembers);
    assert_eq!(scene.look(63, 7, 20), LagState::Moving);
}

#[test]
fn silence_makes_figures_stale_and_never_stuck() {
    let mut scene = Scene::new();
    scene.look(0, 5, 20);
    let late = scene.track.progress(&scene.clock(100));
    let expected = (LagState::Behind, Some(Duration::from_secs(100)));
    assert_eq!((late.state, late.stale_for), expected);
}
