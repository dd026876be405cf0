//! Where a group goes on, on real brokers: expiry, deleted topics, large commits and static members.

use steady_kafka::{Consumer, ConsumerBuilder, ErrorKind, GroupProtocol, Pipe, Start};
use steady_kafka_integration_tests::*;
use tokio::time::sleep;

use super::consumer::connect;
use crate::consuming::*;

async fn member(kafka: &Cluster, group: &str, start: Start) -> ConsumerBuilder {
    Consumer::builder(&connect(kafka).await, group, start)
}

async fn write(kafka: &Cluster, topic: &str, partition: i32, value: &str) {
    let kcat = kafka.kcat().args(["-p", &partition.to_string()]);
    kcat.produce(topic, [value]).await;
}

async fn until_committed(kafka: &Cluster, group: &str, topic: &str, offset: Option<i64>) {
    let is_there = async || (kafka.committed(group, topic).await.iter()).all(|&at| at == offset);
    within(120 * SECOND, "the group's offsets", is_there).await;
}

/// Takes records without any output, until it is shut down.
async fn discard(mut pipe: Pipe) {
    while let Some(mut transaction) = pipe.begin().await.unwrap() {
        while transaction.next().await.unwrap().is_some() {}
        transaction.commit().await.unwrap();
    }
    pipe.close(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn the_offsets_of_a_quiet_consumer_and_pipe_outlive_the_retention() {
    let builder = Cluster::builder(V4_4).property("offsets.retention.minutes", 1);
    let builder = builder.property("offsets.retention.check.interval.ms", 200);
    let kafka = &builder.start().await;
    let topic = &kafka.fresh_topic("quiet", 1).await;
    let input = async |group| member(kafka, group, Start::Latest).await.topic(topic);
    let consumer = input("consumer").await.join().await.unwrap();
    let pipe = Pipe::new(input("pipe").await, "pipe").await.unwrap();
    let (control, piping) = (pipe.control(), tokio::spawn(discard(pipe)));
    for group in ["consumer", "pipe"] {
        until_committed(kafka, group, topic, Some(0)).await;
    }
    // This younger offset is never renewed. Once it is gone, the first commits have expired too.
    kafka.commit("witness", topic, 0, 0).await;
    until_committed(kafka, "witness", topic, None).await;
    kafka.commit("witness", topic, 0, 0).await;
    consumer.close(PATIENCE).await.unwrap();
    control.shutdown(PATIENCE);
    piping.await.unwrap();
    sleep(2 * SECOND).await;
    for group in ["consumer", "pipe"] {
        assert_eq!(kafka.committed(group, topic).await, [Some(0)], "{group}");
    }
}

#[tokio::test]
async fn commits_are_split_to_fit_the_offsets_topic() {
    for version in [V2_8, V4_4] {
        let builder = Cluster::builder(version).property("message.max.bytes", 2000);
        let kafka = &builder.start().await;
        let topic = &kafka.fresh_topic("wide", 60).await;
        let input = async |group| member(kafka, group, Start::Earliest).await.topic(topic);
        let consumer = input("consumer").await.join().await.unwrap();
        let pipe = Pipe::new(input("pipe").await, "pipe").await.unwrap();
        let (control, piping) = (pipe.control(), tokio::spawn(discard(pipe)));
        for group in ["consumer", "pipe"] {
            until_committed(kafka, group, topic, Some(0)).await;
        }
        consumer.close(PATIENCE).await.unwrap();
        control.shutdown(PATIENCE);
        piping.await.unwrap();
    }
}

#[tokio::test]
async fn a_topic_that_is_made_anew_under_the_consumer_protocol_is_a_gap() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, group) = (&kafka.fresh_topic("anew", 1).await, &unique("group"));
    kafka.kcat().produce(topic, numbers(0..10)).await;
    let builder = member(kafka, group, Start::Earliest).await.topic(topic);
    let mut consumer = builder.join().await.unwrap();
    take(&mut consumer, 1).await;
    kafka.delete_topic(topic).await;
    let control = consumer.control();
    soon("the revocation", async || {
        control.health().partitions().is_empty()
    })
    .await;
    kafka.topic(topic).create().await;
    write(kafka, topic, 0, "new").await;
    let error = in_time("the gap", consumer.recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Gap, "{error}");
    consumer.close(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn a_deleted_topic_does_not_fail_a_close() {
    for version in [V2_8, V4_4] {
        let kafka = Cluster::shared(version).await;
        let topic = &kafka.fresh_topic("doomed", 1).await;
        write(kafka, topic, 0, "last").await;
        let builder = member(kafka, &unique("group"), Start::Earliest).await;
        let mut consumer = builder.topic(topic).join().await.unwrap();
        let last = in_time("a record", consumer.recv()).await.unwrap().unwrap();
        kafka.delete_topic(topic).await;
        last.ack();
        consumer.close(PATIENCE).await.unwrap();
    }
}

#[tokio::test]
async fn a_static_member_that_restarts_reads_the_topic_that_it_now_names() {
    for version in [V2_3, V2_8, V4_4] {
        let (kafka, group) = (Cluster::shared(version).await, &unique("group"));
        for value in ["old", "new"] {
            let topic = &kafka.fresh_topic(value, 1).await;
            write(kafka, topic, 0, value).await;
            let builder = member(kafka, group, Start::Earliest).await.topic(topic);
            let builder = builder.protocol(GroupProtocol::Classic).instance_id("a");
            let mut consumer = builder.join().await.unwrap();
            assert_eq!(take(&mut consumer, 1).await, [value], "{version}");
            consumer.close(PATIENCE).await.unwrap();
        }
    }
}

/// Real coordinators answer the probe that lets a member keep its partitions.
#[tokio::test]
async fn members_with_default_assignors_give_up_only_what_moves() {
    for version in [V0_9, V2_3, V2_8, V4_4] {
        let (kafka, group) = (Cluster::shared(version).await, &unique("group"));
        let topic = &kafka.fresh_topic("kept", 2).await;
        let join = async || {
            let builder = member(kafka, group, Start::Earliest).await.topic(topic);
            builder
                .protocol(GroupProtocol::Classic)
                .join()
                .await
                .unwrap()
        };
        let mut first = join().await;
        drop(in_time("partitions", first.next_event()).await.unwrap());
        let _second = join().await;
        match in_time("a revocation", first.next_event()).await.unwrap() {
            Some(steady_kafka::Event::Revoked(revoked)) => {
                assert_eq!(revoked.partitions().len(), 1, "{version}");
            }
            other => panic!("{other:?}"),
        }
    }
}
