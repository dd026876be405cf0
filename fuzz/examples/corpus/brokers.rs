//! Uses real brokers of several ages through a relay, and keeps their replies.

use std::collections::BTreeMap;

use bytes::Bytes;
use steady_kafka::admin::Admin;
use steady_kafka::{
    Client, Compression, Consumer, GroupProtocol, Producer, Record, Result, ShareConsumer, Start,
};
use steady_kafka_fuzz::{batches, fetch_stream, groups, messages};
use steady_kafka_integration_tests::{Cluster, PATIENCE, V0_9, V0_10_2, V2_3, V4_4, in_time};
use steady_kafka_protocol::messages::{FetchRequest, JoinGroupRequest, SyncGroupRequest};
use steady_kafka_protocol::{ApiKey, frame};

use crate::add;

const TOPIC: (&str, i32) = groups::TOPICS[0];

pub async fn capture() {
    for version in [V4_4, V2_3, V0_10_2, V0_9] {
        let kafka = Cluster::builder(version).relayed().start().await;
        kafka.topic(TOPIC.0).partitions(TOPIC.1).create().await;
        kafka.relay(0).record_replies();
        for codec in ["gzip", "snappy", "lz4"] {
            let kcat = kafka.kcat().args(["-z", codec]);
            kcat.produce(TOPIC.0, ["kcat ".repeat(30)]).await;
        }
        in_time("the tour", tour(&kafka)).await.unwrap();

        // Replies of one kind and size differ in little but their correlation ids.
        let replies = kafka.relay(0).replies().into_iter();
        let replies: BTreeMap<_, _> = replies
            .map(|(request, frame)| ((request.key, request.version, frame.len()), frame))
            .collect();
        println!("{version}: {} replies", replies.len());
        for ((key, version, _), frame) in replies {
            keep(key, version, frame);
        }
    }
}

/// What a broker is too old for fails, and a refusal is as good a seed as any.
async fn tour(kafka: &Cluster) -> Result<()> {
    let client = Client::builder()
        .bootstrap(kafka.bootstrap())
        .connect()
        .await?;
    let record = || Record::to(TOPIC.0).key("key").value(&[b'v'; 100]);
    for compression in [
        Compression::None,
        Compression::Gzip,
        Compression::Snappy,
        Compression::Lz4,
        Compression::Zstd,
    ] {
        let producer = Producer::builder(&client)
            .compression(compression)
            .build()?;
        let _ = tokio::join!(producer.send(record()), producer.send(record()));
        let _ = producer.send(record().header("name", "value")).await;
    }
    if let Ok(mut producer) = Producer::builder(&client).transactional("id").await {
        let transaction = producer.begin().await?;
        transaction.enqueue(record()).await?.await?;
        transaction.abort().await?;
    }
    let admin = Admin::new(&client);
    let is_new = kafka.version() == V4_4;
    let groups = [
        ("old", GroupProtocol::Classic),
        ("new", GroupProtocol::Consumer),
    ];
    for (group, protocol) in groups.into_iter().take(1 + usize::from(is_new)) {
        let member = Consumer::builder(&client, group, Start::Earliest).protocol(protocol);
        let mut consumer = member.topic(TOPIC.0).join().await?;
        for _ in 0..11 {
            consumer.recv().await?.unwrap().ack();
        }
        let _ = admin.describe_groups([group]).await;
        consumer.close(PATIENCE).await?;
    }
    if is_new {
        kafka
            .configure_group("share", "share.auto.offset.reset", "earliest")
            .await;
        let member = ShareConsumer::builder(&client, "share").topic(TOPIC.0);
        let consumer = member.join().await?;
        consumer.recv().await?;
        consumer.close(PATIENCE).await?;
    }
    let _ = (admin.list_topics().await, admin.list_groups().await);
    let _ = (
        admin.group_lag("old").await,
        admin.delete_groups(["old"]).await,
    );
    let _ = (
        admin.list_acls().await,
        admin.list_users().await,
        admin.list_quotas().await,
    );
    let _ = (
        admin.list_transactions().await,
        admin.describe_transactions(["id"]).await,
    );
    let _ = (
        admin.list_reassignments().await,
        admin.delete_topics(["none"]).await,
    );
    Ok(())
}

fn keep(key: i16, version: i16, frame: Bytes) {
    add("messages", [messages::response(key, version, &frame)]);
    let body = frame.slice(4..);
    match ApiKey(key) {
        ApiKey::FETCH => {
            add("fetch_stream", [fetch_stream::response(version, &body)]);
            let response = frame::decode_response::<FetchRequest>(body, version).unwrap();
            let partitions = response.responses.into_iter().flat_map(|it| it.partitions);
            add(
                "batches",
                partitions.filter_map(|it| Some(batches::log(&it.records?))),
            );
        }
        ApiKey::JOIN_GROUP => {
            let response = frame::decode_response::<JoinGroupRequest>(body, version).unwrap();
            let members: Vec<_> = response.members.iter().map(|it| &it.metadata[..]).collect();
            add("groups", groups::generation(&members));
        }
        ApiKey::SYNC_GROUP => {
            let response = frame::decode_response::<SyncGroupRequest>(body, version).unwrap();
            add("groups", [groups::assignment(&response.assignment)]);
        }
        _ => {}
    }
}
