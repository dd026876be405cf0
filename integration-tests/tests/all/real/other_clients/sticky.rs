//! sarama keeps its sticky partitions only if the leader tells it what to claim in the next round.

use steady_kafka::Assignor;
use steady_kafka::admin::GroupKind;

use super::*;

/// This release makes sarama write version 2 of its subscription. By default it writes version 1.
const NEWER_SARAMA: Library = Library::Sarama(&["-assignor=sticky", "-release=4.0.0"]);

/// When a member joins, the others only lose partitions. When one leaves, they only gain.
#[track_caller]
fn assert_sticky(fewer_members: &Assignments, more_members: &Assignments) {
    for (member, larger_share) in fewer_members {
        assert!(
            more_members[member].is_subset(larger_share),
            "{member} was moved between {fewer_members:?} and {more_members:?}"
        );
    }
}

#[tokio::test]
async fn sarama_keeps_its_sticky_partitions_when_we_lead() {
    let group = Group::new(24).await;
    let _leader = (group.worker(group.classic_consumer(), &Handled::default())).await;
    group.balanced(1).await;
    let _older = group.peer(SARAMA_STICKY, "older").await;
    let _newer = group.peer(NEWER_SARAMA, "newer").await;
    let three = group.assignments(3).await;

    let visitor = group.peer(SARAMA_STICKY, "a-visitor").await;
    let four = group.assignments(4).await;
    assert_sticky(&three, &four);
    visitor.stop().await;
    assert_sticky(&group.assignments(3).await, &four);
}

#[tokio::test]
async fn we_keep_our_sticky_partitions_when_sarama_leads() {
    let group = Group::new(24).await;
    let _leader = group.peer(SARAMA_STICKY, "leader").await;
    group.balanced(1).await;
    let _ours = (group.worker(group.consumer(Start::Earliest), &Handled::default())).await;
    let two = group.assignments(2).await;

    let visitor = group.peer(SARAMA_STICKY, "a-visitor").await;
    let three = group.assignments(3).await;
    assert_sticky(&two, &three);
    visitor.stop().await;
    assert_sticky(&group.assignments(2).await, &three);
}

/// A broker refuses to convert a group whose assignments hold the user data that sarama needs.
#[tokio::test]
async fn a_live_sticky_group_without_sarama_can_move_to_the_consumer_protocol() {
    let (group, handled) = (Group::new(4).await, Handled::default());
    let sticky = group.classic_consumer().assignors([Assignor::Sticky]);
    let _old = group.worker(sticky, &handled).await;
    assert_eq!(group.balanced(1).await.kind(), GroupKind::Classic);
    let _new = group.peer(FRANZ_GO_KIP_848, "new").await;
    assert_eq!(group.balanced(2).await.kind(), GroupKind::Consumer);
}
