//! Metadata that lags, has holes or leads elsewhere, and questions that could do harm.

use steady_kafka::admin::Admin;
use steady_kafka::{Outcome, Producer, Record};
use steady_kafka_protocol::messages::*;
use steady_kafka_protocol::{ApiKey, ErrorCode, LeaderEpoch};
use steady_kafka_testkit::{Fault, Release, TestCluster};
use tokio::time::{sleep, timeout};

use super::proxy::Proxy;
use super::*;
use crate::consuming::*;

fn to_t(value: &str) -> Record<'_> {
    Record::to("t").value(value)
}

#[tokio::test(start_paused = true)]
async fn stale_epochs_from_a_broker_before_2_4_fence_nobody() {
    let cluster = filled(Release::V2_8, 10);
    let proxy = Proxy::to(&cluster);
    proxy.rewrite::<ApiVersionsRequest>(|_, reply| {
        let mut apis = reply.api_keys.iter_mut();
        apis.find(|api| api.api_key == ApiKey::METADATA)
            .unwrap()
            .max_version = 8;
    });
    proxy.rewrite::<MetadataRequest>(|_, reply| {
        let partitions = reply.topics.iter_mut().flat_map(|t| &mut t.partitions);
        partitions.for_each(|partition| partition.leader_epoch = LeaderEpoch(0));
    });
    let mut reader = reader(&proxy.client().await).await;
    assert_eq!(read(&mut reader, 10).await, numbers(0..10));
    cluster.partition("t", 0).remove_leader();
    cluster.partition("t", 0).move_leader(0);
    cluster.partition("t", 0).append(numbers(10..20));
    assert_eq!(read(&mut reader, 10).await, numbers(10..20));
}

#[tokio::test(start_paused = true)]
async fn a_broker_whose_metadata_lags_or_never_comes_is_not_the_only_one_asked() {
    for is_silent in [false, true] {
        let cluster = TestCluster::builder().brokers(3).topic("t", 1).build();
        let proxy = Proxy::to(&cluster);
        let producer = Producer::builder(&proxy.client().await).build().unwrap();
        producer.send(to_t("0")).await.unwrap();
        let asked = proxy.asked::<MetadataRequest>().into_iter();
        let mut about_topics = asked.filter(|a| a.request.topics != Some(Vec::new()));
        let source = about_topics.next_back().unwrap().address;
        if is_silent {
            let id = cluster
                .brokers()
                .find(|b| b.address() == source)
                .unwrap()
                .id();
            let never = Fault::delay_reply(Api::METADATA, 3600 * SECOND);
            cluster.inject(never.at_broker(id).always());
            cluster
                .partition("t", 0)
                .move_leader(if id == 1 { 2 } else { 1 });
        } else {
            proxy.rewrite::<MetadataRequest>(move |asked, reply| {
                let topics = reply.topics.iter_mut().filter(|_| asked.address == source);
                for partition in topics.flat_map(|topic| &mut topic.partitions) {
                    (partition.leader_id.0, partition.leader_epoch) = (0, LeaderEpoch(0));
                }
            });
            cluster.partition("t", 0).move_leader(1);
        }
        timeout(10 * SECOND, producer.send(to_t("1")))
            .await
            .unwrap()
            .unwrap();
        assert_eq!(cluster.partition("t", 0).values(), numbers(0..2));
    }
}

#[tokio::test(start_paused = true)]
async fn when_every_broker_has_moved_the_bootstrap_name_is_resolved_again() {
    let cluster = TestCluster::builder().brokers(3).topic("t", 1).build();
    let proxy = Proxy::to(&cluster);
    proxy.resolve("kafka:9092", cluster.broker(0).address());
    let client = proxy
        .builder()
        .bootstrap("kafka:9092")
        .connect()
        .await
        .unwrap();
    let producer = Producer::builder(&client).build().unwrap();
    let mut consumer = member(&client).join().await.unwrap();
    for value in numbers(0..3) {
        producer.send(to_t(&value)).await.unwrap();
        assert_eq!(take(&mut consumer, 1).await, [value]);
        cluster.brokers().for_each(|broker| broker.change_address());
        proxy.resolve("kafka:9092", cluster.broker(2).address());
    }
    consumer.close(DEADLINE).await.unwrap();
    assert_eq!(cluster.group("g").committed("t"), [Some(3)]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_to_another_cluster_at_the_same_address() {
    let cluster = filled(Release::V4_4, 0);
    let producer = Producer::builder(&cluster.client().await).build().unwrap();
    producer.send(to_t("ours")).await.unwrap();
    cluster.set_cluster_id("another");
    sleep(SECOND).await;
    let error = producer.send(to_t("astray")).await.unwrap_err();
    assert!(error.to_string().contains("\"another\""), "{error}");
    assert_eq!(error.outcome(), Outcome::NotStored);
    assert_eq!(cluster.partition("t", 0).values(), ["ours"]);
}

#[tokio::test(start_paused = true)]
async fn only_topics_in_use_are_asked_about_and_a_deleted_one_stays_deleted() {
    for release in [
        Release::V0_9,
        Release::V0_10_2,
        Release::V0_11,
        Release::V4_4,
    ] {
        let cluster = filled(release, 1);
        let proxy = Proxy::to(&cluster);
        let client = proxy.client().await;
        let mut reader = reader(&client).await;
        read(&mut reader, 1).await;
        let before = count(&cluster, Api::METADATA);
        sleep(600 * SECOND).await;
        assert!(count(&cluster, Api::METADATA) - before < 20, "{release:?}");

        cluster.topic("t").delete();
        reader.recv().await.unwrap_err();
        let producer = Producer::builder(&client).build().unwrap();
        producer.send(to_t("v")).await.unwrap_err();
        assert!(!cluster.topic("t").exists(), "{release:?}");
        let asked = proxy.asked::<MetadataRequest>();
        let lists_all = asked.iter().any(|asked| asked.request.topics.is_none());
        assert!(!lists_all || release < Release::V0_11, "{release:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_its_partition_when_metadata_has_a_hole_or_a_leader_is_missing() {
    let cluster = TestCluster::builder().topic("t", 4).build();
    let proxy = Proxy::to(&cluster);
    proxy.rewrite::<MetadataRequest>(|_, reply| {
        for topic in &mut reply.topics {
            topic.partitions.retain(|p| p.partition_index != 1);
        }
    });
    cluster.partition("t", 3).remove_leader();
    let producer = Producer::builder(&proxy.client().await).build().unwrap();
    // Java's hash of this key leaves 3 when it is divided by 4, and 0 when by 3.
    let receipt = producer.try_enqueue(to_t("v").key("abc")).unwrap();
    sleep(5 * SECOND).await;
    proxy.heal();
    sleep(5 * SECOND).await;
    assert!(!receipt.is_settled());
    cluster.partition("t", 3).move_leader(0);
    assert_eq!(receipt.await.unwrap().partition(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_listed_with_an_error_is_not_taken_for_an_empty_one() {
    let cluster = filled(Release::V4_4, 0);
    cluster.topic("new").create(2);
    let code = ErrorCode::LEADER_NOT_AVAILABLE.0;
    cluster.inject(Fault::topic_error(Api::METADATA, "new", code).always());
    let topics = Admin::new(&cluster.client().await)
        .list_topics()
        .await
        .unwrap();
    assert_eq!(
        topics.get("new").unwrap().as_ref().unwrap_err().code(),
        Some(code)
    );
    assert_eq!(
        topics
            .get("t")
            .unwrap()
            .as_ref()
            .unwrap()
            .partitions()
            .len(),
        1
    );
}
