//! Two pipes that share a group, on real brokers.

use std::time::Duration;

use steady_kafka::{Client, Consumer, Control, Pipe, Producer, Record, Result, Start};
use steady_kafka_integration_tests::*;
use tokio::task::JoinHandle;

use super::consumer::connect;
use crate::consuming::*;

async fn copy(client: &Client, from: &str, to: &str) -> (Control, JoinHandle<Result<()>>) {
    let input = Consumer::builder(client, from, Start::Earliest).topic(from);
    let producer = Producer::builder(client).allow_unfenced_offsets(true);
    let producer = producer.transactional(unique("pipe")).await.unwrap();
    let (mut pipe, to) = (
        Pipe::with_producer(input, producer).await.unwrap(),
        to.to_owned(),
    );
    let control = pipe.control();
    let task = tokio::spawn(async move {
        while let Some(mut transaction) = pipe.begin().await? {
            while let Some(message) = transaction.next().await? {
                tokio::time::sleep(Duration::from_millis(10)).await;
                transaction
                    .enqueue(Record::to(&to).nullable_value(message.value()))
                    .await?;
            }
            transaction.commit().await?;
        }
        pipe.close(PATIENCE).await
    });
    (control, task)
}

async fn hand_over(version: Version) {
    const RECORDS: usize = 1000;
    let kafka = Cluster::shared(version).await;
    let (from, to) = (
        kafka.fresh_topic("from", 4).await,
        kafka.fresh_topic("to", 2).await,
    );
    let kcat = kafka.kcat().args(["-X", "sticky.partitioning.linger.ms=0"]);
    kcat.produce(&from, numbers(0..RECORDS)).await;
    let client = connect(kafka).await;

    let (first, first_task) = copy(&client, &from, &to).await;
    soon("work", async || first.metrics().records_acknowledged() > 0).await;
    let (second, second_task) = copy(&client, &from, &to).await;
    soon("the handover", async || {
        second.health().partitions().len() == 2
    })
    .await;
    first.shutdown(PATIENCE);
    first_task.await.unwrap().unwrap();
    let committed = async || {
        kafka
            .committed(&from, &from)
            .await
            .iter()
            .flatten()
            .sum::<i64>()
    };
    soon("the rest", async || committed().await == RECORDS as i64).await;
    second.shutdown(PATIENCE);
    second_task.await.unwrap().unwrap();

    soon("the last markers", async || {
        kcat.values(&to).await.len() >= RECORDS
    })
    .await;
    assert_eq!(sorted(kcat.values(&to).await), numbers(0..RECORDS));
}

#[tokio::test]
async fn pipes_that_come_and_go_copy_each_record_once() {
    tokio::join!(hand_over(V0_11), hand_over(V2_8), hand_over(V4_4));
}
