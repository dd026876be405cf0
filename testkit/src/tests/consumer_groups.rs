use std::collections::BTreeSet;

use proptest::prelude::*;
use steady_kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use steady_kafka_protocol::messages::consumer_group_heartbeat::TopicPartitions;
use tokio::time::sleep;

use super::*;
use crate::model::Model;
use crate::model::group::{ASSIGNORS, ConsumerGroup, Partitions, by_topic};
use crate::{Release, code};

const SECOND: Duration = Duration::from_secs(1);

/// A member that does as it is told.
#[derive(Clone, Default)]
struct Member {
    id: usize,
    epoch: i32,
    topics: Vec<String>,
    assignor: Option<String>,
    owned: Partitions,
}

impl Member {
    fn new(id: usize, topics: &[&str]) -> Self {
        Self {
            id,
            topics: topics.iter().map(|&name| name.to_owned()).collect(),
            ..Self::default()
        }
    }

    fn request(&self) -> ConsumerGroupHeartbeatRequest {
        let owned = by_topic(&self.owned).map(|(topic_id, partitions)| TopicPartitions {
            topic_id,
            partitions,
        });
        ConsumerGroupHeartbeatRequest {
            group_id: "g".into(),
            member_id: self.id.to_string(),
            member_epoch: self.epoch,
            rebalance_timeout_ms: 100_000,
            subscribed_topic_names: Some(self.topics.clone()),
            server_assignor: self.assignor.clone(),
            topic_partitions: Some(owned.collect()),
            ..Default::default()
        }
    }

    /// Returns the error code, and keeps its partitions whatever it is told.
    async fn beat(&mut self, peer: &mut Peer) -> i16 {
        let reply = peer.call(&self.request(), 1).await;
        if self.epoch == 0 {
            let topics = reply
                .assignment
                .into_iter()
                .flat_map(|a| a.topic_partitions);
            self.owned.extend(
                topics.flat_map(|t| t.partitions.into_iter().map(move |p| (t.topic_id, p))),
            );
        }
        self.epoch = self.epoch.max(reply.member_epoch);
        reply.error_code.0
    }

    fn obey(&mut self, group: &mut ConsumerGroup, model: &Model, hears_reply: bool) {
        match group.heartbeat(model.now, &model.topics, "c", self.request()) {
            _ if !hears_reply => {}
            Ok(orders) => (self.epoch, self.owned) = (orders.epoch, orders.assignment.unwrap()),
            Err(_) => (self.epoch, self.owned) = Default::default(),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_member_is_expelled_unless_there_is_no_coordinator_to_hear_it() {
    let cluster = one_topic();
    let (group, mut peer) = (cluster.group("g"), Peer::to(&cluster, 0).await);
    let mut member = Member::new(1, &["t"]);
    assert_eq!(member.beat(&mut peer).await, 0);
    group.offsets_partition().remove_leader();
    sleep(HOUR).await;
    group.offsets_partition().move_leader(0);
    sleep(44 * SECOND).await;
    assert_eq!(group.members()[0].partitions().len(), 2);
    sleep(2 * SECOND).await;
    assert_eq!(member.beat(&mut peer).await, code::UNKNOWN_MEMBER_ID);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_holds_on_is_expelled_at_its_rebalance_timeout() {
    let cluster = one_topic();
    let mut peer = Peer::to(&cluster, 0).await;
    let (mut greedy, mut patient) = (Member::new(1, &["t"]), Member::new(2, &["t"]));
    greedy.beat(&mut peer).await;
    let holding_on = async {
        while patient.beat(&mut peer).await == 0 && greedy.beat(&mut peer).await == 0 {
            sleep(SECOND).await;
        }
    };
    assert_eq!(timed(holding_on).await.1.as_secs(), 100);
    assert_eq!(cluster.group("g").members()[0].id(), "2");
}

#[tokio::test(start_paused = true)]
async fn one_old_broker_keeps_the_protocol_switched_off() {
    let plan = TestCluster::builder().brokers(2).topic("t", 1);
    let cluster = plan.broker_release(0, Release::V2_8).build();
    let (mut member, mut peer) = (Member::new(1, &["t"]), Peer::to(&cluster, 1).await);
    assert_eq!(
        member.beat(&mut peer).await,
        ErrorCode::UNSUPPORTED_VERSION.0
    );
    cluster.broker(0).restart_as(Release::V4_4);
    assert_eq!(member.beat(&mut peer).await, 0);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_partition_has_two_owners_and_in_the_end_each_has_one(
        assignor in prop::sample::select(&ASSIGNORS[..]),
        steps in prop::collection::vec((0..4usize, 0..10u8), 0..60),
    ) {
        let cluster = TestCluster::builder().topic("a", 7).topic("b", 3).build();
        cluster.shared.look(|model| {
            let mut group = ConsumerGroup::default();
            let fresh = |id, topics| Member { assignor: Some(assignor.into()), ..Member::new(id, topics) };
            let mut members = [0, 1, 2, 3].map(|id| fresh(id, &["a", "b"]));
            let calm = (0..16).map(|n| (n % 4, u8::MAX));
            for (seat, action) in steps.into_iter().chain(calm) {
                let member = &mut members[seat];
                match action {
                    0 => {
                        let leaving = Member { epoch: -1, ..member.clone() };
                        let _ = group.heartbeat(model.now, &model.topics, "c", leaving.request());
                        *member = fresh(seat, &["a", "b"]);
                    }
                    1 if seat > 0 => member.topics = vec!["a".into()],
                    2 => model.grow_topic("a", model.topics["a"].partitions.len() as i32 + 1).unwrap(),
                    _ => member.obey(&mut group, model, action != 3),
                }
                let all: Vec<_> = members.iter().flat_map(|member| &member.owned).collect();
                assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
            }
            assert!(group.is_stable());
            let loads = members.map(|member| member.owned.len());
            assert_eq!(loads.iter().sum::<usize>(), model.topics["a"].partitions.len() + 3);
            let spread = loads.iter().max().unwrap() - loads.iter().min().unwrap();
            assert!(assignor == "range" || spread <= 2, "{loads:?}");
        });
    }
}
