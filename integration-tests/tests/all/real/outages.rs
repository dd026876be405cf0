//! The four outages on real brokers, shortened.

use std::time::Duration;

use steady_kafka::{Client, Consumer, Event, ProblemKind, Producer, Reader, Record, Start};
use steady_kafka_integration_tests::*;

use super::consumer::connect;
use crate::consuming::*;

const SPREAD: [&str; 4] = [
    "-X",
    "sticky.partitioning.linger.ms=0",
    "-X",
    "batch.size=16384",
];

#[tokio::test]
async fn a_slow_or_cut_link_still_delivers_and_a_dead_one_is_reported() {
    let kafka = Cluster::builder(V4_4).relayed().start().await;
    let topic = kafka.topic("t").partitions(3).create().await;
    let lines: Vec<_> = (0..30_000).map(|n| format!("{n:0>100}")).collect();
    kafka.kcat().args(SPREAD).produce(&topic, &lines).await;
    // The offsets topic is made now, and not within the time that joining has.
    kafka.committed("g", "t").await;

    // A single batch takes as long as the timeout, and all of them take minutes.
    let client = Client::builder()
        .bootstrap(kafka.bootstrap())
        .request_timeout(2 * SECOND);
    let client = client.connect().await.unwrap();
    kafka.relay(0).set_rate(Some(8000));
    kafka.relay(0).set_delay(Duration::from_millis(50));
    let consumer = Consumer::builder(&client, "g", Start::Earliest).topic("t");
    let handled = Handled::default();
    let worker = Worker::start(consumer.join().await.unwrap(), Duration::ZERO, &handled);
    let committed = async || kafka.committed("g", "t").await;
    soon("commits on every partition", async || {
        committed().await.iter().all(|&o| o > Some(0))
    })
    .await;
    assert!(handled.count() < lines.len() / 2, "the link was not thin");

    kafka.relay(0).stall();
    problem(&worker.control, ProblemKind::BrokerUnreachable).await;
    kafka.relay(0).heal();
    kafka.relay(0).cut_after(Some(100_000));
    soon("every record", async || {
        committed().await.iter().flatten().sum::<i64>() == 30_000
    })
    .await;
    assert_eq!(sorted(handled.values()), lines);
}

#[tokio::test]
async fn a_dead_offsets_partition_is_named_and_other_groups_work() {
    let kafka = Cluster::builder(V4_4)
        .size(2)
        .property("offsets.topic.replication.factor", 1)
        .start()
        .await;
    let topic = kafka.topic("t").assignment(&[&[0]]).create().await;
    kafka.kcat().produce(&topic, ["0"]).await;
    let mut groups = [None, None];
    for name in (0..50).map(|n| format!("grüppe-{n}")) {
        let broker = kafka.coordinator(&name).await;
        groups[broker as usize] = Some(name);
    }
    let [lucky, unlucky] = groups.map(Option::unwrap);
    kafka.terminate(1).await;
    soon("the broker to be missed", async || {
        kafka.leaders("__consumer_offsets").await.contains(&None)
    })
    .await;
    let client = Client::builder()
        .bootstrap(kafka.address(0))
        .connect_timeout(8 * SECOND);
    let client = client.connect().await.unwrap();
    let join = |client: &Client, group: &str| {
        Consumer::builder(client, group, Start::Earliest)
            .topic("t")
            .join()
    };

    let error = join(&client, &unlucky).await.unwrap_err();
    let index = error.partition().unwrap();
    assert_eq!(
        kafka.leaders("__consumer_offsets").await[index as usize],
        None
    );
    let expected =
        format!("__consumer_offsets partition {index} has no leader (its only replica, broker 1");
    assert!(error.to_string().contains(&expected), "{error}");
    let client = connect(&kafka).await;
    assert_eq!(
        take(&mut join(&client, &lucky).await.unwrap(), 1).await,
        ["0"]
    );
    let mut reader = Reader::builder(&client).topic("t").open().await.unwrap();
    assert_eq!(read(&mut reader, 1).await, ["0"]);
}

#[tokio::test]
async fn a_0_9_broker_hears_nothing_that_it_lacks_and_is_followed_through_an_upgrade() {
    let kafka = Cluster::builder(V0_9).size(2).relayed();
    let kafka = kafka.property("inter.broker.protocol.version", "0.9.0");
    let kafka = kafka
        .property("log.message.format.version", "0.9.0")
        .start()
        .await;
    let topic = kafka.topic("t").assignment(&[&[0, 1]]).create().await;
    let (client, handled) = (connect(&kafka).await, Handled::default());
    let producer = Producer::builder(&client).build().unwrap();
    let consumer = Consumer::builder(&client, "g", Start::Earliest).topic("t");
    let worker = Worker::start(consumer.join().await.unwrap(), Duration::ZERO, &handled);
    let pass_one = async |n: i64| {
        let value = n.to_string();
        let stored = producer.send(Record::to(&topic).value(&value)).await;
        let end = stored.unwrap().offset().map(|offset| offset + 1);
        soon("its commit", async || {
            kafka.committed("g", "t").await == [end]
        })
        .await;
    };
    pass_one(0).await;
    kafka.terminate(0).await;
    pass_one(1).await;
    kafka.restart_as(0, V0_10_2).await;
    soon("the replica", async || {
        kafka.in_sync("t").await[0].len() == 2
    })
    .await;
    soon("the offsets' replicas", async || {
        kafka
            .in_sync("__consumer_offsets")
            .await
            .iter()
            .all(|replicas| replicas.len() == 2)
    })
    .await;
    pass_one(2).await;
    kafka.terminate(1).await;
    pass_one(3).await;
    worker.stop().await;
    // These brokers have no idempotence, so a retry may store a record twice.
    let mut values = handled.values();
    values.dedup();
    assert_eq!(values, numbers(0..4));

    let ours = |broker| {
        kafka
            .relay(broker)
            .requests()
            .into_iter()
            .filter(|r| r.client_id == "steady-kafka")
    };
    let newest = |key| match key {
        0 | 1 | 3 | 9 => 1,
        8 => 2,
        _ => 0,
    };
    assert!(ours(1).all(|request| request.key <= 16 && request.version <= newest(request.key)));
    assert!(ours(0).any(|request| (request.key, request.version) == (1, 3)));
    assert!(!kafka.log(1).contains("ArrayIndexOutOfBounds"));
}

#[tokio::test]
async fn a_handler_that_needs_several_poll_intervals_for_one_fetch_repeats_nothing() {
    let slowly = async |version, is_by_batch: bool| {
        let kafka = Cluster::shared(version).await;
        let (topic, group) = (kafka.fresh_topic("slow", 1).await, unique("g"));
        kafka.kcat().produce(&topic, numbers(0..150)).await;
        let consumer = Consumer::builder(&connect(kafka).await, &group, Start::Earliest);
        let mut consumer = consumer
            .topic(&topic)
            .max_poll_interval(5 * SECOND)
            .join()
            .await
            .unwrap();
        let mut offsets = Vec::new();
        while offsets.len() < 150 {
            if !is_by_batch {
                let delivery = consumer.recv().await.unwrap().unwrap();
                tokio::time::sleep(SECOND / 10).await;
                offsets.push(delivery.offset());
                delivery.ack();
            } else if let Some(Event::Batch(batch)) = consumer.next_event().await.unwrap() {
                tokio::time::sleep(SECOND / 10 * batch.len() as u32).await;
                offsets.extend(batch.iter().map(|record| record.offset()));
                batch.ack();
            }
        }
        assert_eq!(offsets, (0..150).collect::<Vec<_>>());
        soon("the commit", async || {
            kafka.committed(&group, &topic).await == [Some(150)]
        })
        .await;
    };
    tokio::join!(
        slowly(V0_9, false),
        slowly(V0_9, true),
        slowly(V4_4, false),
        slowly(V4_4, true)
    );
}

#[tokio::test]
async fn an_acknowledgement_after_the_member_stepped_aside_still_counts() {
    for version in [V0_9, V2_8, V4_4] {
        let kafka = Cluster::shared(version).await;
        let (topic, group) = (kafka.fresh_topic("late", 1).await, unique("g"));
        kafka.kcat().produce(&topic, numbers(0..2)).await;
        let consumer = Consumer::builder(&connect(kafka).await, &group, Start::Earliest);
        let mut consumer = consumer
            .topic(&topic)
            .max_poll_interval(2 * SECOND)
            .join()
            .await
            .unwrap();
        let held = consumer.recv().await.unwrap().unwrap();
        let control = consumer.control();
        problem(&control, ProblemKind::HandlerStuck).await;
        soon("it to let go", async || {
            control.health().partitions().is_empty()
        })
        .await;
        held.ack();
        assert_eq!(take(&mut consumer, 1).await, ["1"]);
        consumer.close(PATIENCE).await.unwrap();
        assert_eq!(kafka.committed(&group, &topic).await, [Some(2)]);
    }
}
