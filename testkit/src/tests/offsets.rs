//! What becomes of committed offsets, and a member that stands for another client.

use steady_kafka_client::TopicPartition;
use steady_kafka_consumer_group::{Assignor, GroupProtocol};
use steady_kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ListGroupsRequest, OffsetCommitRequest, offset_commit,
};
use tokio::time::sleep;

use super::*;
use crate::{ForeignMember, Release};

const MINUTE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);

fn forgetful(release: Release) -> TestCluster {
    let builder = TestCluster::builder().release(release);
    let builder = builder.topic("t", 2).topic("other", 1);
    builder.offsets_retention_minutes(1).build()
}

fn numbers(member: &ForeignMember) -> Vec<i32> {
    let partitions = member.partitions();
    partitions.iter().map(TopicPartition::partition).collect()
}

impl Peer {
    /// Joins at epoch 0, or leaves at epoch -1.
    async fn report(&mut self, member_epoch: i32) {
        let request = ConsumerGroupHeartbeatRequest {
            group_id: "g".into(),
            member_id: "m".into(),
            member_epoch,
            rebalance_timeout_ms: 1000,
            subscribed_topic_names: Some(vec!["t".into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        assert_eq!(self.call(&request, 1).await.error_code, ErrorCode::NONE);
    }

    async fn group_types(&mut self) -> Vec<String> {
        let groups = self.call(&ListGroupsRequest::default(), 5).await.groups;
        groups.into_iter().map(|group| group.group_type).collect()
    }

    async fn commit(&mut self, partitions: &[i32]) -> Vec<ErrorCode> {
        let each = |&partition_index: &i32| offset_commit::RequestPartition {
            partition_index,
            committed_metadata: Some("x".repeat(500)),
            ..Default::default()
        };
        let request = OffsetCommitRequest {
            group_id: "g".into(),
            topics: vec![offset_commit::RequestTopic {
                name: "t".into(),
                partitions: partitions.iter().map(each).collect(),
                ..Default::default()
            }],
            ..Default::default()
        };
        let answers = self.call(&request, 3).await.topics.remove(0).partitions;
        answers.iter().map(|part| part.error_code).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn under_the_consumer_protocol_an_old_offset_goes_with_the_last_member() {
    let cluster = forgetful(Release::V4_4);
    let (group, mut peer) = (cluster.group("g"), Peer::to(&cluster, 0).await);
    group.commit("t", 0, 3);
    group.commit("other", 0, 3);
    for _ in 0..4 {
        peer.report(0).await;
        sleep(MINUTE / 2).await;
    }
    group.commit("t", 1, 4);
    assert_eq!(group.committed("t"), [Some(3), Some(4)]);
    assert_eq!(group.committed("other"), [None]);

    peer.report(-1).await;
    sleep(SECOND).await;
    assert_eq!(group.committed("t"), [None, Some(4)]);
    assert_eq!(peer.group_types().await, ["consumer"]);
    sleep(MINUTE).await;
    assert_eq!(peer.group_types().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_classic_groups_offsets_last_from_when_it_became_empty() {
    let cluster = forgetful(Release::V4_4);
    let (group, mut peer) = (cluster.group("g"), Peer::to(&cluster, 0).await);
    group.commit("t", 0, 3);
    group.commit("other", 0, 3);
    let member = cluster.foreign_member("g", ["t"], [Assignor::Range]);
    sleep(5 * MINUTE).await;
    assert_eq!(group.protocol(), Some(GroupProtocol::Classic));
    assert_eq!(group.committed("other"), [None]);

    drop(member);
    sleep(MINUTE - SECOND).await;
    assert_eq!(group.committed("t"), [Some(3), None]);
    assert_eq!(peer.group_types().await, ["classic"]);
    sleep(SECOND).await;
    assert_eq!(group.committed("t"), [None, None]);
}

#[tokio::test(start_paused = true)]
async fn an_old_broker_expires_offsets_under_a_live_group() {
    let cluster = forgetful(Release::V0_11);
    let member = cluster.foreign_member("g", ["t"], [Assignor::Range]);
    sleep(SECOND).await;
    assert!(member.commit("t", 0, 3));
    sleep(MINUTE / 2).await;
    assert!(member.commit("t", 1, 4));
    sleep(MINUTE / 2).await;
    assert_eq!(cluster.group("g").committed("t"), [None, Some(4)]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_too_large_stores_nothing() {
    for (release, code) in [
        (Release::V2_8, ErrorCode::INVALID_COMMIT_OFFSET_SIZE),
        (Release::V4_4, ErrorCode::UNKNOWN_SERVER_ERROR),
    ] {
        let cluster = forgetful(release);
        let offsets = cluster.topic("__consumer_offsets");
        offsets.set_config("max.message.bytes", 1000);
        let mut peer = Peer::to(&cluster, 0).await;
        assert_eq!(peer.commit(&[0, 1]).await, [code, code]);
        assert_eq!(cluster.group("g").committed("t"), [None, None]);
        assert_eq!(peer.commit(&[1]).await, [ErrorCode::NONE]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_loses_its_offsets_and_takes_no_more() {
    let cluster = one_topic();
    let (group, mut peer) = (cluster.group("g"), Peer::to(&cluster, 0).await);
    group.commit_with("t", 0, 3, Some(7), "theirs");
    assert_eq!(group.commit_leader_epoch("t", 0), Some(7));
    cluster.topic("t").delete();
    let refused = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
    assert_eq!(peer.commit(&[0]).await, [refused]);
    cluster.topic("t").create(1);
    assert_eq!(group.committed("t"), [None]);
}

#[tokio::test(start_paused = true)]
async fn a_foreign_leader_falls_back_in_one_round_and_follows_new_partitions() {
    use Assignor::{CooperativeSticky, Range};
    let cluster = one_topic();
    let leader = cluster.foreign_member("g", ["t"], [CooperativeSticky, Range]);
    sleep(SECOND).await;
    assert_eq!((numbers(&leader), leader.is_leader()), (vec![0, 1], true));

    let eager = cluster.foreign_member("g", ["t"], [Range]);
    sleep(SECOND).await;
    assert_eq!([numbers(&leader), numbers(&eager)], [[0], [1]]);
    assert_eq!(cluster.group("g").generation(), 2);
    assert!(!leader.commit("t", 1, 9) && eager.commit("t", 1, 5));

    cluster.topic("t").grow_to(4);
    sleep(2 * SECOND).await;
    assert_eq!([numbers(&leader), numbers(&eager)], [[0, 1], [2, 3]]);
}

#[tokio::test(start_paused = true)]
async fn cooperative_foreign_members_hand_over_in_two_rounds() {
    let cluster = one_topic();
    let join = || cluster.foreign_member("g", ["t"], [Assignor::CooperativeSticky]);
    let first = join();
    sleep(SECOND).await;
    let second = join();
    sleep(3 * SECOND).await;
    assert_eq!([&first, &second].map(|m| m.partitions().len()), [1, 1]);
    assert_eq!(cluster.group("g").generation(), 3);
}
