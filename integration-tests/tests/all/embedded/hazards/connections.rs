//! Sockets that block, die or refuse, and brokers whose versions mislead.

use std::time::Duration;

use steady_kafka::{ErrorKind, Producer, Record};
use steady_kafka_client::internal::{self, Connection, Lane};
use steady_kafka_protocol::messages::*;
use steady_kafka_protocol::{ApiKey, TopicId};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::{Instant, sleep, timeout};

use super::proxy::Proxy;
use super::{count, filled, member};
use crate::consuming::*;

async fn connection(cluster: &TestCluster) -> Connection {
    let client = cluster.client().await;
    let inner = internal::cluster(&client);
    let broker = inner.view().brokers.values().next().unwrap().clone();
    inner.pool(Lane::General).connect(&broker).await.unwrap()
}

/// Several times what a socket's buffer holds.
fn large_request() -> MetadataRequest {
    let topic = metadata::RequestTopic {
        name: Some("x".repeat(30_000)),
        ..Default::default()
    };
    MetadataRequest {
        topics: Some(vec![topic; 40]),
        ..Default::default()
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_dropped_half_written_leaves_the_stream_whole() {
    let cluster = filled(Release::V4_4, 0);
    let (connection, large) = (connection(&cluster).await, large_request());
    cluster.broker(0).set_rates(Some(100_000), None);
    assert!(timeout(2 * SECOND, connection.call(&large)).await.is_err());
    assert!((100_000..300_000).contains(&cluster.broker(0).bytes_received()));

    let next = connection.call(&MetadataRequest::default()).await.unwrap();
    assert_eq!((next.brokers.len(), next.topics.len()), (1, 0));
    assert_eq!(cluster.misunderstood(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stops_reading_ends_the_write_and_what_is_queued_behind_it() {
    let cluster = filled(Release::V4_4, 0);
    let connection = connection(&cluster).await;
    cluster.broker(0).stall();
    let blocked = connection.send(&large_request(), 4, Duration::ZERO);
    let queued = connection.send(&MetadataRequest::default(), 4, Duration::ZERO);
    for request in [blocked, queued] {
        let failure = timeout(65 * SECOND, request).await.unwrap().unwrap_err();
        assert_eq!(
            (failure.error.kind(), failure.written),
            (ErrorKind::Timeout, false)
        );
    }
    assert!(connection.is_closed());
}

#[tokio::test(start_paused = true)]
async fn the_first_record_after_an_idle_connection_died_is_stored() {
    let cluster = filled(Release::V4_4, 0);
    let producer = Producer::builder(&cluster.client().await).build().unwrap();
    producer.send(Record::to("t").value("0")).await.unwrap();
    sleep(600 * SECOND).await;
    cluster.broker(0).cut();
    producer.send(Record::to("t").value("1")).await.unwrap();

    // A firewall that has forgotten a connection swallows its bytes without a word.
    sleep(600 * SECOND).await;
    cluster.inject(Fault::delay_request(Api::PRODUCE, 86_400 * SECOND));
    producer.send(Record::to("t").value("2")).await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), numbers(0..3));
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_holds_up_neither_heartbeats_nor_sends() {
    let cluster = filled(Release::V2_8, 1);
    cluster.topic("other").create(1);
    let builder = cluster
        .client_builder()
        .property("fetch.max.wait.ms", "25000");
    let client = builder.unwrap().connect().await.unwrap();
    let mut consumer = member(&client)
        .session_timeout(6 * SECOND)
        .join()
        .await
        .unwrap();
    take(&mut consumer, 1).await;
    let producer = Producer::builder(&client).build().unwrap();
    let generation = cluster.group("g").generation();
    for _ in 0..10 {
        sleep(7 * SECOND).await;
        let sending = producer.send(Record::to("other").value("v"));
        timeout(SECOND, sending).await.unwrap().unwrap();
    }
    assert!(count(&cluster, Api::FETCH) < 8, "the polls were not long");
    assert_eq!(cluster.group("g").generation(), generation);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_refuses_or_hangs_up_is_dialled_at_growing_and_uneven_intervals() {
    for accepts in [false, true] {
        let cluster = filled(Release::V4_4, 0);
        let proxy = Proxy::to(&cluster);
        let client = proxy.client().await;
        let inner = internal::cluster(&client);
        let broker = inner.view().brokers.values().next().unwrap().clone();
        let (pool, before) = (inner.pool(Lane::General), proxy.dials().len());
        match accepts {
            true => cluster.inject(Fault::lose_request(Api::LIST_GROUPS).always()),
            false => cluster.broker(0).stop(),
        }
        for _ in 0..20 {
            if let Ok(connection) = pool.connect(&broker).await {
                connection
                    .call(&ListGroupsRequest::default())
                    .await
                    .unwrap_err();
            }
        }
        let dials = proxy.dials().split_off(before);
        let gaps: Vec<_> = dials.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(
            gaps[0] < SECOND / 10 && gaps[8..].iter().all(|&gap| gap > SECOND),
            "{gaps:?}"
        );
        assert!(gaps[8..].iter().any(|&gap| gap != gaps[8]), "{gaps:?}");

        cluster.clear_faults();
        cluster.broker(0).start();
        let connection = pool.connect(&broker).await.unwrap();
        connection
            .call(&ListGroupsRequest::default())
            .await
            .unwrap();
        cluster.broker(0).cut();
        sleep(SECOND).await;
        let began = Instant::now();
        pool.connect(&broker).await.unwrap();
        assert_eq!(
            began.elapsed(),
            Duration::ZERO,
            "a good reply ends the back-off"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_connection_asks_for_versions_in_a_version_that_its_broker_lacks() {
    let cluster = filled(Release::V4_4, 0);
    let proxy = Proxy::to(&cluster);
    let producer = Producer::builder(&proxy.client().await).build().unwrap();
    for (release, newest) in [
        (Release::V4_4, 5),
        (Release::V0_10_2, 0),
        (Release::V2_8, 3),
        (Release::V0_11, 0),
    ] {
        cluster.broker(0).restart_as(release);
        let before = proxy.asked::<ApiVersionsRequest>().len();
        producer.send(Record::to("t").value("v")).await.unwrap();
        let asked = proxy.asked::<ApiVersionsRequest>().split_off(before);
        assert_eq!(asked[0].version, 0);
        assert_eq!(asked.iter().map(|asked| asked.version).max(), Some(newest));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_broker_that_gives_no_topic_ids_is_asked_by_name() {
    let cluster = filled(Release::V4_4, 30);
    let proxy = Proxy::to(&cluster);
    proxy.rewrite::<MetadataRequest>(|_, reply| {
        reply
            .topics
            .iter_mut()
            .for_each(|topic| topic.topic_id = TopicId::NONE);
    });
    let mut consumer = member(&proxy.client().await).join().await.unwrap();
    assert_eq!(take(&mut consumer, 30).await, numbers(0..30));
    consumer.close(DEADLINE).await.unwrap();
    assert_eq!(cluster.group("g").committed("t"), [Some(30)]);
}

#[tokio::test(start_paused = true)]
async fn a_broker_without_a_shared_version_of_produce_is_named_and_tried_again() {
    let cluster = filled(Release::V4_4, 0);
    let proxy = Proxy::to(&cluster);
    proxy.rewrite::<ApiVersionsRequest>(|_, reply| {
        reply.api_keys.retain(|api| api.api_key != ApiKey::PRODUCE);
    });
    let producer = Producer::builder(&proxy.client().await).build().unwrap();
    let error = producer.send(Record::to("t").value("v")).await.unwrap_err();
    assert!(
        error.to_string().contains("not offer the Produce request"),
        "{error}"
    );
    assert!(proxy.dials().len() < 100, "{}", proxy.dials().len());

    proxy.heal();
    producer.send(Record::to("t").value("v")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_network_that_cuts_the_first_dozen_requests_is_not_taken_for_a_wrong_port() {
    let cluster = filled(Release::V4_4, 0);
    cluster.inject(Fault::lose_reply(Api::METADATA).times(12));
    cluster.client_builder().connect().await.unwrap();
    assert_eq!(cluster.pending_faults(), 0);
}

#[tokio::test(start_paused = true)]
async fn cuts_before_and_after_an_outage_do_not_add_up_to_a_wrong_port() {
    let cluster = filled(Release::V4_4, 0);
    cluster.inject(Fault::lose_reply(Api::METADATA).times(9));
    let builder = cluster.client_builder().connect_timeout(120 * SECOND);
    let connecting = tokio::spawn(builder.connect());
    sleep(2 * SECOND).await;
    cluster.broker(0).stop();
    sleep(15 * SECOND).await;
    cluster.broker(0).start();
    connecting.await.unwrap().unwrap();
    assert_eq!(cluster.pending_faults(), 0);
}
