//! Replies that send a client elsewhere: leader hints (KIP-951) and `REBOOTSTRAP_REQUIRED` (KIP-1102,
//! KIP-1242).

use steady_kafka::*;
use steady_kafka_client::internal::{self, Lane};
use steady_kafka_protocol::messages::MetadataRequest;
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch};
use steady_kafka_testkit::{Api, Fault, TestCluster};
use tokio::time::{Instant, sleep};

use super::proxy::Proxy;
use super::{member, reader};
use crate::consuming::*;

fn two_brokers() -> TestCluster {
    TestCluster::builder().brokers(2).topic("t", 1).build()
}

/// Makes Metadata say for ever that broker 0 leads, in its present epoch.
fn with_stale_metadata(cluster: &TestCluster) -> Proxy {
    let proxy = Proxy::to(cluster);
    let first_epoch = LeaderEpoch(cluster.partition("t", 0).leader_epoch());
    proxy.rewrite::<MetadataRequest>(move |_, reply| {
        for partition in reply.topics.iter_mut().flat_map(|it| &mut it.partitions) {
            partition.leader_id = BrokerId(0);
            partition.leader_epoch = first_epoch;
        }
    });
    proxy
}

#[tokio::test(start_paused = true)]
async fn a_producer_and_a_reader_follow_a_leader_that_metadata_does_not_show_yet() {
    let cluster = two_brokers();
    let proxy = with_stale_metadata(&cluster);
    let producer = Producer::builder(&proxy.client().await).build().unwrap();
    let mut reader = reader(&proxy.client().await).await;
    for (leader, value) in [(0, "before"), (1, "after")] {
        let moved = Instant::now();
        if leader != 0 {
            cluster.partition("t", 0).move_leader(leader);
        }
        producer.send(Record::to("t").value(value)).await.unwrap();
        assert_eq!(read(&mut reader, 1).await, [value]);
        assert!(moved.elapsed() < SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn rebootstrap_required_replaces_every_connection_beginning_at_the_bootstrap_address() {
    let cluster = two_brokers();
    let proxy = Proxy::to(&cluster);
    proxy.resolve("bootstrap:9092", cluster.broker(1).address());
    let client = proxy
        .builder()
        .bootstrap("bootstrap:9092")
        .connect()
        .await
        .unwrap();
    let producer = Producer::builder(&client).build().unwrap();
    let mut consumer = member(&client).join().await.unwrap();
    producer.send(Record::to("t").value("a")).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, ["a"]);

    let connections = |from| {
        let requests = cluster.requests().split_off(from);
        requests.into_iter().map(|request| request.connection())
    };
    let (newest_before, asked) = (connections(0).max(), proxy.asked::<MetadataRequest>().len());
    cluster.inject(Fault::error(Api::METADATA, code::REBOOTSTRAP_REQUIRED));
    let shared = internal::cluster(&client);
    assert!(shared.refreshed().await.failure.is_none());
    let answered = proxy.asked::<MetadataRequest>().split_off(asked + 1);
    let answered = answered
        .iter()
        .find(|it| it.request.topics != Some(Vec::new()));
    assert_eq!(answered.unwrap().address, cluster.broker(1).address());

    let since = cluster.requests().len();
    producer.send(Record::to("t").value("b")).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, ["b"]);
    consumer.close(DEADLINE).await.unwrap();
    assert!(connections(since).min() > newest_before);
    assert_eq!(cluster.group("g").committed("t"), [Some(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_lasting_demand_to_rebootstrap_is_retried_calmly_until_it_ends() {
    let cluster = two_brokers();
    let proxy = Proxy::to(&cluster);
    let client = proxy.client().await;
    let producer = Producer::builder(&client).build().unwrap();
    producer.send(Record::to("t").value("a")).await.unwrap();
    proxy.rewrite::<MetadataRequest>(|_, reply| reply.error_code = ErrorCode::REBOOTSTRAP_REQUIRED);
    let view = internal::cluster(&client).refreshed().await;
    let failure = view.failure.as_ref().unwrap();
    assert!(failure.is_retriable() && failure.code() == Some(code::REBOOTSTRAP_REQUIRED));
    let receipt = producer.enqueue(Record::to("t").value("b")).await.unwrap();
    sleep(60 * SECOND).await;
    assert!(proxy.dials().len() < 120, "{}", proxy.dials().len());
    proxy.heal();
    receipt.await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_leads_to_another_broker_is_named_and_costs_no_other_connection() {
    let cluster = two_brokers();
    let proxy = Proxy::to(&cluster);
    let client = proxy.client().await;
    let shared = internal::cluster(&client);
    let (pool, brokers) = (shared.pool(Lane::Fetch), shared.view().brokers.clone());
    let healthy = pool.connect(&brokers[&BrokerId(0)]).await.unwrap();
    proxy.resolve(&cluster.broker(1).address(), cluster.broker(0).address());
    let error = pool.connect(&brokers[&BrokerId(1)]).await.unwrap_err();
    assert_eq!(error.code(), Some(code::REBOOTSTRAP_REQUIRED));
    assert!(error.is_retriable() && error.broker() == Some(1));
    for _ in 0..10 {
        assert!(shared.refreshed().await.failure.is_none());
    }
    assert!(!healthy.is_closed());

    let trusting = proxy
        .builder()
        .property("metadata.cluster.check.enable", "false");
    let trusting = trusting.unwrap().connect().await.unwrap();
    let pool = internal::cluster(&trusting).pool(Lane::Fetch);
    pool.connect(&brokers[&BrokerId(1)]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_reused_bootstrap_connection_that_has_reached_another_broker_is_closed() {
    let cluster = two_brokers();
    let (proxy, address) = (Proxy::to(&cluster), cluster.broker(0).address());
    proxy.resolve(&address, cluster.broker(1).address());
    let client = proxy.builder().bootstrap(&address).connect().await.unwrap();
    let shared = internal::cluster(&client);
    let leader = shared.view().brokers[&BrokerId(0)].clone();
    let pool = shared.pool_for_records(Lane::Produce);
    let reused = pool.connect(&leader).await.unwrap();
    assert_eq!(proxy.dials().len(), 1);

    // This request leaves before the check has been answered.
    let error = reused.call(&MetadataRequest::default()).await.unwrap_err();
    assert_eq!(error.code(), Some(code::REBOOTSTRAP_REQUIRED));
    assert_eq!(error.broker(), Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_bootstrap_connection_on_which_a_reply_is_awaited_is_not_reused() {
    let cluster = TestCluster::builder().brokers(1).build();
    let client = cluster.client().await;
    let shared = internal::cluster(&client);
    cluster.inject(Fault::delay_reply(Api::METADATA, SECOND));
    shared.refresh();
    sleep(SECOND / 2).await;
    let broker = shared.view().brokers[&BrokerId(0)].clone();
    let pool = shared.pool_for_records(Lane::Fetch);
    let _connection = pool.connect(&broker).await.unwrap();
    assert_eq!(cluster.broker(0).connections(), 2);
}
