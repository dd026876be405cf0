//! The monitor's states on the brokers whose answers differ.

use std::time::Duration;

use steady_kafka::admin::{Admin, LagMonitor, LagState, PartitionLag};
use steady_kafka::{Consumer, GroupProtocol, Producer, Record, Start};
use steady_kafka_integration_tests::{Cluster, PATIENCE, V0_9, V0_10_2, V2_8, V4_4, soon, unique};

use super::{connect, write};

fn monitor(admin: &Admin) -> LagMonitor {
    let monitor = LagMonitor::new(admin).interval(Duration::from_millis(200));
    monitor.stuck_after(Duration::from_secs(1))
}

/// Waits until the group's first partition is in `state`, and its records have been looked at.
async fn reaches(monitor: &mut LagMonitor, group: &str, state: LagState) -> PartitionLag {
    let first = |monitor: &LagMonitor| monitor.lag_of(group).ok()?.partitions().first().cloned();
    soon(&format!("{group} to be {state}"), async || {
        monitor.watch_for(Duration::from_millis(200)).await;
        first(monitor).is_some_and(|it| it.progress().state() == state)
    })
    .await;
    monitor.look().await;
    first(monitor).unwrap()
}

#[tokio::test]
async fn a_member_that_finishes_nothing_is_stuck_until_it_leaves() {
    let classic = [V4_4, V2_8, V0_10_2, V0_9].map(|it| (it, GroupProtocol::Classic));
    let cases = classic.into_iter().chain([(V4_4, GroupProtocol::Consumer)]);
    let cases = cases.map(async |(version, protocol)| {
        let kafka = Cluster::shared(version).await;
        let (topic, group) = (kafka.fresh_topic("stuck", 1).await, unique("stuck"));
        let (client, admin) = connect(kafka).await;
        write(kafka, &topic, 10).await;
        kafka.commit(&group, &topic, 0, 3).await;
        let consumer = Consumer::builder(&client, &*group, Start::Earliest).topic(&*topic);
        let consumer = consumer.protocol(protocol).join().await.unwrap();

        let mut monitor = monitor(&admin);
        let stuck = reaches(&mut monitor, &group, LagState::Stuck).await;
        assert_eq!(
            (stuck.lag(), stuck.owners().len()),
            (Some(7), 1),
            "{version}"
        );
        let age = stuck.progress().oldest_unread();
        assert_eq!(
            age.is_some_and(|it| it < PATIENCE * 3),
            version != V0_9,
            "{version}: {age:?}"
        );
        consumer.close(PATIENCE).await.unwrap();
        reaches(&mut monitor, &group, LagState::NoMembers).await;
    });
    futures::future::join_all(cases).await;
}

#[tokio::test]
async fn an_open_transaction_is_named_as_far_as_the_broker_tells_and_its_abort_leaves_no_backlog() {
    for (version, id_is_told) in [(V4_4, true), (V2_8, false)] {
        let kafka = Cluster::shared(version).await;
        let (topic, group) = (kafka.fresh_topic("open", 1).await, unique("open"));
        let (client, admin) = connect(kafka).await;
        write(kafka, &topic, 2).await;
        kafka.commit(&group, &topic, 0, 2).await;
        let consumer = Consumer::builder(&client, &*group, Start::Earliest).topic(&*topic);
        let _consumer = consumer.join().await.unwrap();
        let mut producer = Producer::builder(&client)
            .transactional(&group)
            .await
            .unwrap();
        let transaction = producer.begin().await.unwrap();
        transaction
            .send(Record::to(&topic).value("v"))
            .await
            .unwrap();

        let mut monitor = monitor(&admin).group(&group);
        let waiting = reaches(&mut monitor, &group, LagState::OpenTransaction).await;
        let open = waiting.transaction().unwrap();
        let producers = admin
            .describe_producers([waiting.partition().clone()])
            .await;
        let mut producers = producers.all().unwrap().into_values().flatten();
        let expected = producers.find(|it| it.transaction_start() == Some(2));
        assert_eq!(open.producer_id(), Some(expected.unwrap().id()));
        assert_eq!(open.transactional_id(), id_is_told.then_some(&*group));

        transaction.abort().await.unwrap();
        // This group has no member that would move its offset past the marker.
        let idle = unique("idle");
        kafka.commit(&idle, &topic, 0, 2).await;
        let done = reaches(&mut monitor.group(&idle), &idle, LagState::CaughtUp).await;
        assert_eq!(done.lag(), Some(2));
    }
}
