//! Members whose subscription changes while they run.

use steady_kafka::{
    Assignor, Consumer, ConsumerBuilder, ErrorKind, Event, GroupProtocol, Reader, Start,
};
use steady_kafka_consumer_group::testing::subscribe_from_earliest;
use steady_kafka_integration_tests::in_time;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::{sleep, timeout};

use crate::consuming::*;

/// Eager, cooperative, and KIP-848.
const KINDS: [(Release, &[Assignor]); 4] = [
    (Release::V0_9, &[Assignor::Range]),
    (Release::V2_8, &[Assignor::Range]),
    (Release::V2_8, &[]),
    (Release::V4_4, &[]),
];

/// Topic `t` has the values 0 to 3, and `u` has 4 to 7.
fn filled(release: Release) -> TestCluster {
    let builder = TestCluster::builder().release(release);
    let cluster = builder.topic("t", 2).topic("u", 2).build();
    let partitions = [("t", 0), ("t", 1), ("u", 0), ("u", 1)];
    for (n, (topic, index)) in partitions.into_iter().enumerate() {
        (cluster.partition(topic, index)).append(numbers(2 * n..2 * n + 2));
    }
    cluster
}

async fn member(cluster: &TestCluster, start: Start) -> ConsumerBuilder {
    Consumer::builder(&cluster.client().await, "g", start)
}

async fn join(cluster: &TestCluster, assignors: &[Assignor], topics: &[&str]) -> Consumer {
    let member = member(cluster, Start::Earliest).await.topics(topics);
    member.assignors(assignors.to_vec()).join().await.unwrap()
}

async fn assert_silent(consumer: &mut Consumer) {
    let received = timeout(60 * SECOND, consumer.recv()).await;
    assert!(received.is_err(), "{received:?}");
    assert_eq!(consumer.control().health().problems().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn topics_come_and_go_without_a_record_being_repeated() {
    for (release, assignors) in KINDS {
        let cluster = filled(release);
        let mut consumer = join(&cluster, assignors, &["t"]).await;
        let control = consumer.control();
        assert_eq!(sorted(take(&mut consumer, 4).await), numbers(0..4));
        control.subscribe("u").await.unwrap();
        assert_eq!(sorted(take(&mut consumer, 4).await), numbers(4..8));

        for topic in ["t", "u"] {
            control.unsubscribe(topic).await.unwrap();
        }
        cluster.partition("t", 0).append(["8"]);
        assert_silent(&mut consumer).await;
        assert_eq!(cluster.group("g").members()[0].partitions(), []);
        assert_eq!(cluster.group("g").committed("u"), [Some(2); 2]);

        control.subscribe("t").await.unwrap();
        assert_eq!(take(&mut consumer, 1).await, ["8"]);
        assert_silent(&mut consumer).await;
        consumer.close(DEADLINE).await.unwrap();
        assert_eq!(cluster.misunderstood(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsubscribed_topic_is_drained_and_committed_before_another_member_gets_it() {
    for (release, assignors) in KINDS {
        let (cluster, handled) = (filled(release), Handled::default());
        let mut consumer = join(&cluster, assignors, &["u"]).await;
        take(&mut consumer, 3).await;
        let last = consumer.recv().await.unwrap().unwrap();
        consumer.control().unsubscribe("u").await.unwrap();
        assert!(last.is_revoked());

        let other = join(&cluster, assignors, &["u"]).await;
        let other = Worker::start(other, SECOND, &handled);
        sleep(15 * SECOND).await;
        last.ack();
        (cluster.wait_until("the handover", || other.partitions().len() == 2)).await;
        assert_silent(&mut consumer).await;
        assert_eq!(handled.values(), [""; 0], "{release:?} {assignors:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_taken_back_before_the_group_has_heard_is_read_on() {
    for (release, assignors) in KINDS {
        let cluster = filled(release);
        let mut consumer = join(&cluster, assignors, &["t"]).await;
        take(&mut consumer, 4).await;
        for api in [Api::JOIN_GROUP, Api::CONSUMER_GROUP_HEARTBEAT] {
            cluster.inject(Fault::lose_request(api));
        }
        consumer.control().unsubscribe("t").await.unwrap();
        consumer.control().subscribe("t").await.unwrap();
        cluster.partition("t", 1).append(["8"]);
        let next = timeout(600 * SECOND, consumer.recv()).await;
        assert_eq!(text(&next.unwrap().unwrap().unwrap()), "8");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_does_not_bring_back_an_unsubscribed_topic() {
    for release in [Release::V2_8, Release::V4_4] {
        let cluster = filled(release);
        let builder = member(&cluster, Start::Earliest).await.pattern("t.*");
        let mut consumer = builder.join().await.unwrap();
        let control = consumer.control();
        take(&mut consumer, 4).await;
        control.unsubscribe("t").await.unwrap();
        control.subscribe("u").await.unwrap();
        cluster.partition("t", 0).append(["9"]);
        cluster.topic("t2").create(1);
        cluster.partition("t2", 0).append(["8"]);
        sleep(70 * SECOND).await;
        assert_eq!(sorted(take(&mut consumer, 5).await), numbers(4..9));
        assert_silent(&mut consumer).await;
        control.subscribe("t").await.unwrap();
        assert_eq!(take(&mut consumer, 1).await, ["9"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_refused_or_changes_nothing_causes_no_rebalance() {
    const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
    let cluster = filled(Release::V2_8);
    let mut consumer = join(&cluster, &[], &["t"]).await;
    let control = consumer.control();
    take(&mut consumer, 4).await;
    let before = control.identity().unwrap();
    cluster.inject(Fault::topic_error(Api::METADATA, "u", TOPIC_AUTHORIZATION_FAILED).always());
    let refusals = [
        (control.subscribe("absent").await, ErrorKind::UnknownTopic),
        (control.subscribe("u").await, ErrorKind::Denied),
        (control.unsubscribe("u").await, ErrorKind::UnknownTopic),
    ];
    for (result, kind) in refusals {
        assert_eq!(result.unwrap_err().kind(), kind);
    }
    control.subscribe("a b").await.unwrap_err();
    control.subscribe("t").await.unwrap();
    assert_silent(&mut consumer).await;
    assert_eq!(control.identity(), Some(before));

    consumer.close(DEADLINE).await.unwrap();
    let closed = control.subscribe("t").await.unwrap_err();
    assert_eq!(closed.kind(), ErrorKind::Closed);
    let reader = Reader::builder(&cluster.client().await).topic("t");
    let reader = reader.open().await.unwrap();
    let refused = reader.control().subscribe("t").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn from_the_end_an_added_topic_skips_nothing_that_was_written_after_subscribing() {
    let cluster = filled(Release::V2_8);
    sleep(SECOND).await;
    let builder = member(&cluster, Start::Latest).await.topic("t");
    let mut consumer = builder.join().await.unwrap();
    assert_silent(&mut consumer).await;
    cluster.inject(Fault::delay_request(Api::JOIN_GROUP, 5 * SECOND).times(2));
    consumer.control().subscribe("u").await.unwrap();
    cluster.partition("u", 0).append(["8"]);
    sleep(SECOND).await;
    cluster.partition("t", 0).append(["9"]);
    assert_eq!(sorted(take(&mut consumer, 2).await), numbers(8..10));
    assert_silent(&mut consumer).await;
}

#[tokio::test(start_paused = true)]
async fn an_added_topic_does_not_start_at_the_offsets_of_an_earlier_one_of_its_name() {
    for release in [Release::V2_8, Release::V4_4] {
        let cluster = filled(release);
        for (topic, index) in [("t", 0), ("t", 1), ("u", 0), ("u", 1)] {
            cluster.group("g").commit(topic, index, 2);
        }
        // For a topic without offsets, the member reads all that the group has.
        cluster.topic("v").create(1);
        let builder = member(&cluster, Start::Latest).await.topics(["t", "v"]);
        let mut consumer = builder.join().await.unwrap();
        assert_silent(&mut consumer).await;
        cluster.topic("u").delete();
        cluster.topic("u").create(2);
        consumer.control().subscribe("u").await.unwrap();
        cluster.partition("u", 0).append(numbers(8..11));
        assert_eq!(take(&mut consumer, 1).await, ["8"], "{release:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_topics_start_at_their_beginning_whatever_the_start_and_the_subscription() {
    for (release, assignors) in &KINDS[1..] {
        for start in [Start::Latest, Start::Committed] {
            for (pattern, is_late) in [("t", false), ("t", true), (".", false), (".", true)] {
                let cluster = filled(*release);
                (0..2).for_each(|index| cluster.group("g").commit("t", index, 2));
                sleep(SECOND).await;
                cluster.partition("t", 0).append(["8"]);
                cluster.group("g").commit("t", 0, 3);
                let builder = member(&cluster, start).await.pattern(pattern);
                let mut consumer = builder.assignors(assignors.to_vec()).join().await.unwrap();
                if is_late {
                    sleep(30 * SECOND).await;
                }
                let control = consumer.control();
                (subscribe_from_earliest(&control, vec!["u".into()]).await).unwrap();
                assert_eq!(sorted(take(&mut consumer, 4).await), numbers(4..8));
                let refused = control.unsubscribe("u").await.unwrap_err();
                assert_eq!(refused.kind(), ErrorKind::Config);
                assert_silent(&mut consumer).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_added_at_the_start_costs_no_rebalance() {
    for (release, assignors) in KINDS {
        let cluster = filled(release);
        cluster.inject(Fault::delay_reply(Api::METADATA, SECOND / 2).always());
        let mut consumer = join(&cluster, assignors, &["t"]).await;
        consumer.control().subscribe("u").await.unwrap();
        let Some(Event::Assigned(first)) = consumer.next_event().await.unwrap() else {
            panic!("the first event is not an assignment");
        };
        assert_eq!(first.partitions().len(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_join_that_waits_for_the_others_takes_the_added_topic_along() {
    let cluster = filled(Release::V2_8);
    let mut slow = join(&cluster, &[Assignor::Range], &["t"]).await;
    let held = slow.recv().await.unwrap().unwrap();
    let generation = cluster.group("g").generation();
    let mut consumer = join(&cluster, &[Assignor::Range], &["t"]).await;
    sleep(5 * SECOND).await;
    consumer.control().subscribe("u").await.unwrap();
    sleep(5 * SECOND).await;
    held.ack();
    take(&mut consumer, 5).await;
    sleep(30 * SECOND).await;
    assert_eq!(cluster.group("g").generation(), generation + 1);
}

#[tokio::test(start_paused = true)]
async fn stopping_at_the_end_follows_the_subscription() {
    for (release, assignors) in KINDS {
        let cluster = filled(release);
        let builder = member(&cluster, Start::Earliest).await.topic("t");
        let builder = builder.assignors(assignors.to_vec()).stop_at_end();
        let mut consumer = builder.join().await.unwrap();
        let mut values = take(&mut consumer, 1).await;
        consumer.control().subscribe("u").await.unwrap();
        consumer.control().unsubscribe("t").await.unwrap();
        while let Some(delivery) = in_time("the end", consumer.recv()).await.unwrap() {
            values.push(text(&delivery));
            delivery.ack();
        }
        assert_eq!(sorted(values)[1..], numbers(4..8));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_knows_its_id_and_generation_while_it_is_in_its_group() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let cluster = filled(Release::V4_4);
        let builder = member(&cluster, Start::Earliest).await.topic("t");
        let mut consumer = builder.protocol(protocol).join().await.unwrap();
        let (control, group) = (consumer.control(), cluster.group("g"));
        assert_eq!(control.identity(), None);
        take(&mut consumer, 4).await;
        let first = control.identity().unwrap();
        assert_eq!(first.member_id(), group.members()[0].id());
        assert_eq!(first.generation(), group.generation());

        control.subscribe("u").await.unwrap();
        take(&mut consumer, 4).await;
        assert!(control.identity().unwrap().generation() > first.generation());
        consumer.close(DEADLINE).await.unwrap();
        assert_eq!(control.identity(), None);
    }
}
