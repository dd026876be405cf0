//! Taking records from a share group, and failing on them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use steady_kafka::{
    ErrorKind, ProblemKind, Producer, Record, ShareConsumer, ShareDelivery, TopicPartition,
};
use steady_kafka_integration_tests::{AnyCluster, PATIENCE, soon};

use crate::sharing::*;

/// The most records in a stored batch.
const BATCH: u32 = 30;

/// A new topic. Its name also serves for the group.
pub async fn queue(kafka: &AnyCluster, partitions: u32, values: Range<u32>) -> String {
    kafka.topic("queue", partitions).await;
    let name = kafka.group("queue");
    write(kafka, &name, values).await;
    name
}

pub async fn write(kafka: &AnyCluster, topic: &str, values: Range<u32>) {
    let producer = Producer::builder(kafka.client()).build().unwrap();
    for batch in Vec::from_iter(values.map(|n| n.to_string())).chunks(BATCH as usize) {
        for value in batch {
            drop(
                producer
                    .enqueue(Record::to(topic).value(value))
                    .await
                    .unwrap(),
            );
        }
        producer.flush().await.unwrap();
    }
}

pub async fn join(kafka: &AnyCluster, queue: &str) -> ShareConsumer {
    let builder = ShareConsumer::builder(kafka.client(), queue);
    builder.topic(queue).join().await.unwrap()
}

pub async fn only_unfinished_records_go_to_a_successor(kafka: &AnyCluster) {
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
    assert_eq!(accept(&successor, 3).await, [(2, 2), (3, 2), (4, 1)]);
    soon("health", async || successor.health().is_healthy()).await;
    successor.close(PATIENCE).await.unwrap();
}

pub async fn a_busy_member_leaves_the_rest_of_a_batch_to_the_others(kafka: &AnyCluster) {
    let queue = queue(kafka, 1, 0..150).await;
    kafka
        .configure_group(&queue, "share.partition.max.record.locks", "100")
        .await;
    let (busy, quick) = (join(kafka, &queue).await, join(kafka, &queue).await);
    let (held, mut taken) = (next(&busy).await, Vec::new());
    let mut take = |delivery: ShareDelivery| {
        taken.push(seen(&delivery));
        delivery.accept();
    };
    for _ in 1..100 {
        take(next(&quick).await);
    }
    // The broker stops 100 past an unsettled record, rounded up to the end of a stored batch.
    let mut count = 100;
    while let Ok(beyond) = tokio::time::timeout(Duration::from_secs(1), quick.recv()).await {
        take(beyond.unwrap().unwrap());
        count += 1;
    }
    assert!(count < 100 + BATCH, "{count}");
    assert_eq!(seen(&held), (0, 1));
    held.accept();
    for _ in count..150 {
        take(next(&quick).await);
    }
    taken.sort_unstable();
    assert!(taken.into_iter().eq((1..150).map(|value| (value, 1))));
    busy.close(PATIENCE).await.unwrap();
    quick.close(PATIENCE).await.unwrap();
}

pub async fn transaction_markers_are_not_delivered(kafka: &AnyCluster) {
    let queue = queue(kafka, 3, 0..0).await;
    let producer = Producer::builder(kafka.client()).transactional(&queue);
    let mut producer = producer.await.unwrap();
    for (value, partition) in ["0", "1", "2", "3", "4"].into_iter().zip([0, 0, 1, 2, 0]) {
        let transaction = producer.begin().await.unwrap();
        let record = Record::to(&queue).partition(partition).value(value);
        transaction.send(record).await.unwrap();
        transaction.commit().await.unwrap();
    }
    let consumer = join(kafka, &queue).await;
    assert_eq!(
        accept(&consumer, 5).await,
        [0, 1, 2, 3, 4].map(|value| (value, 1))
    );
    consumer.close(PATIENCE).await.unwrap();
}

pub async fn a_restart_behind_an_open_transaction_uses_up_no_further_delivery(kafka: &AnyCluster) {
    let queue = queue(kafka, 2, 0..0).await;
    let builder = || Producer::builder(kafka.client());
    let plain = builder().build().unwrap();
    let mut producer = builder().transactional(&queue).await.unwrap();
    let record = |partition| Record::to(&queue).partition(partition).value("0");
    let transaction = producer.begin().await.unwrap();
    transaction.send(record(0)).await.unwrap();
    for _ in 0..2 {
        // The record of the other partition shows that the member has begun to fetch.
        plain.send(record(1)).await.unwrap();
        let consumer = join(kafka, &queue).await;
        accept(&consumer, 1).await;
        let early = tokio::time::timeout(Duration::from_millis(500), consumer.recv()).await;
        assert!(early.is_err(), "{early:?}");
        consumer.close(PATIENCE).await.unwrap();
    }
    transaction.commit().await.unwrap();

    let consumer = join(kafka, &queue).await;
    let (_, delivery_count) = accept(&consumer, 1).await[0];
    assert!(delivery_count <= 2, "{delivery_count}");
    consumer.close(PATIENCE).await.unwrap();
}

pub async fn a_missing_topic_or_a_consumer_groups_name_is_refused(kafka: &AnyCluster) {
    let (topic, client) = (queue(kafka, 1, 0..0).await, kafka.client());
    let offsets = [(TopicPartition::new(&topic, 0), 0)];
    kafka
        .admin()
        .alter_group_offsets(&topic, offsets)
        .await
        .all()
        .unwrap();
    let join =
        |topic: String, group: &str| ShareConsumer::builder(client, group).topic(topic).join();

    let error = join(topic.clone(), &topic).await.unwrap_err();
    assert!(error.to_string().contains("another kind"), "{error}");
    let error = join(kafka.name("missing"), &kafka.group("g"))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic, "{error}");
}

pub async fn records_that_fail_more_often_than_the_delivery_limit_are_not_lost(kafka: &AnyCluster) {
    let queue = queue(kafka, 2, 0..200).await;
    let consumer = join(kafka, &queue).await;
    let mut accepted = BTreeSet::new();
    while accepted.len() < 200 {
        let delivery = next(&consumer).await;
        let (value, delivery_count) = seen(&delivery);
        assert_eq!(delivery_count, 1);
        if delivery.attempt() <= 5 {
            match value % 2 {
                0 => delivery.release(),
                _ => drop(delivery),
            }
            continue;
        } else if accepted.is_empty() {
            shows(&consumer, ProblemKind::RepeatedRetries).await;
        }
        assert!(accepted.insert(value));
        delivery.accept();
    }
    soon("health", async || consumer.health().is_healthy()).await;
    consumer.close(PATIENCE).await.unwrap();
}

pub async fn exactly_the_records_that_the_broker_discards_are_reported(kafka: &AnyCluster) {
    let queue = queue(kafka, 1, 0..1).await;
    (kafka.configure_group(&queue, "share.delivery.count.limit", "2")).await;
    let consumer = join(kafka, &queue).await;
    let to_last_delivery = async |value| {
        let first = next(&consumer).await;
        assert_eq!(
            (seen(&first), first.is_last_delivery()),
            ((value, 1), false)
        );
        first.hand_back();
        consumer.flush().await.unwrap();
        let last = next(&consumer).await;
        assert_eq!((seen(&last), last.is_last_delivery()), ((value, 2), true));
        last
    };

    to_last_delivery(0).await.hand_back();
    let error = consumer.flush().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Discarded);
    assert_eq!((error.topic(), error.partition()), (Some(&*queue), Some(0)));
    shows(&consumer, ProblemKind::RecordDiscarded).await;

    write(kafka, &queue, 1..2).await;
    to_last_delivery(1).await.release();
    let error = consumer.close(PATIENCE).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Discarded);

    write(kafka, &queue, 2..3).await;
    let successor = join(kafka, &queue).await;
    assert_eq!(seen(&next(&successor).await), (2, 1));
    successor.close(PATIENCE).await.unwrap();
}

pub async fn a_dropped_consumer_sends_its_acknowledgements_and_leaves(kafka: &AnyCluster) {
    let queue = queue(kafka, 1, 0..3).await;
    let consumer = join(kafka, &queue).await;
    let (before, after) = (next(&consumer).await, next(&consumer).await);
    next(&consumer).await.release();
    before.accept();
    drop(consumer);
    after.accept();

    let admin = kafka.admin();
    soon("the member to leave", async || {
        let groups = admin.describe_groups([&queue]).await.all().unwrap();
        groups[&queue].members().is_empty()
    })
    .await;
    let successor = join(kafka, &queue).await;
    assert_eq!(seen(&next(&successor).await), (2, 2));
    successor.close(PATIENCE).await.unwrap();
}
