//! Writing atomically, and exactly once.

use steady_kafka::{ErrorKind, GroupOffsets, GroupProtocol, Outcome, Pipe, Producer, Record};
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
    assert_eq!(kafka.values(&topic, 1).await, ["kept"]);
    let doomed = old.begin().await.unwrap();
    doomed
        .send(Record::to(&topic).value("fenced"))
        .await
        .unwrap();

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

pub async fn only_a_current_member_commits_offsets_for_a_live_group(
    kafka: &AnyCluster,
    protocol: GroupProtocol,
) {
    let work = Work::new(kafka, protocol, 1).await;
    work.feed(0..10).await;
    let producer = Producer::builder(kafka.client()).transactional(kafka.name("id"));
    let mut producer = producer.await.unwrap();
    let mut commit = async |offsets| {
        let transaction = producer.begin().await.unwrap();
        transaction.add_offsets(offsets);
        transaction.commit().await
    };

    let join = async || work.member().external_offsets().join().await.unwrap();
    let mut replaced = join().await;
    let stale = first_batch_from(&mut replaced, 0).await.offsets().unwrap();
    replaced.close(DEADLINE).await.unwrap();

    let mut member = join().await;
    let fifth = first_batch_from(&mut member, 4).await;
    commit(fifth.offsets().unwrap()).await.unwrap();
    soon("the offset", async || work.committed().await == 5).await;
    fifth.ack();

    let refusal = commit(stale).await.unwrap_err();
    assert_eq!(refusal.outcome(), Outcome::NotStored);
    let unfenced = GroupOffsets::new(&work.group).offset(&work.topic, 0, 2);
    let refusal = commit(unfenced.clone()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Config);
    assert_eq!(work.committed().await, 5);

    member.close(DEADLINE).await.unwrap();
    commit(unfenced).await.unwrap();
    soon("the offset", async || work.committed().await == 2).await;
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
