//! The producer on links that are thin, long or changing. Every time here is simulated.

use std::time::Duration;

use steady_kafka::*;
use steady_kafka_testkit::{Release, TestCluster};
use tokio::time::{Instant, sleep};

use super::producer::*;

/// 64 kbit/s.
const THIN: u64 = 8000;

fn distant(partitions: i32, rate: u64) -> TestCluster {
    let cluster = TestCluster::builder().topic("t", partitions).build();
    cluster.broker(0).set_rate(Some(rate));
    cluster.broker(0).set_delay(Duration::from_millis(50));
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_drains_over_a_thin_link_fills_it_and_never_expires() {
    let cluster = distant(1, THIN);
    let producer = builder(&cluster)
        .await
        .delivery_timeout(10 * SECOND)
        .build()
        .unwrap();
    let began = Instant::now();
    enqueue_all(&producer, &numbers(0..8000)).await;
    producer.flush().await.unwrap();
    assert!(began.elapsed() < 105 * SECOND, "{:?}", began.elapsed());
    assert_eq!(cluster.partition("t", 0).values(), numbers(0..8000));
    assert!(
        produced(&cluster)
            .iter()
            .all(|&size| size < 4 * THIN as usize)
    );
    let metrics = producer.metrics();
    assert_eq!(
        (metrics.batches_retried(), metrics.problems_started()),
        (0, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn partitions_that_wait_their_turn_on_a_thin_link_all_advance_and_none_expires() {
    let cluster = distant(40, THIN);
    let producer = builder(&cluster)
        .await
        .delivery_timeout(10 * SECOND)
        .build()
        .unwrap();
    for (n, value) in (0..).zip(numbers(0..32_000)) {
        producer
            .enqueue(to_t(&value).partition(n % 40))
            .await
            .unwrap();
    }
    sleep(150 * SECOND).await;
    assert!(!cluster.topic("t").end_offsets().contains(&0));
    producer.flush().await.unwrap();
    assert_eq!(producer.metrics().problems_started(), 0);
}

#[tokio::test(start_paused = true)]
async fn one_record_may_take_longer_than_the_delivery_timeout_to_cross() {
    let cluster = distant(1, THIN);
    let producer = builder(&cluster)
        .await
        .delivery_timeout(45 * SECOND)
        .build()
        .unwrap();
    producer.send(to_t(&"x".repeat(900_000))).await.unwrap();
    assert_eq!(cluster.partition("t", 0).end_offset(), 1);
}

#[tokio::test(start_paused = true)]
async fn sizes_follow_a_drop_in_mid_run_and_a_recovery() {
    let cluster = distant(1, 10_000_000);
    let producer = producer(&cluster).await;
    let values = numbers(0..200_000);
    enqueue_all(&producer, &values).await;
    while cluster.partition("t", 0).end_offset() < 30_000 {
        sleep(Duration::from_millis(10)).await;
    }
    cluster.broker(0).set_rate(Some(THIN));
    sleep(1500 * SECOND).await;
    let thin = produced(&cluster);
    assert!(
        thin[thin.len() - 20..]
            .iter()
            .all(|&size| size < 4 * THIN as usize),
        "{thin:?}"
    );
    assert!(cluster.partition("t", 0).end_offset() < 160_000);

    cluster.broker(0).set_rate(Some(10_000_000));
    let began = Instant::now();
    producer.flush().await.unwrap();
    assert!(began.elapsed() < 5 * SECOND && produced(&cluster).len() < thin.len() + 30);
    assert!(cluster.partition("t", 0).values() == values);
}

#[tokio::test(start_paused = true)]
async fn a_thin_link_that_is_cut_again_and_again_still_carries_everything_once() {
    let cluster = distant(1, THIN);
    let producer = producer(&cluster).await;
    let last = enqueue_all(&producer, &numbers(0..8000))
        .await
        .pop()
        .unwrap();
    while !last.is_settled() {
        sleep(10 * SECOND).await;
        cluster.broker(0).cut();
    }
    producer.flush().await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), numbers(0..8000));
}

#[tokio::test(start_paused = true)]
async fn a_link_that_dies_under_load_fails_its_records() {
    let cluster = distant(1, 10_000_000);
    let producer = producer(&cluster).await;
    enqueue_all(&producer, &numbers(0..50_000)).await;
    sleep(SECOND).await;
    cluster.broker(0).stall();
    enqueue_all(&producer, &numbers(0..50_000)).await;
    let began = Instant::now();
    assert_eq!(
        producer.flush().await.unwrap_err().kind(),
        ErrorKind::Timeout
    );
    assert!(began.elapsed() < 135 * SECOND, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_long_round_trip_carries_five_full_batches_for_each_partition() {
    let cluster = distant(3, 1_000_000_000);
    let producer = producer(&cluster).await;
    let value = "x".repeat(10_000);
    producer.send(to_t("connect")).await.unwrap();
    let began = Instant::now();
    for n in 0..9000 {
        producer
            .enqueue(to_t(&value).partition(n % 3))
            .await
            .unwrap();
    }
    producer.flush().await.unwrap();
    // 90 MB at 15 MB a round trip, after two to measure the link and prove the sequences.
    assert!(began.elapsed() < SECOND, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn records_that_compress_to_almost_nothing_still_reach_full_batches() {
    let cluster = distant(1, 10_000_000);
    let producer = builder(&cluster)
        .await
        .compression(Compression::Zstd)
        .build()
        .unwrap();
    enqueue_all(&producer, &vec!["x".repeat(10_000); 1000]).await;
    producer.flush().await.unwrap();
    assert!(produced(&cluster).len() < 20, "{:?}", produced(&cluster));
}

/// Sizes batches for a fast link, slows it to `rate`, and gives back the last of `values`.
async fn caught_by_a_drop(
    cluster: &TestCluster,
    rate: u64,
    values: &[String],
) -> (Producer, Receipt) {
    let producer = builder(cluster).await.linger(SECOND).build().unwrap();
    producer.send(to_t(&"x".repeat(100_000))).await.unwrap();
    cluster.broker(0).set_rate(Some(rate));
    let last = enqueue_all(&producer, values).await.pop().unwrap();
    (producer, last)
}

#[tokio::test(start_paused = true)]
async fn a_link_that_slows_and_is_then_cut_again_and_again_still_carries_everything() {
    // The smaller fits the socket's buffer, so it may have landed for all that the producer knows.
    for count in [2000, 9000] {
        for release in [Release::V0_10_2, Release::V0_11, Release::V4_4] {
            let cluster = TestCluster::builder()
                .release(release)
                .topic("t", 1)
                .build();
            let values = numbers(0..count);
            let (producer, last) = caught_by_a_drop(&cluster, THIN, &values).await;
            while !last.is_settled() {
                sleep(10 * SECOND).await;
                cluster.broker(0).cut();
            }
            producer.flush().await.unwrap();
            let mut log = cluster.partition("t", 0).values().split_off(1);
            if release == Release::V0_10_2 {
                let mut seen = std::collections::BTreeSet::new();
                log.retain(|value| seen.insert(value.clone()));
            }
            assert!(log == values, "{release:?}, {count}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_in_doubt_crosses_a_link_that_has_become_very_thin() {
    let (cluster, values) = (one_partition(), numbers(0..2500));
    let (producer, _) = caught_by_a_drop(&cluster, 500, &values).await;
    producer.flush().await.unwrap();
    assert!(cluster.partition("t", 0).values()[1..] == values);
}
