//! Batches that a broker stores though they do not follow the format. No record of one is lost.

use std::time::Duration;

use steady_kafka::*;
use steady_kafka_client::internal::{self, Lane};
use steady_kafka_integration_tests::*;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::compression::{Codec, Compressor};
use steady_kafka_protocol::messages::{ProduceRequest, produce};
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader};
use steady_kafka_testkit::{Release, TestCluster};

use crate::consuming::*;

const ABC: [&str; 3] = ["a", "b", "c"];

/// The records "a", "b" and "c", with these offset deltas. `edit` may change the finished body.
fn batch(deltas: [i32; 3], last_delta: i32, codec: Codec, edit: fn(&mut Vec<u8>)) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Vec::new());
    for (delta, value) in deltas.into_iter().zip(ABC) {
        builder.push_at(delta, -1, None, Some(value.as_bytes()), std::iter::empty());
    }
    let ((plain, summary), mut body) = (builder.finish(), Vec::new());
    Compressor::default()
        .compress(codec, &plain, &mut body)
        .unwrap();
    edit(&mut body);
    let mut header = BatchHeader::new(summary, codec);
    header.last_offset_delta = last_delta;
    [&header.encode(&body)[..], &body].concat()
}

fn plain(deltas: [i32; 3], last_delta: i32) -> Vec<u8> {
    batch(deltas, last_delta, Codec::None, |_| ())
}

/// Sends a ready-made batch to partition 0, and says whether it was stored.
async fn append(client: &Client, topic: &str, batch: Vec<u8>) -> bool {
    let cluster = internal::cluster(client);
    let _interest = cluster.track(topic.into());
    cluster.wait_for_topic(topic).await.unwrap();
    let (view, pool) = (cluster.view(), cluster.pool(Lane::Produce));
    let connection = pool
        .connect(view.leader(topic, 0).unwrap().0)
        .await
        .unwrap();
    let partition = produce::RequestPartition {
        index: 0,
        records: Some(batch.into()),
    };
    let request = ProduceRequest {
        acks: -1,
        timeout_ms: 30_000,
        topic_data: vec![produce::RequestTopic {
            name: topic.into(),
            partition_data: vec![partition],
            ..Default::default()
        }],
        ..Default::default()
    };
    let reply = connection.send(&request, 3, Duration::ZERO).await.unwrap();
    reply.responses[0].partition_responses[0].error_code == ErrorCode::NONE
}

async fn read_from(client: &Client, topic: &str, offset: i64) -> Vec<String> {
    let reader = Reader::builder(client).partition_from(topic, 0, offset);
    read(&mut reader.stop_at_end().open().await.unwrap(), usize::MAX).await
}

/// Returns the values that are stored.
async fn every_record_is_read_from_every_offset(
    client: &Client,
    topic: &str,
    is_0_11: bool,
) -> Vec<&'static str> {
    let mut count = 0;
    for deltas in [[0, 0, 0], [1, 2, 3], [-2, 2, 1]] {
        assert!(append(client, topic, plain(deltas, 2)).await);
        count += 1;
    }
    for (deltas, last_delta) in [([0, 0, 0], 0), ([0, 1, 2], 0), ([0, 1, 2], -1)] {
        assert_eq!(
            append(client, topic, plain(deltas, last_delta)).await,
            is_0_11
        );
        count += usize::from(is_0_11);
    }
    assert!(append(client, topic, plain([0, 1, 2], 2)).await);
    let values = ABC.repeat(count + 1);
    for offset in 0..values.len() {
        assert_eq!(
            read_from(client, topic, offset as i64).await,
            values[offset..]
        );
    }
    values
}

async fn batches_that_kcat_cannot_read_or_number_are_read(
    client: &Client,
    topic: &str,
    is_0_11: bool,
) {
    let key_of_length_minus_2 = batch([0, 1, 2], 2, Codec::None, |body| body[4] = 3);
    assert!(append(client, topic, key_of_length_minus_2).await);
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4] {
        let padded = batch([0, 1, 2], 2, codec, |body| body.extend(b"end"));
        assert!(append(client, topic, padded).await, "{codec}");
    }
    let overlapping = plain([0, 1, 2], 3);
    assert_eq!(append(client, topic, overlapping).await, is_0_11);
    let expected = ABC.repeat(4 + usize::from(is_0_11));
    assert_eq!(read_from(client, topic, 0).await, expected);
}

#[tokio::test]
async fn what_a_real_broker_stores_is_read() {
    for version in [V0_11, V4_4] {
        let kafka = Cluster::shared(version).await;
        let client = Client::builder()
            .bootstrap(kafka.bootstrap())
            .connect_timeout(PATIENCE);
        let (client, is_0_11) = (client.connect().await.unwrap(), version == V0_11);
        let topic = kafka.fresh_topic("deltas", 1).await;
        let values = every_record_is_read_from_every_offset(&client, &topic, is_0_11).await;
        let args = ["-C", "-eq", "-t", &topic, "-f", "%s"];
        assert_eq!(
            kafka.kcat().run(&args, b"").await,
            values.concat().as_bytes()
        );
        let topic = kafka.fresh_topic("framing", 1).await;
        batches_that_kcat_cannot_read_or_number_are_read(&client, &topic, is_0_11).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_embedded_cluster_stores_the_same() {
    for release in [Release::V0_11, Release::V4_4] {
        let cluster = TestCluster::builder().release(release);
        let cluster = cluster.topic("deltas", 1).topic("framing", 1).build();
        let (client, is_0_11) = (cluster.client().await, release == Release::V0_11);
        every_record_is_read_from_every_offset(&client, "deltas", is_0_11).await;
        batches_that_kcat_cannot_read_or_number_are_read(&client, "framing", is_0_11).await;
    }
}

async fn with_a_shared_offset() -> (TestCluster, ConsumerBuilder) {
    let cluster = TestCluster::builder()
        .topic("in", 1)
        .topic("out", 1)
        .build();
    let client = cluster.client().await;
    assert!(append(&client, "in", plain([0, 0, 0], 2)).await);
    (
        cluster,
        Consumer::builder(&client, "g", Start::Earliest).topic("in"),
    )
}

#[tokio::test(start_paused = true)]
async fn a_runner_commits_past_no_unfinished_record_that_shares_an_offset() {
    let (cluster, member) = with_a_shared_offset().await;
    let handled = Handled::default();
    let run = async |stuck: &'static str| {
        let (consumer, handled) = (
            member.clone().stop_at_end().join().await.unwrap(),
            handled.clone(),
        );
        let runner = Runner::new(consumer).run(move |message: Message| {
            let handled = handled.clone();
            async move {
                if text(&message) == stuck {
                    std::future::pending::<()>().await;
                }
                handled.push(text(&message));
                Ok::<_, HandlerError>(())
            }
        });
        tokio::time::timeout(100 * SECOND, runner).await.is_ok()
    };
    assert!(!run("b").await);
    assert_eq!(cluster.group("g").committed("in"), [Some(1)]);
    assert!(run("none").await);
    assert!(handled.values().ends_with(&["b".into(), "c".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_pipe_that_restarts_between_records_that_share_an_offset_copies_each_once() {
    let (cluster, member) = with_a_shared_offset().await;
    for _ in ABC {
        let mut pipe = Pipe::new(member.clone(), "x").await.unwrap();
        let mut transaction = in_time("a record", pipe.begin()).await.unwrap().unwrap();
        let message = transaction.next().await.unwrap().unwrap();
        transaction.enqueue(message.to_record("out")).await.unwrap();
        assert_eq!(transaction.commit().await.unwrap(), Ended::Committed);
        pipe.close(DEADLINE).await.unwrap();
    }
    assert_eq!(cluster.topic("out").committed_values(), ABC);
}
