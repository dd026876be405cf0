//! The reader, and the fetch loop under it.

use std::time::{Duration, UNIX_EPOCH};

use futures::{FutureExt, StreamExt};
use steady_kafka::{
    ErrorKind, OnGap, PartitionState, Position, ProblemKind, Reader, TopicPartition,
};
use steady_kafka_integration_tests::soon;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, TestRecord};
use tokio::time::{sleep, timeout};

use crate::consuming::*;

fn filled(count: usize) -> TestCluster {
    let cluster = TestCluster::builder().brokers(2).topic("t", 1).build();
    cluster
        .partition("t", 0)
        .append_in_batches(10, numbers(0..count));
    cluster
}

async fn open(cluster: &TestCluster, on_gap: OnGap) -> Reader {
    Reader::builder(&cluster.client().await)
        .topic("t")
        .on_gap(on_gap)
        .open()
        .await
        .unwrap()
}

fn t0() -> TopicPartition {
    TopicPartition::new("t", 0)
}

#[tokio::test(start_paused = true)]
async fn it_starts_at_any_position_and_stops_at_the_end() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let stamped = (0..100).map(|n| TestRecord::new(n.to_string()).with_timestamp_millis(1000 + n));
    cluster.partition("t", 0).append_in_batches(10, stamped);
    let client = cluster.client().await;
    let at = |millis| Position::Time(UNIX_EPOCH + Duration::from_millis(millis));
    for (position, first) in [
        (Position::Beginning, 0),
        (Position::Offset(15), 15),
        (Position::BeforeEnd(7), 93),
        (Position::BeforeEnd(u64::MAX), 0),
        (at(1042), 42),
        (at(5000), 100),
        (Position::End, 100),
    ] {
        let reader = Reader::builder(&client)
            .topic("t")
            .from(position)
            .stop_at_end();
        let mut reader = reader.open().await.unwrap();
        assert_eq!(
            read(&mut reader, usize::MAX).await,
            numbers(first..100),
            "{position:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn from_the_end_it_sees_everything_stored_after_it_opened() {
    let cluster = filled(10);
    cluster
        .brokers()
        .for_each(|broker| broker.set_delay(Duration::from_millis(50)));
    let reader = Reader::builder(&cluster.client().await)
        .topic("t")
        .from(Position::End);
    let reader = reader.open().await.unwrap();
    cluster.partition("t", 0).append(["new"]);
    let first = reader.map(Result::unwrap).next().await.unwrap();
    assert_eq!(text(&first), "new");
}

#[tokio::test(start_paused = true)]
async fn bad_requests_are_refused_by_name() {
    let cluster = TestCluster::builder()
        .release(Release::V0_9)
        .topic("t", 2)
        .build();
    let client = cluster.client().await;
    let refusal =
        async |reader: steady_kafka::ReaderBuilder| reader.open().await.unwrap_err().kind();
    assert_eq!(refusal(Reader::builder(&client)).await, ErrorKind::Config);
    assert_eq!(
        refusal(Reader::builder(&client).topic("a b")).await,
        ErrorKind::Config
    );
    assert_eq!(
        refusal(Reader::builder(&client).topic("u")).await,
        ErrorKind::UnknownTopic
    );
    assert_eq!(
        refusal(Reader::builder(&client).partition("t", 2)).await,
        ErrorKind::UnknownPartition
    );
    let by_time = Reader::builder(&client)
        .topic("t")
        .from(Position::Time(UNIX_EPOCH));
    let error = by_time.open().await.unwrap().recv().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(!cluster.topic("u").exists());
}

#[tokio::test(start_paused = true)]
async fn a_seek_wins_over_what_is_buffered_and_in_flight() {
    let cluster = filled(1000);
    cluster
        .brokers()
        .for_each(|broker| broker.set_rate(Some(2000)));
    let mut reader = open(&cluster, OnGap::Stop).await;
    for target in [500, 3, 990, 0] {
        reader.control().seek(&t0(), Position::End).unwrap();
        sleep(Duration::from_millis(1)).await;
        reader.control().seek(&t0(), target as i64).unwrap();
        assert_eq!(read(&mut reader, 5).await, numbers(target..target + 5));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_healthy_keeps_its_lag_true_and_loses_nothing() {
    let cluster = filled(100);
    let mut reader = open(&cluster, OnGap::Stop).await;
    let control = reader.control();
    read(&mut reader, 5).await;
    control.pause(&t0());
    sleep(SECOND).await;
    cluster.partition("t", 0).append(numbers(100..150));
    assert!(timeout(600 * SECOND, reader.recv()).await.is_err());
    let health = control.health();
    assert!(health.is_healthy());
    assert_eq!(health.partitions()[0].state(), PartitionState::Paused);
    assert_eq!(health.partitions()[0].lag(), Some(145));
    control.resume(&t0());
    assert_eq!(read(&mut reader, 145).await, numbers(5..150));
    assert_eq!(
        control.health().partitions()[0].state(),
        PartitionState::CaughtUp
    );
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_receive_loses_nothing() {
    let cluster = filled(2000);
    cluster
        .brokers()
        .for_each(|broker| broker.set_rate(Some(20_000)));
    let (mut reader, mut values) = (open(&cluster, OnGap::Stop).await, Vec::new());
    while values.len() < 2000 {
        match reader.recv().now_or_never() {
            Some(message) => values.push(text(&message.unwrap().unwrap())),
            None => sleep(Duration::from_millis(1)).await,
        }
    }
    assert_eq!(values, numbers(0..2000));
}

#[tokio::test(start_paused = true)]
async fn it_follows_leaders_addresses_lost_sessions_and_new_partitions() {
    let cluster = filled(10);
    let (mut reader, partition) = (open(&cluster, OnGap::Stop).await, cluster.partition("t", 0));
    assert_eq!(read(&mut reader, 10).await, numbers(0..10));
    let upsets: [&dyn Fn(); 5] = [
        &|| partition.move_leader(1),
        &|| cluster.broker(1).change_address(),
        &|| cluster.broker(1).evict_fetch_sessions(),
        &|| cluster.inject(Fault::lose_reply(Api::FETCH).times(3)),
        &|| cluster.broker(1).stop(),
    ];
    for (n, upset) in (10..).zip(upsets) {
        upset();
        partition.append([n.to_string()]);
        assert_eq!(read(&mut reader, 1).await, [n.to_string()]);
    }
    cluster.topic("t").grow_to(2);
    cluster.partition("t", 1).append(["early"]);
    assert_eq!(read(&mut reader, 1).await, ["early"]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_reader_names_its_partitions_once_and_asks_twice_a_second() {
    let cluster = TestCluster::builder().topic("t", 200).build();
    let _reader = open(&cluster, OnGap::Stop).await;
    sleep(60 * SECOND).await;
    let fetches: Vec<_> = cluster
        .requests()
        .into_iter()
        .filter(|r| r.api() == Api::FETCH)
        .collect();
    assert!((100..130).contains(&fetches.len()), "{}", fetches.len());
    assert!(fetches[1..].iter().all(|fetch| fetch.size() < 100));
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_batch_is_reported_and_not_skipped_until_a_seek() {
    let cluster = filled(50);
    cluster.partition("t", 0).corrupt(25);
    let mut reader = open(&cluster, OnGap::SkipToEarliest).await;
    assert_eq!(read(&mut reader, 20).await, numbers(0..20));
    let error = reader.recv().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.partition()),
        (ErrorKind::Corrupt, Some(0))
    );
    assert!(error.to_string().contains("seek to offset 30"), "{error}");
    assert!(std::error::Error::source(&error).is_some());
    problem(&reader.control(), ProblemKind::UnreadableBatch).await;
    assert_eq!(reader.recv().await.unwrap_err().kind(), ErrorKind::Stalled);
    reader.control().seek(&t0(), 30).unwrap();
    assert_eq!(read(&mut reader, 20).await, numbers(30..50));
}

#[tokio::test(start_paused = true)]
async fn deleted_records_are_named_and_skipped_only_by_choice() {
    let cluster = filled(100);
    cluster.partition("t", 0).delete_records_before(60);
    let client = cluster.client().await;
    let from_20 = |on_gap| {
        Reader::builder(&client)
            .partition_from("t", 0, 20)
            .on_gap(on_gap)
            .open()
    };
    let error = from_20(OnGap::Stop)
        .await
        .unwrap()
        .recv()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Gap);
    assert!(error.to_string().contains("offsets 20 to 59"), "{error}");
    let mut skipping = from_20(OnGap::SkipToEarliest).await.unwrap();
    assert_eq!(read(&mut skipping, 40).await, numbers(60..100));
}

#[tokio::test(start_paused = true)]
async fn a_log_that_was_truncated_and_regrew_is_noticed() {
    for on_gap in [OnGap::Stop, OnGap::SkipToEarliest] {
        let cluster = filled(100);
        let (mut reader, partition) = (open(&cluster, on_gap).await, cluster.partition("t", 0));
        read(&mut reader, 100).await;
        partition.truncate(70);
        partition.append_in_batches(10, numbers(1000..1050));
        if on_gap == OnGap::Stop {
            let error = reader.recv().await.unwrap_err();
            assert!(error.to_string().contains("offsets 70 to 99"), "{error}");
        } else {
            assert_eq!(read(&mut reader, 50).await, numbers(1000..1050));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_made_anew_is_noticed() {
    for on_gap in [OnGap::Stop, OnGap::SkipToEarliest] {
        let cluster = filled(20);
        let mut reader = open(&cluster, on_gap).await;
        read(&mut reader, 20).await;
        cluster.topic("t").delete();
        sleep(SECOND / 100).await;
        cluster.topic("t").create(1);
        cluster.partition("t", 0).append(numbers(1000..1050));
        if on_gap == OnGap::Stop {
            assert_eq!(reader.recv().await.unwrap_err().kind(), ErrorKind::Gap);
            reader.control().seek(&t0(), Position::Beginning).unwrap();
        }
        assert_eq!(read(&mut reader, 50).await, numbers(1000..1050));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_on_many_partitions_stays_in_budget_and_starves_none() {
    const BUDGET: usize = 1 << 20;
    for release in [Release::V0_9, Release::V4_4] {
        let cluster = TestCluster::builder()
            .release(release)
            .brokers(2)
            .topic("t", 50)
            .build();
        for index in 0..50 {
            cluster
                .partition("t", index)
                .append_in_batches(2, vec!["x".repeat(10_000); 40]);
        }
        let reader = Reader::builder(&cluster.client().await)
            .topic("t")
            .memory_max_bytes(BUDGET);
        let mut reader = reader.open().await.unwrap();
        let mut counts = [0; 50];
        for n in 0..2000 {
            counts[reader.recv().await.unwrap().unwrap().partition() as usize] += 1;
            sleep(Duration::from_millis(100)).await;
            assert!(reader.control().metrics().buffered_bytes() <= BUDGET);
            assert!(
                n != 1500 || counts.iter().all(|&count| count > 0),
                "{counts:?}"
            );
        }
        assert_eq!(reader.control().metrics().problems_started(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_partitions_prefetch_makes_room_for_the_others() {
    let cluster = TestCluster::builder().topic("t", 2).build();
    let large = || vec!["x".repeat(100_000); 20];
    cluster.partition("t", 0).append_in_batches(1, large());
    let reader = Reader::builder(&cluster.client().await)
        .topic("t")
        .memory_max_bytes(150_000);
    let mut reader = reader.open().await.unwrap();
    let control = reader.control();
    soon("prefetch", async || control.metrics().buffered_bytes() > 0).await;
    control.pause(&t0());
    cluster.partition("t", 1).append_in_batches(1, large());
    assert_eq!(read(&mut reader, 20).await.len(), 20);
    control.resume_all();
    assert_eq!(reader.recv().await.unwrap().unwrap().offset(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_message_larger_than_the_fetch_arrives_from_an_old_broker() {
    let cluster = TestCluster::builder()
        .release(Release::V0_9)
        .topic("t", 1)
        .build();
    let values = ["small".into(), "x".repeat(900_000), "small".into()];
    cluster
        .partition("t", 0)
        .append_in_batches(1, values.clone());
    let reader = Reader::builder(&cluster.client().await)
        .topic("t")
        .memory_max_bytes(100_000);
    assert_eq!(read(&mut reader.open().await.unwrap(), 3).await, values);
}

#[tokio::test(start_paused = true)]
async fn another_cluster_at_the_same_address_is_refused() {
    let cluster = filled(1);
    let mut reader = open(&cluster, OnGap::Stop).await;
    read(&mut reader, 1).await;
    cluster.set_cluster_id("another");
    cluster.brokers().for_each(|broker| broker.cut());
    cluster.partition("t", 0).append(["foreign"]);
    let error = reader.recv().await.unwrap_err();
    assert!(
        error.to_string().contains("belongs to cluster \"another\""),
        "{error}"
    );
}

#[test]
fn a_runtime_that_ends_fails_every_handle() {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap()
    };
    let mut reader = runtime().block_on(async { open(&filled(0), OnGap::Stop).await });
    assert!(runtime().block_on(reader.recv()).unwrap_err().is_fatal());
    let health = reader.control().health();
    assert_eq!(health.problems()[0].kind(), ProblemKind::Stopped);
    assert!(health.problems()[0].restart_may_help());
}

#[tokio::test(start_paused = true)]
async fn batches_that_were_begun_and_paused_make_room_too() {
    let cluster = TestCluster::builder().topic("t", 10).build();
    for index in 0..10 {
        cluster
            .partition("t", index)
            .append_in_batches(10, vec!["x".repeat(10_000); 10]);
    }
    let reader = Reader::builder(&cluster.client().await)
        .topic("t")
        .memory_max_bytes(300_000);
    let mut reader = reader.open().await.unwrap();
    for _ in 0..10 {
        let first = timeout(10 * SECOND, reader.recv())
            .await
            .unwrap()
            .unwrap()
            .unwrap();
        reader
            .control()
            .pause(&TopicPartition::new("t", first.partition()));
    }
    reader.control().resume_all();
    assert_eq!(read(&mut reader, 90).await.len(), 90);
    assert!(timeout(10 * SECOND, reader.recv()).await.is_err());
}
