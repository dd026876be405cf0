//! Reading and consuming on real brokers of every age, from other clients' records.

use std::time::{Duration, UNIX_EPOCH};

use steady_kafka::{Client, Consumer, ErrorKind, OnGap, Position, Producer, Reader, Record, Start};
use steady_kafka_integration_tests::*;

use crate::consuming::*;

pub async fn connect(kafka: &Cluster) -> Client {
    Client::builder()
        .bootstrap(kafka.bootstrap())
        .connect_timeout(PATIENCE)
        .connect()
        .await
        .unwrap()
}

async fn reads_every_codec_and_resumes_in_a_group(version: Version) {
    let kafka = Cluster::shared(version).await;
    let (client, topic) = (connect(kafka).await, kafka.fresh_topic("codecs", 1).await);
    let codecs = &["none", "gzip", "snappy", "lz4", "zstd"][..if version >= V2_3 { 5 } else { 4 }];
    let lines: Vec<_> = (0..codecs.len() * 300)
        .map(|n| format!("{n} {}", "é".repeat(100)))
        .collect();
    for (codec, lines) in codecs.iter().zip(lines.chunks(300)) {
        kafka
            .kcat()
            .args(["-z", codec])
            .produce(&topic, lines)
            .await;
    }
    // Each start lies inside a compressed batch.
    for start in (5..lines.len()).step_by(300) {
        let reader = Reader::builder(&client)
            .partition_from(&topic, 0, start as i64)
            .stop_at_end();
        assert_eq!(
            read(&mut reader.open().await.unwrap(), usize::MAX).await,
            lines[start..]
        );
    }

    let (topic, group, mut seen) = (
        kafka.fresh_topic("resumed", 3).await,
        unique("group"),
        Vec::new(),
    );
    kafka
        .kcat()
        .args(["-X", "sticky.partitioning.linger.ms=0"])
        .produce(&topic, numbers(0..1000))
        .await;
    for total in [400, 1000] {
        let consumer = Consumer::builder(&client, &group, Start::Earliest).topic(&topic);
        let mut consumer = consumer.join().await.unwrap();
        seen.extend(take(&mut consumer, total - seen.len()).await);
        consumer.close(PATIENCE).await.unwrap();
        assert_eq!(
            kafka
                .committed(&group, &topic)
                .await
                .iter()
                .flatten()
                .sum::<i64>(),
            total as i64
        );
    }
    assert_eq!(sorted(seen), numbers(0..1000));
}

macro_rules! on_each_version {
    ($($name:ident: $version:ident)*) => {
        mod reads_every_codec_and_resumes_in_a_group {
            $(#[tokio::test]
            async fn $name() {
                super::reads_every_codec_and_resumes_in_a_group(super::$version).await;
            })*
        }
    };
}

on_each_version!(on_0_9: V0_9 on_0_10_2: V0_10_2 on_0_11: V0_11 on_2_8: V2_8 on_3_9: V3_9 on_4_4: V4_4);

#[tokio::test]
async fn it_reads_what_apaches_console_producer_wrote() {
    for version in [V0_9, V4_4] {
        let kafka = Cluster::shared(version).await;
        let topic = kafka.fresh_topic("console", 1).await;
        kafka
            .console()
            .args(["--compression-codec", "snappy"])
            .produce(&topic, numbers(0..500))
            .await;
        let reader = Reader::builder(&connect(kafka).await)
            .topic(topic)
            .stop_at_end();
        assert_eq!(
            read(&mut reader.open().await.unwrap(), usize::MAX).await,
            numbers(0..500)
        );
    }
}

#[tokio::test]
async fn nulls_empties_and_repeated_headers_arrive_as_kcat_sent_them() {
    let kafka = Cluster::shared(V4_4).await;
    let topic = kafka.fresh_topic("nulls", 1).await;
    kafka
        .kcat()
        .args(["-K", ":", "-H", "a=1", "-H", "a=", "-H", "b"])
        .produce(&topic, [":v"])
        .await;
    kafka
        .kcat()
        .args(["-K", ":", "-Z"])
        .produce(&topic, ["k:", ":v"])
        .await;
    let mut reader = Reader::builder(&connect(kafka).await)
        .topic(topic)
        .open()
        .await
        .unwrap();
    let mut next = async || in_time("a record", reader.recv()).await.unwrap().unwrap();
    let (first, tombstone, keyless) = (next().await, next().await, next().await);
    let headers: [(&[u8], Option<&[u8]>); 3] =
        [(b"a", Some(b"1")), (b"a", Some(b"")), (b"b", None)];
    assert_eq!(first.headers().collect::<Vec<_>>(), headers);
    assert_eq!(
        (first.key(), tombstone.value(), keyless.key()),
        (Some(&b""[..]), None, None)
    );
}

#[tokio::test]
async fn positions_by_time_and_from_the_end_are_found() {
    for version in [V0_10_2, V4_4] {
        let kafka = Cluster::shared(version).await;
        let client = connect(kafka).await;
        let topic = kafka
            .topic(&unique("times"))
            .config("retention.ms", -1)
            .create()
            .await;
        let producer = Producer::builder(&client).build().unwrap();
        for n in 0..20 {
            let value = n.to_string();
            producer
                .send(Record::to(&topic).value(&value).timestamp_millis(1000 * n))
                .await
                .unwrap();
        }
        let at = |seconds| Position::Time(UNIX_EPOCH + Duration::from_secs(seconds));
        for (position, first) in [(at(7), 7), (at(99), 20), (Position::BeforeEnd(3), 17)] {
            let reader = Reader::builder(&client)
                .topic(&topic)
                .from(position)
                .stop_at_end();
            assert_eq!(
                read(&mut reader.open().await.unwrap(), usize::MAX).await,
                numbers(first..20)
            );
        }
    }
}

#[tokio::test]
async fn a_message_far_larger_than_the_fetch_arrives_from_0_9() {
    let kafka = Cluster::shared(V0_9).await;
    let (topic, lines) = (
        kafka.fresh_topic("large", 1).await,
        ["x".repeat(900_000), "y".into()],
    );
    kafka.kcat().produce(&topic, &lines).await;
    let reader = Reader::builder(&connect(kafka).await)
        .topic(topic)
        .memory_max_bytes(100_000);
    assert_eq!(read(&mut reader.open().await.unwrap(), 2).await, lines);
}

#[tokio::test]
async fn deleted_records_are_named_and_skipped_only_by_choice() {
    let kafka = Cluster::shared(V4_4).await;
    let (client, topic, group) = (
        connect(kafka).await,
        kafka.fresh_topic("gap", 1).await,
        unique("g"),
    );
    kafka.kcat().produce(&topic, numbers(0..100)).await;
    kafka.commit(&group, &topic, 0, 12).await;
    kafka.delete_records(&topic, 0, 56).await;
    let member = || Consumer::builder(&client, &group, Start::Latest).topic(&topic);
    let mut stopping = member().join().await.unwrap();
    let error = in_time("the error", stopping.recv()).await.unwrap_err();
    assert!(error.to_string().contains("offsets 12 to 55"), "{error}");
    stopping.close(PATIENCE).await.unwrap();
    assert_eq!(kafka.committed(&group, &topic).await, [Some(12)]);
    let mut skipping = member().on_gap(OnGap::SkipToEarliest).join().await.unwrap();
    assert_eq!(take(&mut skipping, 44).await, numbers(56..100));
}

#[tokio::test]
async fn a_topic_made_anew_is_noticed() {
    let kafka = Cluster::shared(V4_4).await;
    let topic = kafka.fresh_topic("anew", 1).await;
    kafka.kcat().produce(&topic, numbers(0..10)).await;
    let mut reader = Reader::builder(&connect(kafka).await)
        .topic(&topic)
        .open()
        .await
        .unwrap();
    read(&mut reader, 10).await;
    reader.control().pause_all();
    kafka.delete_topic(&topic).await;
    kafka.topic(&topic).create().await;
    kafka.kcat().produce(&topic, numbers(100..150)).await;
    reader.control().resume_all();
    let error = in_time("the error", reader.recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Gap, "{error}");
}

#[tokio::test]
async fn a_partition_added_later_is_read_from_its_beginning() {
    for version in [V2_8, V4_4] {
        let kafka = Cluster::shared(version).await;
        let (client, topic, group) = (
            connect(kafka).await,
            kafka.fresh_topic("grown", 1).await,
            unique("g"),
        );
        let member = || {
            Consumer::builder(&client, &group, Start::Latest)
                .topic(&topic)
                .join()
        };
        let first = member().await.unwrap();
        soon("the start to be committed", async || {
            kafka.committed(&group, &topic).await == [Some(0)]
        })
        .await;
        first.close(PATIENCE).await.unwrap();
        kafka.grow_topic(&topic, 2).await;
        kafka
            .kcat()
            .args(["-p", "1"])
            .produce(&topic, ["early"])
            .await;
        assert_eq!(take(&mut member().await.unwrap(), 1).await, ["early"]);
    }
}

/// Broker 0 is the controller and holds no data.
#[tokio::test]
async fn an_unclean_election_is_reported_with_the_offsets_that_it_took_back() {
    let kafka = Cluster::builder(V2_8)
        .size(3)
        .property("replica.lag.time.max.ms", 3000)
        .start()
        .await;
    let topic = kafka
        .topic("t")
        .assignment(&[&[1, 2]])
        .config("unclean.leader.election.enable", true);
    let topic = topic.create().await;
    let kcat = || Kcat::new(&kafka.address(0), V2_8);
    kcat().produce(&topic, numbers(0..10)).await;
    kafka.terminate(2).await;
    kcat().produce(&topic, numbers(10..20)).await;
    let mut reader = Reader::builder(&connect(&kafka).await)
        .topic("t")
        .open()
        .await
        .unwrap();
    assert_eq!(read(&mut reader, 20).await, numbers(0..20));
    reader.control().pause_all();
    kafka.kill(1).await;
    kafka.restart(2).await;
    soon("the election", async || {
        kafka.leaders("t").await == [Some(2)]
    })
    .await;
    kcat().produce(&topic, numbers(100..130)).await;
    reader.control().resume_all();
    let error = in_time("the error", reader.recv()).await.unwrap_err();
    assert!(
        error.to_string().contains("offsets 10 to 19 were read"),
        "{error}"
    );
}
