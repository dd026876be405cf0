//! Share groups on real brokers.

use std::ops::Range;
use std::time::{Duration, Instant};

use steady_kafka_client::{Client, ErrorKind, Outcome};
use steady_kafka_consumer_group::{ShareConsumer, ShareDelivery};
use steady_kafka_integration_tests::{
    Cluster, Fault, PATIENCE, V0_9, V3_9, V4_4, in_time, key, soon, unique,
};

/// The most records in a stored batch.
const BATCH: u32 = 100;

pub(super) async fn client(kafka: &Cluster) -> Client {
    let builder = Client::builder().bootstrap(kafka.bootstrap());
    builder.connect().await.unwrap()
}

/// A new topic. Its name also serves for the group.
pub(super) async fn queue(kafka: &Cluster, partitions: i32, values: Range<u32>) -> String {
    let name = unique("queue");
    kafka.topic(&name).partitions(partitions).create().await;
    write(kafka, &name, values).await;
    name
}

pub(super) async fn write(kafka: &Cluster, topic: &str, values: Range<u32>) {
    let limit = format!("batch.num.messages={BATCH}");
    let kcat = kafka.kcat().args(["-z", "gzip", "-X", &limit]);
    kcat.produce(topic, values.map(|n| n.to_string())).await;
}

pub(super) async fn join(kafka: &Cluster, queue: &str) -> ShareConsumer {
    let builder = ShareConsumer::builder(&client(kafka).await, queue);
    builder.topic(queue).join().await.unwrap()
}

pub(super) async fn next(consumer: &ShareConsumer) -> ShareDelivery {
    in_time("a record", consumer.recv()).await.unwrap().unwrap()
}

/// Its value and its delivery count.
pub(super) fn seen(delivery: &ShareDelivery) -> (u32, u32) {
    let text = str::from_utf8(delivery.value().unwrap()).unwrap();
    (text.parse().unwrap(), delivery.delivery_count())
}

#[tokio::test]
async fn only_unfinished_records_go_to_a_successor() {
    let kafka = Cluster::shared(V4_4).await;
    let queue = queue(kafka, 1, 0..4).await;
    let consumer = join(kafka, &queue).await;
    let mut held = Vec::new();
    for value in 0..4 {
        held.push(next(&consumer).await);
        assert_eq!(seen(&held[value as usize]), (value, 1));
    }
    let [accepted, rejected, released, dropped] = held.try_into().unwrap();
    accepted.accept();
    rejected.reject();
    released.release();
    drop(dropped);
    consumer.close(PATIENCE).await.unwrap();
    assert!(consumer.recv().await.unwrap().is_none());

    write(kafka, &queue, 4..5).await;
    let successor = join(kafka, &queue).await;
    let mut again = Vec::new();
    for _ in 0..3 {
        let delivery = next(&successor).await;
        again.push(seen(&delivery));
        delivery.accept();
    }
    again.sort_unstable();
    assert_eq!(again, [(2, 2), (3, 2), (4, 1)]);
    soon("health", async || successor.health().is_healthy()).await;
    successor.close(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn a_busy_member_leaves_the_rest_of_a_batch_to_the_others() {
    let kafka = Cluster::shared(V4_4).await;
    let queue = queue(kafka, 1, 0..3000).await;
    let (busy, quick) = (join(kafka, &queue).await, join(kafka, &queue).await);
    let (held, mut taken) = (next(&busy).await, Vec::new());
    let mut take = |delivery: ShareDelivery| {
        taken.push(seen(&delivery));
        delivery.accept();
    };
    for _ in 1..2000 {
        take(next(&quick).await);
    }
    // The broker stops 2,000 past an unsettled record, rounded up to the end of a stored batch.
    let mut count = 2000;
    while let Ok(beyond) = tokio::time::timeout(Duration::from_secs(1), quick.recv()).await {
        take(beyond.unwrap().unwrap());
        count += 1;
    }
    assert!(count < 2000 + BATCH, "{count}");
    assert_eq!(seen(&held), (0, 1));
    held.accept();
    for _ in count..3000 {
        take(next(&quick).await);
    }
    taken.sort_unstable();
    assert!(taken.into_iter().eq((1..3000).map(|value| (value, 1))));
    busy.close(PATIENCE).await.unwrap();
    quick.close(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn transaction_markers_are_not_delivered() {
    let kafka = Cluster::shared(V4_4).await;
    let queue = queue(kafka, 3, 0..0).await;
    let id = format!("transactional.id={queue}");
    for (value, partition) in ["0", "0", "1", "2", "0"].into_iter().enumerate() {
        let kcat = kafka.kcat().args(["-X", &id, "-p", partition]);
        kcat.produce(&queue, [value.to_string()]).await;
    }
    let consumer = join(kafka, &queue).await;
    let mut all = Vec::new();
    for _ in 0..5 {
        let delivery = next(&consumer).await;
        all.push(seen(&delivery));
        delivery.accept();
    }
    all.sort_unstable();
    assert_eq!(all, [0, 1, 2, 3, 4].map(|value| (value, 1)));
    consumer.close(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn a_missing_topic_or_a_consumer_groups_name_is_refused() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, client) = (kafka.fresh_topic("t", 1).await, client(kafka).await);
    kafka.commit(&topic, &topic, 0, 0).await;
    let join =
        |topic: String, group: &str| ShareConsumer::builder(&client, group).topic(topic).join();

    let error = join(topic.clone(), &topic).await.unwrap_err();
    assert!(error.to_string().contains("another kind"), "{error}");
    let error = join(unique("missing"), "g").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic, "{error}");
}

#[tokio::test]
async fn an_older_broker_gives_a_clear_error() {
    for version in [V0_9, V3_9] {
        let client = client(Cluster::shared(version).await).await;
        let joined = ShareConsumer::builder(&client, "g").topic("t").join().await;
        let error = joined.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("need Kafka 4.2"), "{error}");
    }
}

#[tokio::test]
async fn locks_are_renewed_and_lost_connections_are_reported_and_survived() {
    const LOCK: Duration = Duration::from_secs(9);
    let kafka = Cluster::builder(V4_4)
        .relayed()
        .property("group.share.min.record.lock.duration.ms", 1000)
        .property("group.share.record.lock.duration.ms", LOCK.as_millis())
        .start()
        .await;
    let (queue, relay) = (queue(&kafka, 1, 0..1).await, kafka.relay(0));
    let consumer = join(&kafka, &queue).await;

    // Four renewals take longer than the lock lasts. The broker would refuse a late accept. The
    // record is held for two of them, and waits for its retry during the others.
    let renewals = |count| {
        soon("renewals", async move || {
            relay.count(key::SHARE_ACKNOWLEDGE) >= count
        })
    };
    let delivery = next(&consumer).await;
    renewals(2).await;
    delivery.release();
    renewals(4).await;
    let delivery = next(&consumer).await;
    assert_eq!((seen(&delivery), delivery.attempt()), ((0, 1), 2));
    delivery.accept();
    consumer.flush().await.unwrap();

    write(&kafka, &queue, 1..2).await;
    let delivery = next(&consumer).await;
    relay.on_next(key::SHARE_ACKNOWLEDGE, Fault::LoseRequest);
    delivery.accept();
    let error = consumer.flush().await.unwrap_err();
    assert_eq!(error.outcome(), Outcome::Unknown, "{error}");
    assert!(error.to_string().contains("offset 1"), "{error}");
    let again = next(&consumer).await;
    assert_eq!(seen(&again), (1, 2));
    again.accept();
    consumer.flush().await.unwrap();

    kafka.kill(0).await;
    kafka.restart(0).await;
    write(&kafka, &queue, 2..3).await;
    let delivery = next(&consumer).await;
    assert_eq!(seen(&delivery).0, 2);
    delivery.accept();
    consumer.flush().await.unwrap();

    write(&kafka, &queue, 3..4).await;
    let delivery = next(&consumer).await;
    relay.stall();
    delivery.accept();
    let error = consumer
        .close(Duration::from_millis(200))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("offset 3"), "{error}");
    relay.heal();

    // Where the group forbids renewals, a failing record outlasts its lock and is not acquired
    // again meanwhile. The second partition keeps the fetches going.
    let strict = self::queue(&kafka, 2, 0..0).await;
    (kafka.configure_group(&strict, "share.renew.acknowledge.enable", "false")).await;
    (kafka.kcat().args(["-p", "0"]).produce(&strict, ["0"])).await;
    let consumer = join(&kafka, &strict).await;
    let mut delivery = next(&consumer).await;
    let lock_ends_by = Instant::now() + LOCK;
    while Instant::now() < lock_ends_by {
        delivery.release();
        delivery = next(&consumer).await;
        assert_eq!(seen(&delivery), (0, 1));
    }
    (kafka.kcat().args(["-p", "1"]).produce(&strict, ["1"])).await;
    let other = next(&consumer).await;
    assert_eq!(seen(&other), (1, 1));
    other.accept();
    delivery.accept();
    let error = consumer.flush().await.unwrap_err();
    assert_eq!(error.partition(), Some(0), "{error}");
    let again = next(&consumer).await;
    assert_eq!(seen(&again), (0, 2));

    // A refused renewal leaves the lock in force for its term.
    let before = relay.count(key::SHARE_ACKNOWLEDGE);
    soon("a renewal", async || {
        relay.count(key::SHARE_ACKNOWLEDGE) > before
    })
    .await;
    again.accept();
    consumer.close(PATIENCE).await.unwrap();
}
