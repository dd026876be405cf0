//! The committer against a coordinator whose answers the test chooses.

use proptest::prelude::*;
use steady_kafka_protocol::messages::offset_commit::{ResponsePartition, ResponseTopic};

use super::*;
use crate::group::tests::{SECOND, add_idle, finish, with_state};

struct World<'a> {
    committer: Committer,
    state: &'a mut ConsumerState,
    ids: Vec<PartitionId>,
    now: Instant,
}

/// A member with idle partitions that are all committed at offset 5.
fn with_world(partitions: i32, test: impl FnOnce(&mut World<'_>)) {
    with_state(|state| {
        let ids = (0..partitions).map(|it| add_idle(state, it, 5)).collect();
        state.buffer.tick();
        let now = Instant::now();
        let committer = Committer::new("g".into(), SECOND, 1, now);
        test(&mut World {
            committer,
            state,
            ids,
            now,
        });
    });
}

impl World<'_> {
    fn pass(&mut self, seconds: u32) {
        self.now += seconds * SECOND;
        self.committer
            .handle_tick(OffsetStore::Group, self.state, self.now);
        self.state.buffer.tick();
    }

    /// The partitions and offsets of the next request, which is empty if none is due.
    fn send(&mut self) -> Vec<(i32, i64)> {
        let member = MemberIdentity {
            member_id: "me".into(),
            generation: 1,
            instance_id: None,
        };
        let mut alarm = Alarm::new(self.now);
        self.committer.collect(true, false, self.state, &mut alarm);
        let request = self.committer.request(&member);
        let topics = request.into_iter().flat_map(|it| it.topics);
        let partitions = topics.flat_map(|topic| topic.partitions);
        partitions
            .map(|it| (it.partition_index, it.committed_offset))
            .collect()
    }

    /// Answers in reverse order, since a coordinator need not keep that of the request.
    fn answer(&mut self, sent: &[(i32, i64)], code: impl Fn(i32) -> ErrorCode) {
        let answer = |&(partition_index, _): &(i32, i64)| ResponsePartition {
            partition_index,
            error_code: code(partition_index),
        };
        let topic = ResponseTopic {
            name: "t".into(),
            partitions: sent.iter().rev().map(answer).collect(),
            ..Default::default()
        };
        let reply = OffsetCommitResponse {
            topics: vec![topic],
            ..Default::default()
        };
        self.committer
            .handle_reply(&reply, self.state, self.now)
            .unwrap();
    }

    fn interrupt(&mut self) {
        let error = Error::new(ErrorKind::Network, "the connection broke");
        self.committer
            .handle_interruption(&error, self.state, self.now);
    }

    fn active(&self) -> usize {
        self.state.buffer.partitions().active().count()
    }

    fn call_commit(&mut self) -> oneshot::Receiver<Result<()>> {
        let (sender, receiver) = oneshot::channel();
        self.state.group.commit_requests.push(sender);
        receiver
    }
}

#[test]
fn a_commit_has_only_the_partitions_that_moved() {
    with_world(100, |world| {
        finish(world.state, world.ids[70], 8);
        finish(world.state, world.ids[7], 9);
        world.pass(1);
        assert_eq!(world.send(), [(7, 9), (70, 8)]);
    });
}

#[test]
fn a_renewal_sends_every_offset_and_makes_no_idle_partition_active() {
    with_world(4500, |world| {
        world.pass(20);
        for expected in [0..2000, 2000..4000, 4000..4500, 0..0] {
            let sent = world.send();
            assert!(sent.iter().copied().eq(expected.map(|index| (index, 5))));
            world.answer(&sent, |_| ErrorCode::NONE);
            assert_eq!(world.active(), 0);
        }
    });
}

#[test]
fn an_unanswered_renewal_may_still_overwrite_a_later_commit() {
    with_world(1, |world| {
        world.pass(20);
        assert_eq!(world.send(), [(0, 5)]);
        world.interrupt();
        finish(world.state, world.ids[0], 9);
        world.pass(1);
        let sent = world.send();
        world.answer(&sent, |_| ErrorCode::NONE);
        let _caller = world.call_commit();
        assert_eq!(world.send(), [(0, 9)]);
    });
}

#[test]
fn a_caller_waits_through_a_retriable_error_and_hears_of_a_denial() {
    with_world(2, |world| {
        finish(world.state, world.ids[0], 9);
        finish(world.state, world.ids[1], 9);
        let mut caller = world.call_commit();
        let sent = world.send();
        world.answer(&sent, |index| {
            [ErrorCode::NONE, ErrorCode::REQUEST_TIMED_OUT][index as usize]
        });
        assert!(caller.try_recv().is_err() && world.committer.error().is_some());
        world.pass(1);
        let sent = world.send();
        assert_eq!(sent, [(1, 9)]);
        world.answer(&sent, |_| ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        let error = caller.try_recv().unwrap().unwrap_err();
        assert_eq!(
            (error.kind(), error.partition()),
            (ErrorKind::Denied, Some(1))
        );
    });
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// A fate of `None` is a request that is never answered.
    #[test]
    fn a_renewal_reaches_every_partition_whatever_happens_to_its_first_requests(
        fates in prop::collection::vec(
            prop::sample::select(vec![
                None,
                Some(ErrorCode::NONE),
                Some(ErrorCode::INVALID_COMMIT_OFFSET_SIZE),
                Some(ErrorCode::REBALANCE_IN_PROGRESS),
                Some(ErrorCode::REQUEST_TIMED_OUT),
            ]),
            0..6,
        ),
    ) {
        let mut renewed = BTreeSet::new();
        with_world(6, |world| {
            world.pass(20);
            for fate in fates.into_iter().chain([Some(ErrorCode::NONE); 12]) {
                let sent = world.send();
                match fate {
                    Some(code) => world.answer(&sent, |_| code),
                    None => world.interrupt(),
                }
                renewed.extend(sent.into_iter().filter(|_| fate == Some(ErrorCode::NONE)));
                world.pass(1);
            }
        });
        prop_assert!(renewed.into_iter().eq((0..6).map(|index| (index, 5))));
    }
}
