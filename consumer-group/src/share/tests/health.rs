//! What a member reports about quotas, logins and its own pauses.

use super::*;

fn world(records: i64) -> World {
    World::new(records, ConsumerSettings::default())
}

#[test]
fn a_quota_that_lasts_is_a_named_problem() {
    let mut world = world(0);
    world.throttles = vec![Finding {
        kind: ProblemKind::Throttled,
        cause: Error::from_broker(ErrorCode::THROTTLING_QUOTA_EXCEEDED, None),
        since: world.now,
    }];
    world.pass(2 * SECOND);
    assert_eq!(world.problems(), []);
    world.pass(SECOND);
    assert_eq!(world.problems(), [ProblemKind::Throttled]);
}

#[test]
fn a_refused_login_is_a_denial() {
    let mut world = world(0);
    (world.is_down, world.outage) = (true, ErrorKind::Authentication);
    assert!(world.recv().unwrap().is_none());
    world.pass(5 * SECOND);
    assert_eq!(world.problems(), [ProblemKind::Denied]);
}

#[test]
fn a_frozen_process_rejoins_and_blames_neither_a_broker_nor_its_handler() {
    for frozen in [70 * SECOND, 600 * SECOND] {
        let mut world = world(2);
        let (finished, _held) = (world.next(), world.next());
        assert!(world.recv().unwrap().is_none());
        world.pass(SECOND);
        world.settle(finished, AckType::Accept);

        world.now += frozen;
        world.is_member = false;
        world.member.handle_pause(frozen, world.now);
        let actions = world.member.poll_actions(world.now);
        world.member.handle_tick(Vec::new(), world.now);
        assert!(world.take().unwrap().is_none());
        // The lock of the accepted record has run out, and that much is true.
        assert_eq!(world.problems(), [ProblemKind::CommitFailing]);

        world.perform(actions);
        world.pass(2 * SECOND);
        let again = world.next();
        assert_eq!((again.offset, world.is_member), (0, true));
        world.settle(again, AckType::Accept);
        world.pass(SECOND);
        assert_eq!(world.problems(), []);
    }
}
