//! The application's own text beside the offsets, on real brokers.

use steady_kafka::admin::Admin;
use steady_kafka::{Client, Consumer, ErrorKind, Pipe, Start, TopicPartition, code};
use steady_kafka_integration_tests::*;

use super::consumer::connect;
use crate::consuming::*;

async fn stored(client: &Client, group: &str) -> (i64, String) {
    let commits = Admin::new(client).group_commits(group).await;
    let (_, commit) = commits.unwrap().pop_first().unwrap();
    (commit.offset(), commit.metadata().into())
}

#[tokio::test]
async fn the_longest_text_is_stored_and_read_back_on_old_and_new_brokers() {
    let round_trip = async |version| {
        let (kafka, group) = (Cluster::shared(version).await, unique("noted"));
        let (client, topic) = (connect(kafka).await, kafka.fresh_topic("noted", 1).await);
        kafka.kcat().produce(&topic, numbers(0..2)).await;
        let (at, text) = (
            TopicPartition::new(&topic, 0),
            format!("é {}", "x".repeat(3831)),
        );
        let member = Consumer::builder(&client, &group, Start::Earliest).topic(&topic);

        let mut first = member.clone().join().await.unwrap();
        take(&mut first, 1).await;
        first.control().set_commit_metadata(&at, &text).unwrap();
        first.close(DEADLINE).await.unwrap();
        let mut second = member.join().await.unwrap();
        take(&mut second, 1).await;
        assert_eq!(second.control().commit_metadata(&at).as_ref(), Some(&text));
        second.close(DEADLINE).await.unwrap();
        assert_eq!(stored(&client, &group).await, (2, text));
    };
    tokio::join!(round_trip(V0_9), round_trip(V4_4));
}

#[tokio::test]
async fn a_broker_with_a_lower_limit_costs_the_text_and_never_the_offsets() {
    let kafka = Cluster::builder(V4_4).property("offset.metadata.max.bytes", 200);
    let kafka = kafka.start().await;
    let (client, topic) = (connect(&kafka).await, kafka.fresh_topic("noted", 1).await);
    kafka.kcat().produce(&topic, ["0"]).await;
    let (at, long) = (TopicPartition::new(&topic, 0), "x".repeat(300));
    let member = |group| Consumer::builder(&client, group, Start::Earliest).topic(&topic);

    let mut consumer = member("plain").join().await.unwrap();
    let control = consumer.control();
    let delivery = in_time("a record", consumer.recv()).await.unwrap().unwrap();
    control.set_commit_metadata_from(&at, 1, &long).unwrap();
    delivery.ack();
    soon("the offset", async || {
        stored(&client, "plain").await == (1, String::new())
    })
    .await;
    let error = control.set_commit_metadata(&at, &long).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    control.set_commit_metadata(&at, "short").unwrap();
    consumer.close(DEADLINE).await.unwrap();
    assert_eq!(stored(&client, "plain").await, (1, "short".into()));

    let mut pipe = Pipe::new(member("piped"), "x").await.unwrap();
    let (control, mut outcomes) = (pipe.control(), Vec::new());
    for _ in 0..2 {
        let mut transaction = in_time("a record", pipe.begin()).await.unwrap().unwrap();
        transaction.next().await.unwrap();
        let is_taken = control.set_commit_metadata_from(&at, 1, &long).is_ok();
        outcomes.push((
            is_taken,
            transaction.commit().await.err().and_then(|it| it.code()),
        ));
    }
    assert_eq!(
        outcomes,
        [(true, Some(code::OFFSET_METADATA_TOO_LARGE)), (false, None)]
    );
    soon("the offset", async || {
        stored(&client, "piped").await == (1, String::new())
    })
    .await;
}
