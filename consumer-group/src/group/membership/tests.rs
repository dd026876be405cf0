//! Both protocols against a coordinator that answers anything, and then behaves.

use std::time::Duration;

use crate::settings::{Assignor, ConsumerSettings};
use proptest::prelude::*;
use steady_kafka_client::internal::Topic;
use steady_kafka_protocol::TopicId;
use steady_kafka_protocol::messages::consumer_group_heartbeat as heartbeat;
use steady_kafka_protocol::messages::consumer_protocol::{Assignment, TopicPartitions};

use super::*;

const ID: TopicId = TopicId([1; 16]);
const CODES: [ErrorCode; 9] = [
    ErrorCode::NONE,
    ErrorCode::NONE,
    ErrorCode::NONE,
    ErrorCode::REBALANCE_IN_PROGRESS,
    ErrorCode::UNKNOWN_MEMBER_ID,
    ErrorCode::ILLEGAL_GENERATION,
    ErrorCode::FENCED_MEMBER_EPOCH,
    ErrorCode::NOT_COORDINATOR,
    ErrorCode::GROUP_AUTHORIZATION_FAILED,
];

/// What happens in one turn.
#[derive(Clone, Debug)]
struct Turn {
    code: ErrorCode,
    assigned: BTreeSet<i32>,
    finishes_revocation: bool,
    seconds: u64,
}

fn turn() -> impl Strategy<Value = Turn> {
    let assigned = prop::collection::btree_set(0..3, 0..3);
    let seconds = prop::sample::select(vec![0, 1, 3, 3, 50]);
    (
        prop::sample::select(&CODES[..]),
        assigned,
        any::<bool>(),
        seconds,
    )
        .prop_map(|(code, assigned, finishes_revocation, seconds)| Turn {
            code,
            assigned,
            finishes_revocation,
            seconds,
        })
}

struct World {
    membership: Membership,
    assignor: Option<Assignor>,
    topics: Topics,
    view: View,
    owned: BTreeSet<TopicPartition>,
    target: Option<BTreeSet<TopicPartition>>,
    now: Instant,
}

impl World {
    /// Classic with this assignor, or else KIP-848.
    fn new(assignor: Option<Assignor>) -> Self {
        let settings = ConsumerSettings {
            group_protocol: assignor.is_none().then_some(GroupProtocol::Consumer),
            assignors: assignor.into_iter().collect(),
            ..Default::default()
        };
        let topic = Topic {
            name: "t".into(),
            id: ID,
            internal: false,
            error: ErrorCode::NONE,
            partitions: Vec::new(),
        };
        let mut view = View::default();
        view.topics.insert(topic.name.clone(), topic.into());
        let (config, now) = (
            MemberConfig {
                group: "g".into(),
                settings,
                rack: None,
                seed: 1,
            },
            Instant::now(),
        );
        let membership = Membership::new(config, now);
        Self {
            membership,
            assignor,
            topics: Arc::new(["t".into()].into()),
            view,
            owned: BTreeSet::new(),
            target: None,
            now,
        }
    }

    fn take(&mut self, turn: &Turn) {
        self.now += Duration::from_secs(turn.seconds);
        let mut alarm = Alarm::new(self.now);
        self.membership.handle_timeout(&mut alarm);
        let member = &mut self.membership.state;
        if std::mem::take(&mut member.is_lost) {
            (self.owned, self.target) = Default::default();
        }
        self.target = member.new_target.take().or(self.target.take());
        if let Some(target) = self.target.take_if(|_| turn.finishes_revocation) {
            self.owned = target;
        }
        assert!(
            self.owned.is_empty() || member.identity.is_some(),
            "only a member holds partitions"
        );
        let context = GroupContext {
            topics: &self.topics,
            owned: &self.owned,
            is_reconciled: self.target.is_none(),
            defers_join: false,
            intent: Intent::Stay,
            view: &self.view,
            versions: &Versions::kafka_0_9(),
        };
        let quick = self.membership.poll_heartbeat(&context, &mut alarm);
        let slow = self
            .membership
            .poll_rebalance(&context, &mut alarm)
            .unwrap();
        for call in quick.into_iter().chain(slow) {
            match self
                .membership
                .handle_reply(self.answer(call, turn), self.now)
            {
                Ok(()) => {}
                Err(GroupError::Coordinator(_)) => return self.membership.handle_interruption(),
                Err(GroupError::Fatal(error) | GroupError::Assignor(error)) => panic!("{error}"),
            }
        }
    }

    fn answer(&self, call: MemberRequest, turn: &Turn) -> MemberReply {
        let (error_code, partitions) = (turn.code, turn.assigned.iter().copied().collect());
        match call {
            MemberRequest::Join(request) => {
                let is_eager = self.assignor == Some(Assignor::Range);
                assert!(self.target.is_none(), "it joins only after its revocation");
                assert!(
                    !is_eager || self.owned.is_empty(),
                    "an eager member joins with nothing"
                );
                MemberReply::Joined(JoinGroupResponse {
                    error_code,
                    generation_id: 1,
                    protocol_name: Some(request.protocols[0].name.clone()),
                    member_id: "me".into(),
                    ..Default::default()
                })
            }
            MemberRequest::Sync(_) => {
                let assigned_partitions = vec![TopicPartitions {
                    topic: "t".into(),
                    partitions,
                }];
                let assignment = Assignment {
                    assigned_partitions,
                    user_data: None,
                }
                .to_bytes(0)
                .unwrap();
                MemberReply::Synced(SyncGroupResponse {
                    error_code,
                    assignment,
                    ..Default::default()
                })
            }
            MemberRequest::Heartbeat(_) => MemberReply::Heartbeat(HeartbeatResponse {
                error_code,
                ..Default::default()
            }),
            MemberRequest::ConsumerHeartbeat(request) => {
                if let Some(told) = &request.topic_partitions {
                    let is_told = |p: &TopicPartition| {
                        told.iter().any(|t| t.partitions.contains(&p.partition()))
                    };
                    assert!(
                        self.owned.iter().all(is_told),
                        "it never denies a partition that it holds"
                    );
                    let target = self
                        .membership
                        .state
                        .new_target
                        .as_ref()
                        .or(self.target.as_ref());
                    assert!(
                        target.into_iter().flatten().all(is_told),
                        "nor one that it is about to take up"
                    );
                }
                let topic_partitions = vec![heartbeat::TopicPartitions {
                    topic_id: ID,
                    partitions,
                }];
                MemberReply::ConsumerHeartbeat(ConsumerGroupHeartbeatResponse {
                    error_code,
                    member_epoch: 1,
                    heartbeat_interval_ms: 5000,
                    assignment: Some(heartbeat::Assignment { topic_partitions }),
                    ..Default::default()
                })
            }
            other => panic!("{other:?}"),
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_member_keeps_the_rules_through_any_replies_and_then_gets_its_assignment(
        assignor in prop::sample::select(vec![Some(Assignor::Range), Some(Assignor::CooperativeSticky), None]),
        turns in prop::collection::vec(turn(), 0..60),
    ) {
        let mut world = World::new(assignor);
        turns.iter().for_each(|turn| world.take(turn));
        let calm = Turn { code: ErrorCode::NONE, assigned: [7].into(), finishes_revocation: true, seconds: 3 };
        world.take(&Turn { code: ErrorCode::REBALANCE_IN_PROGRESS, ..calm.clone() });
        (0..10).for_each(|_| world.take(&calm));
        prop_assert_eq!(world.owned, [TopicPartition::new("t", 7)].into());
        prop_assert!(world.membership.state.rebalancing_since().is_none());
    }
}
