//! Writing atomically, and exactly once.

use steady_kafka::{ErrorKind, GroupProtocol, Pipe, Producer, Record};
use steady_kafka_integration_tests::{AnyCluster, in_time, soon};

use super::groups::Work;
use crate::consuming::*;

pub async fn only_committed_transactions_are_read_and_a_successor_fences(kafka: &AnyCluster) {
    let topic = kafka.topic("t", 1).await;
    let start = async || {
        let builder = Producer::builder(kafka.client());
        builder.transactional(kafka.name("id")).await.unwrap()
    };
    let mut old = start().await;
    for value in ["kept", "aborted"] {
        let transaction = old.begin().await.unwrap();
        transaction
            .send(Record::to(&topic).value(value))
            .await
            .unwrap();
        match value {
            "kept" => transaction.commit().await.unwrap(),
            _ => transaction.abort().await.unwrap(),
        }
    }
    let doomed = old.begin().await.unwrap();
    doomed
        .send(Record::to(&topic).value("fenced"))
        .await
        .unwrap();
    assert_eq!(kafka.values(&topic, 1).await, ["kept"]);

    let mut new = start().await;
    assert_eq!(doomed.commit().await.unwrap_err().kind(), ErrorKind::Fenced);
    let transaction = new.begin().await.unwrap();
    transaction
        .send(Record::to(&topic).value("last"))
        .await
        .unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(kafka.values(&topic, 2).await, ["kept", "last"]);
}

pub async fn a_pipe_copies_each_record_once_across_an_abort(
    kafka: &AnyCluster,
    protocol: GroupProtocol,
) {
    let (work, out) = (
        Work::new(kafka, protocol, 2).await,
        kafka.topic("out", 2).await,
    );
    work.feed(0..200).await;
    let pipe = Pipe::new(work.member().stop_at_end(), kafka.name("id"));
    let (mut pipe, mut copies) = (pipe.await.unwrap(), 0);
    'copying: while let Some(mut transaction) = in_time("input", pipe.begin()).await.unwrap() {
        while let Some(message) = transaction.next().await.unwrap() {
            let record = Record::to(&out).nullable_value(message.value());
            transaction.enqueue(record).await.unwrap();
            copies += 1;
            if copies == 50 {
                continue 'copying;
            }
        }
        transaction.commit().await.unwrap();
    }
    pipe.close(DEADLINE).await.unwrap();
    assert!(copies > 200);
    assert_eq!(sorted(kafka.values(&out, 200).await), numbers(0..200));
    soon("the offsets", async || work.committed().await == 200).await;
}
