use steady_kafka_protocol::messages::{FetchResponse, MetadataRequest};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::Release;

const SECOND: Duration = Duration::from_secs(1);

/// Partition 0 holds `batches` batches of about `size` bytes.
fn cluster_with(release: Release, batches: usize, size: usize) -> TestCluster {
    let cluster = TestCluster::builder().release(release).brokers(2);
    let cluster = cluster.topic("t", 2).build();
    for _ in 0..batches {
        cluster.partition("t", 0).append([vec![0; size]]);
    }
    cluster
}

fn produce_bytes(partition: i32, size: usize) -> ProduceRequest {
    let mut request = produce_to(&[partition]);
    let mut batches = Batch::of_records(&[TestRecord::new(vec![0; size])], 2).unwrap();
    request.topic_data[0].partition_data[0].records = Some(batches.remove(0).bytes);
    request
}

fn bytes_in(response: &FetchResponse) -> usize {
    let parts = response.responses.iter().flat_map(|t| &t.partitions);
    parts.flat_map(|part| &part.records).map(Bytes::len).sum()
}

fn millis(throttle_time_ms: i32) -> Duration {
    Duration::from_millis(throttle_time_ms as u64)
}

#[tokio::test(start_paused = true)]
async fn a_new_broker_answers_at_once_and_then_mutes_only_that_connection() {
    let cluster = cluster_with(Release::V4_4, 0, 0);
    cluster.quota("peer").set_producer_byte_rate(Some(10_000));
    let (mut peer, mut other) = (Peer::to(&cluster, 0).await, Peer::to(&cluster, 0).await);
    let (response, time) = timed(peer.call(&produce_bytes(0, 130_000), 9)).await;
    let throttle = millis(response.throttle_time_ms);
    assert_eq!((time, throttle.as_secs()), (Duration::ZERO, 3));
    assert_eq!(cluster.partition("t", 0).end_offset(), 1);

    let metadata = MetadataRequest::default();
    assert_eq!(timed(other.call(&metadata, 9)).await.1, Duration::ZERO);
    assert_eq!(timed(peer.call(&metadata, 9)).await.1, throttle);
    assert_eq!(cluster.quota("peer").throttled_requests(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_old_broker_delays_its_replies_and_leaves_the_records_in() {
    let cluster = cluster_with(Release::V0_11, 3, 50_000);
    cluster.quota("peer").set_producer_byte_rate(Some(10_000));
    cluster.quota("peer").set_consumer_byte_rate(Some(10_000));
    let mut peer = Peer::to(&cluster, 0).await;
    let (response, time) = timed(peer.call(&fetch_from(0), 5)).await;
    assert_eq!(
        (time, time.as_secs()),
        (millis(response.throttle_time_ms), 5)
    );
    assert_eq!(bytes_in(&response) / 50_000, 3);
    let (response, time) = timed(peer.call(&produce_bytes(0, 130_000), 3)).await;
    assert_eq!(
        (time, time.as_secs()),
        (millis(response.throttle_time_ms), 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_for_one_client_id_on_each_broker_until_it_is_removed() {
    let cluster = cluster_with(Release::V4_4, 0, 0);
    let throttles = async |broker| {
        let mut peer = Peer::to(&cluster, broker).await;
        let response = peer.call(&produce_bytes(broker, 60_000), 9).await;
        response.throttle_time_ms > 0
    };
    cluster.quota("another").set_producer_byte_rate(Some(1));
    assert!(!throttles(0).await);
    cluster.quota("peer").set_producer_byte_rate(Some(10_000));
    let seen = [throttles(0).await, throttles(1).await, throttles(0).await];
    assert_eq!(seen, [false, false, true]);
    cluster.quota("peer").set_producer_byte_rate(None);
    assert!(!throttles(0).await);
}

#[tokio::test(start_paused = true)]
async fn a_steady_producer_gets_its_rate() {
    let cluster = cluster_with(Release::V4_4, 0, 0);
    cluster.quota("peer").set_producer_byte_rate(Some(10_000));
    let (mut peer, began) = (Peer::to(&cluster, 0).await, Instant::now());
    for _ in 0..1000 {
        peer.call(&produce_bytes(0, 5000), 9).await;
    }
    let rate = 5e6 / began.elapsed().as_secs_f64();
    assert!((9000.0..11_000.0).contains(&rate), "{rate}");
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_wants_no_reply_is_muted_too() {
    let cluster = cluster_with(Release::V4_4, 0, 0);
    cluster.quota("peer").set_producer_byte_rate(Some(10_000));
    let mut peer = Peer::to(&cluster, 0).await;
    let request = ProduceRequest {
        acks: 0,
        ..produce_bytes(0, 130_000)
    };
    peer.send(&request, 9).await;
    let (_, time) = timed(peer.call(&MetadataRequest::default(), 9)).await;
    assert_eq!(time.as_secs(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_above_the_window_is_empty_every_time_and_costs_nothing() {
    let cluster = cluster_with(Release::V2_3, 10, 30_000);
    cluster.quota("peer").set_consumer_byte_rate(Some(10_000));
    let mut peer = Peer::to(&cluster, 0).await;
    for _ in 0..3 {
        let response = peer.call(&fetch_from(0), 11).await;
        assert_eq!(response.responses, []);
        assert_eq!(millis(response.throttle_time_ms).as_secs(), 20);
    }
    let mut other = Peer::to(&cluster, 0).await;
    let smaller = FetchRequest {
        max_bytes: 95_000,
        ..fetch_from(0)
    };
    let response = other.call(&smaller, 11).await;
    assert_eq!(
        (bytes_in(&response), response.throttle_time_ms),
        (95_000, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_new_broker_cuts_a_fetch_down_to_the_window_but_not_below_one_batch() {
    let cluster = cluster_with(Release::V4_4, 10, 30_000);
    cluster.partition("t", 0).append([vec![0; 200_000]]);
    cluster.quota("peer").set_consumer_byte_rate(Some(10_000));
    let mut peer = Peer::to(&cluster, 0).await;
    // The reply's own fields put it just above ten seconds of the quota.
    let response = peer.call(&fetch_from(0), 12).await;
    assert!((1..20).contains(&response.throttle_time_ms));
    sleep(SECOND / 2).await;
    assert_eq!(bytes_in(&peer.call(&fetch_from(0), 12).await), 100_000);
    sleep(HOUR).await;
    let response = peer.call(&fetch_from(10), 12).await;
    assert_eq!(response.responses, []);
    assert_eq!(millis(response.throttle_time_ms).as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_fetch_opens_no_session_but_advances_an_open_one() {
    let cluster = cluster_with(Release::V4_4, 1, 200_000);
    cluster.quota("peer").set_consumer_byte_rate(Some(10_000));
    let mut peer = Peer::to(&cluster, 0).await;
    let fetch = |offset, session_id, session_epoch| FetchRequest {
        session_id,
        session_epoch,
        max_wait_ms: 0,
        ..fetch_from(offset)
    };
    assert_eq!(peer.call(&fetch(0, 0, 0), 12).await.session_id, 0);
    let id = peer.call(&fetch(1, 0, 0), 12).await.session_id;
    let response = peer.call(&fetch(0, id, 1), 12).await;
    assert_eq!((response.session_id, bytes_in(&response)), (id, 0));

    cluster.quota("peer").set_consumer_byte_rate(None);
    let unchanged = FetchRequest {
        topics: Vec::new(),
        ..fetch(0, id, 2)
    };
    assert!(bytes_in(&peer.call(&unchanged, 12).await) > 200_000);
}

#[tokio::test(start_paused = true)]
async fn the_request_quota_throttles_every_api_for_at_most_a_second() {
    let cluster = cluster_with(Release::V4_4, 1, 10);
    cluster.quota("peer").set_request_rate(Some(2));
    let mut throttles = Vec::new();
    for _ in 0..24 {
        let mut peer = Peer::to(&cluster, 0).await;
        let response = peer.call(&MetadataRequest::default(), 9).await;
        throttles.push(response.throttle_time_ms);
    }
    assert_eq!(throttles[19..], [0, 500, 1000, 1000, 1000]);
    let response = Peer::to(&cluster, 0).await.call(&fetch_from(0), 12).await;
    assert_eq!((bytes_in(&response), response.throttle_time_ms), (0, 1000));
}

#[tokio::test(start_paused = true)]
async fn slow_acknowledgements_come_one_at_a_time_after_the_records_are_stored() {
    let cluster = one_topic();
    cluster.broker(0).set_ack_delay(SECOND * 5);
    let (mut peer, began) = (Peer::to(&cluster, 0).await, Instant::now());
    for _ in 0..3 {
        peer.send(&produce_to(&[0]), 9).await;
    }
    let mut reader = Peer::to(&cluster, 0).await;
    assert_eq!(reader.fetch(0).await.high_watermark, 1);
    assert_eq!(began.elapsed(), Duration::ZERO);
    for n in 1..=3 {
        peer.receive::<ProduceRequest>(9).await.unwrap();
        assert_eq!(began.elapsed(), SECOND * 5 * n);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_holds_an_acknowledgement_reads_nothing_so_writes_back_up() {
    let cluster = one_topic();
    cluster.broker(0).set_ack_delay(SECOND * 5);
    let mut peer = Peer::to(&cluster, 0).await;
    let request = produce_bytes(0, 900_000);
    timeout(SECOND, peer.send(&request, 9)).await.unwrap();
    assert_eq!(timed(peer.send(&request, 9)).await.1, SECOND * 5);
}
