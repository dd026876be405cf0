//! Share consumers whose handlers fail, on a real broker.

use std::collections::BTreeSet;

use steady_kafka::admin::Admin;
use steady_kafka::{ErrorKind, ProblemKind, ShareConsumer};
use steady_kafka_integration_tests::{Cluster, PATIENCE, V4_4, soon};

use super::share::{client, join, next, queue, seen, write};

async fn shows(consumer: &ShareConsumer, kind: ProblemKind) {
    let is_shown = async || (consumer.health().problems().iter()).any(|p| p.kind() == kind);
    soon(kind.as_str(), is_shown).await;
}

#[tokio::test]
async fn records_that_fail_more_often_than_the_delivery_limit_are_not_lost() {
    let kafka = Cluster::shared(V4_4).await;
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

#[tokio::test]
async fn exactly_the_records_that_the_broker_discards_are_reported() {
    let kafka = Cluster::shared(V4_4).await;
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

#[tokio::test]
async fn a_dropped_consumer_sends_its_acknowledgements_and_leaves() {
    let kafka = Cluster::shared(V4_4).await;
    let queue = queue(kafka, 1, 0..3).await;
    let consumer = join(kafka, &queue).await;
    let (before, after) = (next(&consumer).await, next(&consumer).await);
    next(&consumer).await.release();
    before.accept();
    drop(consumer);
    after.accept();

    let admin = Admin::new(&client(kafka).await);
    soon("the member to leave", async || {
        let groups = admin.describe_groups([&queue]).await.all().unwrap();
        groups[&queue].members().is_empty()
    })
    .await;
    let successor = join(kafka, &queue).await;
    assert_eq!(seen(&next(&successor).await), (2, 2));
    successor.close(PATIENCE).await.unwrap();
}
