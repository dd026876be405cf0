//! No broker is sent what it does not understand, whatever its neighbours are.

use steady_kafka::{Consumer, Producer, Record, Start};
use steady_kafka_integration_tests::soon;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};

use crate::consuming::*;

#[tokio::test(start_paused = true)]
async fn partitions_and_coordinators_move_between_brokers_of_every_age() {
    let releases = [
        Release::V0_9,
        Release::V4_4,
        Release::V0_10_2,
        Release::V2_8,
        Release::V0_11,
    ];
    let builder = TestCluster::builder().brokers(5).replicas(5).topic("t", 1);
    let cluster = (0..)
        .zip(releases)
        .fold(builder, |b, (id, r)| b.broker_release(id, r))
        .build();
    let (client, handled) = (cluster.client().await, Handled::default());
    let producer = Producer::builder(&client).build().unwrap();
    let consumer = Consumer::builder(&client, "g", Start::Earliest)
        .topic("t")
        .join()
        .await
        .unwrap();
    let worker = Worker::start(consumer, SECOND / 100, &handled);
    for n in 0..15 {
        cluster.partition("t", 0).move_leader(n * 2 % 5);
        cluster.group("g").offsets_partition().move_leader(n % 5);
        producer
            .send(Record::to("t").value(&n.to_string()))
            .await
            .unwrap();
        soon("the commit", async || {
            cluster.group("g").committed("t") == [Some(n as i64 + 1)]
        })
        .await;
    }
    worker.stop().await;
    assert_eq!(handled.values(), numbers(0..15));
    assert_eq!(cluster.misunderstood(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_address_can_change_its_version_in_either_direction() {
    let cluster = TestCluster::builder()
        .topic("t", 1)
        .release(Release::V0_9)
        .build();
    let consumer = Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t");
    let mut consumer = consumer.join().await.unwrap();
    for (n, release) in [
        Release::V2_8,
        Release::V0_9,
        Release::V4_4,
        Release::V0_10_2,
    ]
    .into_iter()
    .enumerate()
    {
        cluster.broker(0).restart_as(release);
        cluster.partition("t", 0).append([n.to_string()]);
        assert_eq!(take(&mut consumer, 1).await, [n.to_string()]);
    }
    assert_eq!(cluster.misunderstood(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_goes_unanswered_proves_nothing() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.inject(Fault::lose_reply(Api::METADATA).times(2));
    cluster.inject(Fault::delay_reply(Api::METADATA, 25 * SECOND));
    let producer = Producer::builder(&cluster.client().await).build().unwrap();
    producer
        .send(Record::to("t").value("v").header("needs", "0.11"))
        .await
        .unwrap();
    assert_eq!(cluster.topic("t").records()[0].headers().len(), 1);
}
