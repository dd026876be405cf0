//! Tables on real brokers, whose cleaner and transaction markers the embedded cluster only imitates.

use std::time::Duration;

use steady_kafka::{Client, ErrorKind, Producer, Reader, ReaderEvent, Record, Table};
use steady_kafka_integration_tests::{Cluster, V0_9, V0_11, V4_4, in_time, soon, unique};
use steady_kafka_testkit::TestProcess;
use tokio::time::timeout;

use super::consumer::connect;

/// Stores `key=value`, or a tombstone for a key alone, each in a batch of its own.
async fn write(client: &Client, topic: &str, records: &str) {
    let producer = Producer::builder(client).build().unwrap();
    for text in records.split(' ') {
        let record = match text.split_once('=') {
            Some((key, value)) => Record::to(topic).key(key).value(value),
            None => Record::to(topic).key(text),
        };
        producer.send(record).await.unwrap();
    }
}

async fn caught_up(table: &Table) -> String {
    in_time("the table", table.catch_up()).await.unwrap();
    let snapshot = table.snapshot().unwrap();
    let entries = snapshot.iter().map(|(key, value)| [key, value].join(&b'='));
    String::from_utf8(entries.collect::<Vec<_>>().join(&b' ')).unwrap()
}

#[tokio::test]
async fn a_table_follows_a_topic_that_grows_and_is_recreated() {
    for version in [V0_9, V4_4] {
        let kafka = Cluster::shared(version).await;
        let (topic, client) = (kafka.fresh_topic("table", 2).await, connect(kafka).await);
        write(&client, &topic, "a=1 b=1 c=1 a=2 b").await;
        let table = Table::builder(&client, &topic).open().await.unwrap();
        assert_eq!(caught_up(&table).await, "a=2 c=1");
        if version == V0_9 {
            continue;
        }
        kafka.grow_topic(&topic, 5).await;
        write(&connect(kafka).await, &topic, "a=3 c d=1 e=1").await;
        assert_eq!(caught_up(&table).await, "a=3 d=1 e=1");

        let mut changes = table.changes();
        kafka.delete_topic(&topic).await;
        kafka.topic(&topic).create().await;
        write(&connect(kafka).await, &topic, "x=1").await;
        assert_eq!(caught_up(&table).await, "x=1");
        assert_eq!(changes.recv().await.unwrap_err().kind(), ErrorKind::Gap);
    }
}

#[tokio::test]
async fn a_table_and_a_reader_wait_for_a_transaction_that_hides_committed_records() {
    for version in [V0_11, V4_4] {
        let kafka = Cluster::shared(version).await;
        let (topic, client) = (kafka.fresh_topic("table", 1).await, connect(kafka).await);
        let mut producer = Producer::builder(&client)
            .transactional(unique("table"))
            .await
            .unwrap();
        let transaction = producer.begin().await.unwrap();
        transaction
            .send(Record::to(&topic).key("a").value("aborted"))
            .await
            .unwrap();
        write(&client, &topic, "b=hidden").await;

        let table = Table::builder(&client, &topic).open().await.unwrap();
        let mut reader = Reader::builder(&client).topic(&topic).open().await.unwrap();
        soon("the first fetch", async || {
            table.health().partitions()[0].end() == Some(2)
        })
        .await;
        assert!(
            timeout(Duration::from_millis(200), reader.next_event())
                .await
                .is_err()
        );
        assert!(!table.is_ready());
        transaction.abort().await.unwrap();
        assert_eq!(caught_up(&table).await, "b=hidden");
        let mut next = async || {
            in_time("an event", reader.next_event())
                .await
                .unwrap()
                .unwrap()
        };
        assert!(matches!(next().await, ReaderEvent::Batch(batch) if batch.len() == 1));
        assert!(matches!(next().await, ReaderEvent::PartitionCaughtUp(_)));
        assert!(matches!(next().await, ReaderEvent::CaughtUp));

        // A commit returns before its marker is written.
        let transaction = producer.begin().await.unwrap();
        transaction
            .send(Record::to(&topic).key("a").value("1"))
            .await
            .unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(caught_up(&table).await, "a=1 b=hidden");
    }
}

#[tokio::test]
async fn a_table_that_was_frozen_while_the_cleaner_removed_a_tombstone_deletes_its_key() {
    let builder = Cluster::builder(V4_4).property("log.cleaner.backoff.ms", 100);
    let kafka = builder.start().await;
    let topic = (kafka.topic("prices").config("cleanup.policy", "compact"))
        .config("segment.ms", 1)
        .config("delete.retention.ms", 0)
        .config("min.cleanable.dirty.ratio", 0.0);
    let (topic, client) = (topic.create().await, connect(&kafka).await);
    write(&client, &topic, "gone=1 kept=1").await;
    let process = TestProcess::new();
    let opening = async {
        let table = Table::builder(&connect(&kafka).await, &topic).open().await;
        table.unwrap()
    };
    let table = process.run(opening).await;
    assert_eq!(caught_up(&table).await, "gone=1 kept=1");

    process.freeze();
    // This answers the fetch that the table has left with the broker.
    write(&client, &topic, "roll=0").await;
    write(&client, &topic, "gone").await;
    soon("the cleaner", async || {
        // A write rolls the segment, which lets the cleaner at it.
        write(&client, &topic, "roll=1").await;
        let builder = Reader::builder(&client).topic(&topic).stop_at_end();
        let mut reader = builder.open().await.unwrap();
        while let Some(message) = reader.recv().await.unwrap() {
            if message.key() == Some(b"gone") {
                return false;
            }
        }
        true
    })
    .await;
    process.thaw();
    assert_eq!(caught_up(&table).await, "kept=1 roll=1");
}
