//! Commits that come late, and rebalances that come at a bad moment.

use std::time::Duration;

use steady_kafka::{Assignor, Consumer, ErrorKind, Position, Start, TopicPartition};
use steady_kafka_integration_tests::{soon, within};
use steady_kafka_protocol::messages::*;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, code};
use tokio::time::sleep;

use super::proxy::Proxy;
use super::*;
use crate::consuming::*;

async fn join(cluster: &TestCluster) -> Consumer {
    member(&cluster.client().await).join().await.unwrap()
}

fn committed(cluster: &TestCluster) -> Option<i64> {
    cluster.group("g").committed("t")[0]
}

#[tokio::test(start_paused = true)]
async fn a_slow_commit_is_not_overtaken_and_one_that_was_given_up_is_written_over() {
    for delay in [10 * SECOND, 100 * SECOND] {
        let cluster = filled(Release::V2_8, 30);
        let mut consumer = join(&cluster).await;
        take(&mut consumer, 5).await;
        consumer.control().commit().await.unwrap();
        cluster.inject(Fault::delay_request(Api::OFFSET_COMMIT, delay));
        take(&mut consumer, 5).await;
        soon("the commit to leave", async || {
            cluster.pending_faults() == 0
        })
        .await;
        take(&mut consumer, 20).await;
        sleep(delay + 30 * SECOND).await;
        assert_eq!(committed(&cluster), Some(30), "{delay:?}");
    }
}

/// A member that has committed 30, just after a commit of 10 that it gave up has landed.
async fn moved_back(cluster: &TestCluster) -> Consumer {
    let builder = member(&cluster.client().await).assignors([Assignor::Range]);
    let mut consumer = builder.join().await.unwrap();
    take(&mut consumer, 5).await;
    consumer.control().commit().await.unwrap();
    cluster.inject(Fault::delay_request(Api::OFFSET_COMMIT, 55 * SECOND));
    take(&mut consumer, 5).await;
    (cluster.wait_until("the commit to leave", || cluster.pending_faults() == 0)).await;
    take(&mut consumer, 20).await;
    for offset in [30, 10] {
        (cluster.wait_until("a commit", || committed(cluster) == Some(offset))).await;
    }
    consumer
}

#[tokio::test(start_paused = true)]
async fn an_explicit_commit_writes_over_one_that_landed_late() {
    let cluster = filled(Release::V2_8, 30);
    let consumer = moved_back(&cluster).await;
    let refusal = Fault::error(Api::OFFSET_COMMIT, code::REBALANCE_IN_PROGRESS);
    cluster.inject(refusal.times(2));
    consumer.control().commit().await.unwrap();
    assert_eq!(committed(&cluster), Some(30));
}

#[tokio::test(start_paused = true)]
async fn closing_writes_over_a_commit_that_landed_late() {
    let cluster = filled(Release::V2_8, 30);
    moved_back(&cluster).await.close(DEADLINE).await.unwrap();
    assert_eq!(committed(&cluster), Some(30));
}

#[tokio::test(start_paused = true)]
async fn a_handover_writes_over_a_commit_that_landed_late() {
    let cluster = filled(Release::V2_8, 30);
    let _members = (moved_back(&cluster).await, join(&cluster).await);
    sleep(60 * SECOND).await;
    assert_eq!(cluster.group("g").members().len(), 2);
    assert_eq!(committed(&cluster), Some(30));
}

#[tokio::test(start_paused = true)]
async fn a_seek_back_to_the_committed_offset_undoes_a_commit_that_is_not_answered_yet() {
    // The second outlasts the request timeout.
    for delay in [5 * SECOND, 100 * SECOND] {
        let cluster = filled(Release::V2_8, 30);
        let mut consumer = join(&cluster).await;
        take(&mut consumer, 5).await;
        consumer.control().commit().await.unwrap();
        cluster.inject(Fault::delay_reply(Api::OFFSET_COMMIT, delay));
        take(&mut consumer, 5).await;
        (cluster.wait_until("the commit", || committed(&cluster) == Some(10))).await;
        let partition = TopicPartition::new("t", 0);
        consumer.control().seek(&partition, 5).unwrap();
        consumer.close(60 * SECOND).await.unwrap();
        assert_eq!(committed(&cluster), Some(5), "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_seek_that_is_slow_to_find_its_offset_undoes_an_unanswered_commit_too() {
    let cluster = filled(Release::V2_8, 30);
    let mut consumer = join(&cluster).await;
    (cluster.wait_until("the start", || committed(&cluster) == Some(0))).await;
    cluster.inject(Fault::delay_reply(Api::OFFSET_COMMIT, 100 * SECOND));
    take(&mut consumer, 10).await;
    (cluster.wait_until("the commit", || committed(&cluster) == Some(10))).await;
    // The look-up ends after the commit has timed out.
    sleep(20 * SECOND).await;
    cluster.inject(Fault::delay_reply(Api::LIST_OFFSETS, 20 * SECOND));
    let partition = TopicPartition::new("t", 0);
    (consumer.control().seek(&partition, Position::Beginning)).unwrap();
    consumer.close(120 * SECOND).await.unwrap();
    assert_eq!(committed(&cluster), Some(0));
}

#[tokio::test(start_paused = true)]
async fn closing_fails_if_it_cannot_write_over_a_commit_that_landed_late() {
    let cluster = filled(Release::V2_8, 30);
    let consumer = moved_back(&cluster).await;
    let refusal = Fault::error(Api::OFFSET_COMMIT, code::COORDINATOR_LOAD_IN_PROGRESS);
    cluster.inject(refusal.times(1000));
    let error = consumer.close(DEADLINE).await.unwrap_err();
    assert!(error.to_string().contains("uncommitted"), "{error}");
    assert_eq!(committed(&cluster), Some(10));
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_from_an_earlier_assignment_does_not_rewind_the_group() {
    let cluster = filled(Release::V2_8, 30);
    let client = cluster.client().await;
    let mut first = member(&client)
        .max_poll_interval(10 * SECOND)
        .join()
        .await
        .unwrap();
    let held = first.recv().await.unwrap().unwrap();
    soon("it to step aside", async || {
        cluster.group("g").members().is_empty()
    })
    .await;
    let mut second = join(&cluster).await;
    take(&mut second, 30).await;
    second.close(DEADLINE).await.unwrap();

    held.ack();
    cluster.partition("t", 0).append(["30"]);
    assert_eq!(take(&mut first, 1).await, ["30"]);
    first.close(DEADLINE).await.unwrap();
    assert_eq!(committed(&cluster), Some(31));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_leaves_a_partition_out_is_taken_neither_for_no_offset_nor_for_a_commit() {
    let cluster = filled(Release::V2_8, 30);
    cluster.group("g").commit("t", 0, 12);
    let (proxy, mut fetches, mut commits) = (Proxy::to(&cluster), 0..3, 0..3);
    proxy.rewrite::<OffsetFetchRequest>(move |_, reply| {
        reply.topics.retain(|_| fetches.next().is_none())
    });
    proxy.rewrite::<OffsetCommitRequest>(move |_, reply| {
        reply.topics.retain(|_| commits.next().is_none())
    });
    let mut consumer = member(&proxy.client().await).join().await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, ["12"]);
    consumer.control().commit().await.unwrap();
    assert_eq!(
        [Api::OFFSET_FETCH, Api::OFFSET_COMMIT].map(|api| count(&cluster, api)),
        [4, 4]
    );
}

#[tokio::test(start_paused = true)]
async fn a_commit_leaves_its_retention_to_the_broker() {
    for release in [Release::V0_9, Release::V0_11] {
        let cluster = filled(release, 1);
        let proxy = Proxy::to(&cluster);
        let mut consumer = member(&proxy.client().await).join().await.unwrap();
        take(&mut consumer, 1).await;
        consumer.close(DEADLINE).await.unwrap();
        let last = proxy.asked::<OffsetCommitRequest>().pop().unwrap();
        assert!((2..=4).contains(&last.version), "no such field");
        assert_eq!(last.request.retention_time_ms, -1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_member_notices_that_the_log_diverged_below_the_commit() {
    let cluster = filled(Release::V4_4, 100);
    let mut first = join(&cluster).await;
    take(&mut first, 100).await;
    first.close(DEADLINE).await.unwrap();
    cluster.partition("t", 0).truncate(70);
    cluster.partition("t", 0).append(numbers(1000..1050));
    let error = join(&cluster).await.recv().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Gap);
    assert!(error.to_string().contains("offsets 70 to 99"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_join_waits_for_a_slow_member_far_past_the_request_timeout() {
    let cluster = filled(Release::V2_8, 1);
    let eager = |client| member(&client).assignors([Assignor::Range]).join();
    let mut slow = eager(cluster.client().await).await.unwrap();
    let held = slow.recv().await.unwrap().unwrap();
    let _newcomer = eager(cluster.client().await).await.unwrap();
    sleep(SECOND).await;
    let joins = count(&cluster, Api::JOIN_GROUP);
    sleep(200 * SECOND).await;
    assert_eq!(count(&cluster, Api::JOIN_GROUP), joins);
    held.ack();
    let group = cluster.group("g");
    soon("the rebalance to end", async || {
        group.is_stable() && group.members().len() == 2
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn partitions_that_are_kept_through_a_rebalance_start_though_it_interrupted_their_look_up() {
    let builder = TestCluster::builder().release(Release::V2_8);
    let (cluster, handled) = (builder.topic("t", 4).build(), Handled::default());
    (0..4).for_each(|index| cluster.partition("t", index).append([index.to_string()]));
    cluster.inject(Fault::delay_reply(Api::OFFSET_FETCH, 2 * SECOND));
    let proxy = Proxy::to(&cluster);
    // No offset is told until the second member is in.
    proxy.rewrite::<OffsetFetchRequest>(|_, reply| reply.topics.clear());
    let start = async || {
        let consumer = member(&proxy.client().await).join().await.unwrap();
        Worker::start(consumer, Duration::ZERO, &handled)
    };
    let _first = start().await;
    soon("the look-up", async || cluster.pending_faults() == 0).await;
    let _second = start().await;
    let shares = || {
        cluster
            .group("g")
            .members()
            .into_iter()
            .map(|m| m.partitions().len())
    };
    soon("the rebalance", async || shares().eq([2, 2])).await;
    assert_eq!(handled.count(), 0);
    proxy.heal();
    soon("every partition", async || {
        sorted(handled.values()) == numbers(0..4)
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_assigns_and_watches_a_topic_that_only_another_member_reads() {
    let cluster = filled(Release::V2_8, 1);
    cluster.topic("theirs").create(1);
    let mut leader = join(&cluster).await;
    take(&mut leader, 1).await;
    let other = Consumer::builder(&cluster.client().await, "g", Start::Earliest);
    let handled = Handled::default();
    let _other = Worker::start(
        other.topic("theirs").join().await.unwrap(),
        Duration::ZERO,
        &handled,
    );
    for index in 0..2 {
        if index > 0 {
            cluster.topic("theirs").grow_to(index + 1);
        }
        cluster
            .partition("theirs", index)
            .append([index.to_string()]);
        within(200 * SECOND, "the record", async || {
            handled.count() > index as usize
        })
        .await;
    }
}
