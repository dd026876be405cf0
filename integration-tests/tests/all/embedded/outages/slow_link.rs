//! A slow link is not a dead link.

use std::time::Duration;

use steady_kafka::{Consumer, ErrorKind, ProblemKind, Reader, Start};
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::{Release, TestCluster};
use tokio::time::{Instant, timeout};

use crate::consuming::*;

/// 64 kbit/s.
const THIN: u64 = 8000;
const ONE_WAY: Duration = Duration::from_millis(50);

fn filled(release: Release, records: usize, width: usize, per_batch: usize) -> TestCluster {
    let cluster = TestCluster::builder()
        .release(release)
        .topic("t", 3)
        .build();
    for index in 0..3 {
        let values = (index..records).step_by(3).map(|n| format!("{n:0>width$}"));
        cluster
            .partition("t", index as i32)
            .append_in_batches(per_batch, values);
    }
    cluster.broker(0).set_delay(ONE_WAY);
    cluster
}

async fn open(cluster: &TestCluster) -> Reader {
    Reader::builder(&cluster.client().await)
        .topic("t")
        .stop_at_end()
        .open()
        .await
        .unwrap()
}

/// Reads for `time` or to the end, and checks that each partition goes on where it was.
/// Returns how many records each one gave.
async fn read_for(reader: &mut Reader, next: &mut [i64; 3], time: Duration) -> [i64; 3] {
    let before = *next;
    let reading = async {
        while let Some(batch) = reader.next_batch().await.unwrap() {
            let next = &mut next[batch.partition() as usize];
            assert_eq!(batch.iter().next().unwrap().offset(), *next);
            *next += batch.len() as i64;
        }
    };
    let _ = timeout(time, reading).await;
    [0, 1, 2].map(|index| next[index] - before[index])
}

#[tokio::test(start_paused = true)]
async fn a_million_records_cross_64_kbit_at_nearly_its_whole_rate() {
    let cluster = filled(Release::V4_4, 1_000_000, 10, 900);
    cluster.broker(0).set_rate(Some(THIN));
    let (began, mut next) = (Instant::now(), [0; 3]);
    let mut reader = open(&cluster).await;
    assert!(
        read_for(&mut reader, &mut next, 15 * SECOND)
            .await
            .iter()
            .all(|&count| count > 0)
    );
    let rate = reader.control().health().links()[0]
        .download_rate()
        .unwrap();
    assert!((THIN * 3 / 4..THIN * 5 / 4).contains(&rate), "{rate}");
    read_for(&mut reader, &mut next, 5000 * SECOND).await;
    assert_eq!(next.iter().sum::<i64>(), 1_000_000);
    let metrics = reader.control().metrics();
    let share = metrics.bytes_fetched() as f64 / (THIN as f64 * began.elapsed().as_secs_f64());
    assert!(share > 0.9, "{share}");
    assert_eq!(metrics.problems_started(), 0);
}

#[tokio::test(start_paused = true)]
async fn any_batch_size_and_broker_age_keeps_a_thin_link_busy() {
    for release in [Release::V0_9, Release::V0_10_2, Release::V4_4] {
        for per_batch in [1, 30, 100, 500, 3000] {
            let cluster = filled(release, 60_000, 100, per_batch);
            cluster.broker(0).set_rate(Some(THIN));
            let mut reader = open(&cluster).await;
            let counts = read_for(&mut reader, &mut [0; 3], 600 * SECOND).await;
            let metrics = reader.control().metrics();
            let share = metrics.bytes_fetched() as f64 / (THIN * 600) as f64;
            assert!(share > 0.8, "{release:?} {per_batch}: {share}");
            assert!(
                counts.iter().all(|&count| count > 0),
                "{release:?} {per_batch}: {counts:?}"
            );
            assert_eq!(metrics.problems_started(), 0, "{release:?} {per_batch}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn fetches_follow_a_drop_in_mid_response_and_a_recovery() {
    let cluster = filled(Release::V4_4, 90_000, 1000, 10);
    cluster.broker(0).set_rate(Some(5_000_000));
    let (mut reader, mut next) = (open(&cluster).await, [0; 3]);
    read_for(&mut reader, &mut next, 2 * SECOND).await;
    cluster.broker(0).set_rate(Some(THIN));
    read_for(&mut reader, &mut next, 10 * SECOND).await;
    let counts = read_for(&mut reader, &mut next, 30 * SECOND).await;
    assert!(counts.iter().all(|&count| count >= 40), "{counts:?}");
    cluster.broker(0).set_rate(None);
    read_for(&mut reader, &mut next, 3 * SECOND).await;
    assert_eq!(next, [30_000; 3]);
    assert_eq!(reader.control().metrics().problems_started(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_link_that_is_cut_again_and_again_delivers_everything_once() {
    for release in [Release::V0_9, Release::V4_4] {
        let cluster = filled(release, 30_000, 10, 100);
        cluster.broker(0).cut_after(Some(10_000));
        let (mut reader, mut next) = (open(&cluster).await, [0; 3]);
        assert!(
            read_for(&mut reader, &mut next, 10 * SECOND)
                .await
                .iter()
                .all(|&count| count > 0)
        );
        read_for(&mut reader, &mut next, 600 * SECOND).await;
        assert_eq!(next, [10_000; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_on_a_thin_link_keeps_its_place_and_keeps_committing() {
    let cluster = filled(Release::V2_8, 100_000, 10, 900);
    cluster.broker(0).set_rate(Some(THIN));
    let consumer = Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t");
    let consumer = consumer.session_timeout(6 * SECOND).join().await.unwrap();
    let (handled, group) = (Handled::default(), cluster.group("g"));
    let worker = Worker::start(consumer, Duration::ZERO, &handled);
    for mark in (1..=10).map(|n| n * 10_000) {
        within(40 * SECOND, "commits", async || {
            group.committed("t").iter().flatten().sum::<i64>() >= mark
        })
        .await;
    }
    assert_eq!(
        (handled.count(), worker.control.metrics().assignments()),
        (100_000, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_link_that_is_dead_or_only_drips_is_found_and_reported() {
    for is_dripping in [false, true] {
        let cluster = filled(Release::V4_4, 3000, 1000, 100);
        cluster.broker(0).set_rate(Some(100_000));
        let (mut reader, mut next) = (open(&cluster).await, [0; 3]);
        read_for(&mut reader, &mut next, 5 * SECOND).await;
        match is_dripping {
            true => cluster.broker(0).set_rate(Some(20)),
            false => cluster.broker(0).stall(),
        }
        let began = Instant::now();
        let error = timeout(200 * SECOND, reader.next_batch())
            .await
            .unwrap()
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.broker()),
            (ErrorKind::Stalled, Some(0)),
            "{error}"
        );
        assert!(began.elapsed() < if is_dripping { 120 } else { 62 } * SECOND);
        let problem = problem(&reader.control(), ProblemKind::BrokerUnreachable).await;
        assert!(!problem.restart_may_help());
        cluster.broker(0).resume();
        cluster.broker(0).set_rate(None);
        read_for(&mut reader, &mut next, 50 * SECOND).await;
        assert_eq!(next, [1000; 3]);
    }
}
