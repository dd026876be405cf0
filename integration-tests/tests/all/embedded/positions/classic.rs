//! Classic groups with static members, and with members of other clients.

use steady_kafka::{Assignor, Event, GroupProtocol};
use steady_kafka_integration_tests::soon;
use steady_kafka_testkit::{Api, Fault};

use super::*;

async fn classic(cluster: &TestCluster) -> ConsumerBuilder {
    let builder = Consumer::builder(&cluster.client().await, "g", Start::Earliest);
    builder.protocol(GroupProtocol::Classic)
}

#[tokio::test(start_paused = true)]
async fn a_static_member_that_restarts_reads_what_it_now_subscribes_to() {
    let cases: [(&[&str], &[&str]); 3] = [
        (&["t"], &["grown", "old"]),
        (&["new"], &["new"]),
        (&["new", "t"], &["grown", "new", "old"]),
    ];
    for release in RELEASES {
        for (topics, expected) in cases {
            let cluster = cluster(release, 1);
            run(classic(&cluster).await.instance_id("a").topic("t")).await;
            cluster.topic("t").grow_to(2);
            cluster.topic("new").create(1);
            for (topic, index, value) in [("t", 0, "old"), ("t", 1, "grown"), ("new", 0, "new")] {
                cluster.partition(topic, index).append([value]);
            }
            let again = classic(&cluster).await.instance_id("a").topics(topics);
            assert_eq!(run(again).await, expected, "{release:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_leader_that_has_restarted_notices_later_partitions() {
    for release in RELEASES {
        let cluster = cluster(release, 1);
        run(classic(&cluster).await.instance_id("a").topic("t")).await;
        let generation = cluster.group("g").generation();
        let again = classic(&cluster).await.instance_id("a").topic("t");
        let mut again = again.join().await.unwrap();
        sleep(10 * SECOND).await;
        assert_eq!(cluster.group("g").generation(), generation);
        cluster.topic("t").grow_to(2);
        cluster.partition("t", 1).append(["grown"]);
        sleep(60 * SECOND).await;
        assert_eq!(drain(&mut again).await.0, ["grown"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_group_keeps_its_protocol() {
    let cluster = cluster(Release::V4_4, 1);
    run(classic(&cluster).await.topic("t")).await;
    let _default = member(&cluster, Start::Earliest).await.join().await;
    sleep(SECOND).await;
    assert_eq!(cluster.group("g").protocol(), Some(GroupProtocol::Classic));
}

/// Two members with default assignors, each with one record of a six-partition topic in its hands.
async fn two_at_work(cluster: &TestCluster) -> Vec<(Consumer, steady_kafka::Delivery)> {
    let mut members = Vec::new();
    for _ in 0..2 {
        members.push(classic(cluster).await.topic("t").join().await.unwrap());
    }
    sleep(60 * SECOND).await;
    (0..6).for_each(|index| cluster.partition("t", index).append(numbers(0..10)));
    let mut working = Vec::new();
    for mut member in members {
        let held = member.recv().await.unwrap().unwrap();
        working.push((member, held));
    }
    working
}

#[tokio::test(start_paused = true)]
async fn a_group_that_another_client_turns_eager_waits_for_the_work_in_our_hands() {
    let java = [Assignor::Range, Assignor::CooperativeSticky];
    // The newcomers either know no cooperative assignor, or outvote it.
    for (newcomers, assignors) in [(1, &java[..1]), (2, &java[..])] {
        let cluster = cluster(Release::V2_8, 6);
        let leader = cluster.foreign_member("g", ["t"], java);
        soon("a leader", async || leader.is_leader()).await;
        let working = two_at_work(&cluster).await;
        let join = |_| cluster.foreign_member("g", ["t"], assignors.to_vec());
        let others: Vec<_> = (0..newcomers).map(join).collect();
        sleep(30 * SECOND).await;
        assert!(others.iter().all(|other| other.partitions().is_empty()));
        let (_members, held): (Vec<_>, Vec<_>) = working.into_iter().unzip();
        held.into_iter().for_each(steady_kafka::Delivery::ack);
        soon("the rebalance", async || !others[0].partitions().is_empty()).await;
        let committed = cluster.group("g").committed("t").into_iter().flatten();
        assert_eq!(committed.sum::<i64>(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_committed_for_partitions_that_a_late_eager_member_has_taken() {
    let cluster = cluster(Release::V2_8, 6);
    let mut ours = classic(&cluster).await.topic("t").join().await.unwrap();
    (0..6).for_each(|index| cluster.partition("t", index).append(numbers(0..10)));
    let mut held = Vec::new();
    for _ in 0..60 {
        held.push(ours.recv().await.unwrap().unwrap());
    }
    // The eager member enters between the probe and the join.
    cluster.inject(Fault::delay_reply(Api::JOIN_GROUP, 10 * SECOND));
    cluster.topic("t").grow_to(8);
    (cluster.wait_until("the probe", || cluster.pending_faults() == 0)).await;
    let eager = cluster.foreign_member("g", ["t"], [Assignor::Range]);
    let event = ours.next_event().await.unwrap();
    assert!(matches!(event, Some(Event::Lost(_))), "{event:?}");
    soon("the rebalance", async || !eager.partitions().is_empty()).await;
    let theirs: Vec<_> = eager.partitions().iter().map(|p| p.partition()).collect();
    assert!(theirs.iter().all(|&index| eager.commit("t", index, 0)));
    held.into_iter().for_each(steady_kafka::Delivery::ack);
    sleep(60 * SECOND).await;
    let expected = (0..6).map(|index| Some(if theirs.contains(&index) { 0 } else { 10 }));
    assert_eq!(
        cluster.group("g").committed("t")[..6],
        Vec::from_iter(expected)
    );
}
