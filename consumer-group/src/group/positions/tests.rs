//! Where partitions of topic `t` start, for each thing that the group and the member may know.

use super::timestamps::LastRecord;
use super::*;
use crate::buffer::Phase;
use crate::group::tests::{add_idle, at, finish, view, with_state};

const WALL_MILLIS: i64 = 1_000_000;

struct World<'a> {
    positions: PositionInitializer,
    subscription: Subscription,
    state: &'a mut ConsumerState,
}

/// A member that subscribed when the topic had two partitions.
fn with_world(start: Start, store: OffsetStore, test: impl FnOnce(&mut World<'_>)) {
    with_state(|state| {
        let subscription = Subscription::of_topic("t", view(2));
        let (rule, history) = (
            StartRule::new(start, true),
            GroupHistory::new(&subscription, None),
        );
        let positions = PositionInitializer::new(store, rule, history, 1, Instant::now());
        test(&mut World {
            positions,
            subscription,
            state,
        });
    });
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Waits,
    Reads(i64),
    Seeks(Position),
    Halts,
}

impl World<'_> {
    /// Assigns one partition while the group has these offsets.
    fn assign(&mut self, index: i32, committed: &[Option<i64>]) -> Outcome {
        let (offsets, now) = (FetchedOffsets::of(committed), Instant::now());
        (self.positions).handle_offsets(&offsets, &self.subscription, now, WALL_MILLIS);
        let started = (self.positions).initialize(&[at(index)].into(), &offsets, self.state);
        let Some(name) = started.first() else {
            return Outcome::Waits;
        };
        let partition = self.state.buffer.partitions().named(name).unwrap();
        match *partition.position.phase() {
            Phase::Locating(position) => Outcome::Seeks(position),
            Phase::Halted { .. } => Outcome::Halts,
            _ => Outcome::Reads(partition.finished().unwrap().offset),
        }
    }

    /// Loses partition 0, which was committed at offset 5 and finished up to 9.
    fn lose(&mut self, was_last_owner: bool) {
        let id = add_idle(self.state, 0, 5);
        finish(self.state, id, 9);
        self.state.release(&[id], true);
        self.positions
            .handle_release(&[id], was_last_owner, self.state);
    }
}

#[test]
fn the_start_applies_only_to_a_partition_that_never_had_an_offset_and_is_not_new() {
    let cases = [
        (
            Start::Latest,
            0,
            [Some(3), Some(4), None],
            Outcome::Reads(3),
        ),
        (Start::Latest, 0, [None; 3], Outcome::Seeks(Position::End)),
        (
            Start::Latest,
            2,
            [Some(3), Some(4), None],
            Outcome::Seeks(Position::Beginning),
        ),
        (
            Start::Earliest,
            1,
            [Some(3), None, None],
            Outcome::Seeks(Position::Beginning),
        ),
        (Start::Committed, 0, [None; 3], Outcome::Halts),
    ];
    for (start, index, committed, expected) in cases {
        with_world(start, OffsetStore::Group, |world| {
            assert_eq!(
                world.assign(index, &committed),
                expected,
                "{start:?} {committed:?}"
            );
        });
    }
}

#[test]
fn a_partition_that_the_reply_leaves_out_waits() {
    with_world(Start::Earliest, OffsetStore::Group, |world| {
        assert_eq!(world.assign(1, &[Some(3)]), Outcome::Waits);
        assert!(world.positions.error().is_some());
    });
}

#[test]
fn in_a_group_with_offsets_the_end_is_the_time_of_its_last_committed_record() {
    with_world(Start::Latest, OffsetStore::Group, |world| {
        assert_eq!(world.assign(1, &[Some(3), None]), Outcome::Waits);
        let limits = world.positions.wanted_timestamps().unwrap().clone();
        assert_eq!(limits, [(at(0), Some(3)), (at(1), None)].into());
        let found = [(at(0), LastRecord::At(500)), (at(1), LastRecord::At(900))];
        world.positions.handle_last_records(found.into());
        let time = std::time::UNIX_EPOCH + Duration::from_millis(500);
        assert_eq!(
            world.assign(1, &[Some(3), None]),
            Outcome::Seeks(Position::Time(time))
        );
    });
}

#[test]
fn work_in_a_lost_partition_counts_unless_the_group_has_moved_past_it_or_back() {
    for (committed, expected) in [
        (Some(5), 9),
        (Some(7), 9),
        (None, 9),
        (Some(12), 12),
        (Some(2), 2),
    ] {
        with_world(Start::Latest, OffsetStore::Group, |world| {
            world.lose(true);
            assert_eq!(
                world.assign(0, &[committed, Some(0)]),
                Outcome::Reads(expected)
            );
        });
    }
}

#[test]
fn a_pipe_restores_an_expired_offset_only_if_it_was_the_last_owner() {
    for (was_last_owner, expected) in [(true, Outcome::Reads(9)), (false, Outcome::Halts)] {
        with_world(Start::Earliest, OffsetStore::Transactional, |world| {
            world.lose(was_last_owner);
            assert_eq!(world.assign(0, &[None, None]), expected);
        });
    }
}
