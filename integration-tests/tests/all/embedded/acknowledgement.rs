//! What one member commits, and where it starts.

use steady_kafka::{
    Consumer, ConsumerBuilder, ErrorKind, Event, Position, ProblemKind, Start, TopicPartition,
};
use steady_kafka_integration_tests::soon;
use steady_kafka_testkit::{Api, Fault, TestCluster};
use tokio::time::{Instant, sleep, timeout};

use crate::consuming::*;

const REBALANCE_IN_PROGRESS: i16 = 27;
const NOT_COORDINATOR: i16 = 16;

fn filled(count: usize) -> TestCluster {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster
        .partition("t", 0)
        .append_in_batches(10, numbers(0..count));
    cluster
}

async fn member(cluster: &TestCluster, start: Start) -> ConsumerBuilder {
    super::speak(Consumer::builder(&cluster.client().await, "g", start).topic("t"))
}

async fn join(cluster: &TestCluster) -> Consumer {
    member(cluster, Start::Earliest).await.join().await.unwrap()
}

fn committed(cluster: &TestCluster) -> Option<i64> {
    cluster.group("g").committed("t")[0]
}

#[tokio::test(start_paused = true)]
async fn the_commit_is_the_lowest_unacknowledged_offset() {
    let cluster = filled(30);
    let mut consumer = join(&cluster).await;
    take(&mut consumer, 3).await;
    let held = consumer.recv().await.unwrap().unwrap();
    take(&mut consumer, 20).await;
    sleep(2 * SECOND).await;
    assert_eq!(committed(&cluster), Some(3));
    std::thread::spawn(|| held.ack()).join().unwrap();
    sleep(SECOND + SECOND / 10).await;
    assert_eq!(committed(&cluster), Some(24));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_delivery_comes_again_before_anything_new_and_repeats_are_a_problem() {
    let cluster = filled(30);
    let mut consumer = join(&cluster).await;
    take(&mut consumer, 5).await;
    let began = Instant::now();
    for attempt in 1..=6 {
        let delivery = consumer.recv().await.unwrap().unwrap();
        assert_eq!((delivery.offset(), delivery.attempt()), (5, attempt));
    }
    assert!(began.elapsed() > 3 * SECOND, "it backs off");
    assert_eq!(committed(&cluster), Some(5));
    let control = consumer.control();
    assert!(
        problem(&control, ProblemKind::RepeatedRetries)
            .await
            .to_string()
            .contains("offset 5")
    );
    assert_eq!(take(&mut consumer, 25).await, numbers(5..30));
    healthy(&control).await;
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_ends_early_commits_exactly_what_it_acknowledged() {
    let cluster = filled(30);
    let mut consumer = join(&cluster).await;
    take(&mut consumer, 7).await;
    drop(consumer.recv().await.unwrap());
    let began = Instant::now();
    consumer.close(DEADLINE).await.unwrap();
    assert!(began.elapsed() < SECOND);
    assert_eq!(
        (committed(&cluster), cluster.group("g").members().len()),
        (Some(7), 0)
    );
    assert_eq!(take(&mut join(&cluster).await, 23).await, numbers(7..30));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_consumer_still_commits_and_leaves() {
    let cluster = filled(30);
    take(&mut join(&cluster).await, 7).await;
    sleep(SECOND / 10).await;
    assert_eq!(
        (committed(&cluster), cluster.group("g").members().len()),
        (Some(7), 0)
    );
    soon("every connection to close", async || {
        cluster.broker(0).connections() == 0
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn closing_waits_for_deliveries_in_other_tasks() {
    let cluster = filled(30);
    let mut consumer = join(&cluster).await;
    let held = consumer.recv().await.unwrap().unwrap();
    take(&mut consumer, 4).await;
    tokio::spawn(async move {
        held.revoked().await;
        sleep(10 * SECOND).await;
        held.ack();
    });
    consumer.close(DEADLINE).await.unwrap();
    assert_eq!(committed(&cluster), Some(5));
}

#[tokio::test(start_paused = true)]
async fn closing_ends_on_time_with_the_broker_gone_and_says_what_is_uncommitted() {
    let cluster = filled(30);
    let mut consumer = join(&cluster).await;
    take(&mut consumer, 4).await;
    cluster.broker(0).stall();
    let began = Instant::now();
    let error = consumer.close(DEADLINE).await.unwrap_err();
    assert!(began.elapsed() <= DEADLINE + SECOND / 100);
    assert!(error.to_string().contains("uncommitted"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn only_the_unacknowledged_rest_of_a_batch_comes_again() {
    let cluster = filled(100);
    let (mut consumer, mut seen, mut has_failed) = (join(&cluster).await, Vec::new(), false);
    while seen.len() < 100 {
        let Some(Event::Batch(batch)) = consumer.next_event().await.unwrap() else {
            continue;
        };
        for record in &batch {
            if record.offset() == 55 && !std::mem::replace(&mut has_failed, true) {
                consumer.control().commit().await.unwrap();
                assert_eq!(committed(&cluster), Some(55));
                break;
            }
            seen.push(record.offset());
            batch.ack_through(&record);
        }
    }
    assert_eq!(seen, (0..100).collect::<Vec<_>>());
    consumer.close(DEADLINE).await.unwrap();
    assert_eq!(committed(&cluster), Some(100));
}

#[tokio::test(start_paused = true)]
async fn records_that_the_caller_holds_on_to_are_a_named_error() {
    let cluster = filled(100);
    let mut consumer = member(&cluster, Start::Earliest)
        .await
        .run_ahead(20)
        .join()
        .await
        .unwrap();
    let mut held = Vec::new();
    let error = loop {
        match consumer.recv().await {
            Ok(delivery) => held.push(delivery.unwrap()),
            Err(error) => break error,
        }
    };
    assert_eq!((held.len(), error.kind()), (20, ErrorKind::Stalled));
    assert!(error.to_string().contains("run-ahead bound"), "{error}");
    held.into_iter().for_each(|delivery| delivery.ack());
    assert_eq!(take(&mut consumer, 80).await, numbers(20..100));
}

#[tokio::test(start_paused = true)]
async fn an_explicit_commit_rides_out_a_rebalance_and_a_moved_coordinator() {
    let cluster = filled(30);
    let mut consumer = join(&cluster).await;
    take(&mut consumer, 9).await;
    cluster.inject(Fault::error(Api::OFFSET_COMMIT, REBALANCE_IN_PROGRESS).times(2));
    cluster.inject(Fault::error(Api::OFFSET_COMMIT, NOT_COORDINATOR).times(2));
    cluster.inject(Fault::lose_reply(Api::OFFSET_COMMIT));
    consumer.control().commit().await.unwrap();
    assert_eq!(
        (committed(&cluster), cluster.pending_faults()),
        (Some(9), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_seek_is_committed_and_earlier_acknowledgements_no_longer_count() {
    let cluster = filled(100);
    let mut consumer = join(&cluster).await;
    take(&mut consumer, 50).await;
    let stale = consumer.recv().await.unwrap().unwrap();
    consumer
        .control()
        .seek(&TopicPartition::new("t", 0), 50)
        .unwrap();
    let fresh = consumer.recv().await.unwrap().unwrap();
    assert!(stale.is_revoked() && !fresh.is_revoked());
    stale.ack();
    consumer.control().commit().await.unwrap();
    assert_eq!(committed(&cluster), Some(50));
    consumer
        .control()
        .seek(&TopicPartition::new("t", 0), 10)
        .unwrap();
    consumer.control().commit().await.unwrap();
    assert_eq!(committed(&cluster), Some(10));
}

#[tokio::test(start_paused = true)]
async fn a_failing_offset_lookup_never_resets_the_group() {
    let cluster = filled(100);
    cluster.group("g").commit("t", 0, 40);
    cluster.inject(Fault::lose_reply(Api::OFFSET_FETCH).times(2));
    cluster.inject(Fault::partition_error(Api::OFFSET_FETCH, "t", 0, 88).times(3));
    let mut consumer = member(&cluster, Start::Latest).await.join().await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, ["40"]);
    assert_eq!(cluster.pending_faults(), 0);
}

#[tokio::test(start_paused = true)]
async fn starting_at_the_end_misses_neither_later_records_nor_later_partitions() {
    let cluster = filled(10);
    let consumer = member(&cluster, Start::Latest).await.join().await.unwrap();
    soon("the start to be committed", async || {
        committed(&cluster) == Some(10)
    })
    .await;
    consumer.close(DEADLINE).await.unwrap();
    let metadata = cluster.group("g").commit_metadata("t", 0).unwrap();
    assert!(metadata.starts_with("steady began_with=1 "), "{metadata}");

    cluster.topic("t").grow_to(2);
    cluster.partition("t", 0).append(["10"]);
    cluster.partition("t", 1).append(["11"]);
    let mut consumer = member(&cluster, Start::Latest).await.join().await.unwrap();
    assert_eq!(sorted(take(&mut consumer, 2).await), ["10", "11"]);
    cluster.topic("t").grow_to(3);
    cluster.partition("t", 2).append(["12"]);
    assert_eq!(take(&mut consumer, 1).await, ["12"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_without_offsets_can_be_refused() {
    let cluster = filled(10);
    let error = member(&cluster, Start::Committed)
        .await
        .join()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoOffset);
    assert!(
        cluster
            .requests()
            .iter()
            .all(|request| ![Api::JOIN_GROUP, Api::CONSUMER_GROUP_HEARTBEAT]
                .contains(&request.api()))
    );
    cluster.group("g").commit("t", 0, 4);
    let mut consumer = member(&cluster, Start::Committed)
        .await
        .join()
        .await
        .unwrap();
    assert_eq!(take(&mut consumer, 1).await, ["4"]);
}

#[tokio::test(start_paused = true)]
async fn external_offsets_never_fall_back_and_never_commit() {
    let cluster = filled(10);
    cluster.topic("t").grow_to(2);
    cluster.partition("t", 1).append(["other"]);
    let mut consumer = member(&cluster, Start::Earliest)
        .await
        .external_offsets()
        .join()
        .await
        .unwrap();
    let Some(Event::Assigned(assigned)) = consumer.next_event().await.unwrap() else {
        panic!()
    };
    assigned.resume_from([(TopicPartition::new("t", 0), 6)]);
    assert_eq!(take(&mut consumer, 4).await, numbers(6..10));
    assert!(timeout(100 * SECOND, consumer.recv()).await.is_err());
    let stuck = problem(&consumer.control(), ProblemKind::NoPosition).await;
    assert_eq!(stuck.cause().partition(), Some(1));
    consumer
        .control()
        .seek(&TopicPartition::new("t", 1), Position::Beginning)
        .unwrap();
    assert_eq!(take(&mut consumer, 1).await, ["other"]);
    consumer.close(DEADLINE).await.unwrap();
    assert_eq!(cluster.group("g").committed("t"), [None, None]);
}

#[tokio::test(start_paused = true)]
async fn a_pattern_reads_a_later_topic_from_its_beginning() {
    let cluster = TestCluster::builder()
        .topic("orders-a", 1)
        .topic("not-orders-b", 1)
        .build();
    cluster.partition("orders-a", 0).append(["old"]);
    let consumer = super::speak(
        Consumer::builder(&cluster.client().await, "g", Start::Latest).pattern("orders-."),
    );
    let mut consumer = consumer.join().await.unwrap();
    sleep(SECOND).await;
    cluster.partition("not-orders-b", 0).append(["unmatched"]);
    cluster.topic("orders-c").create(1);
    cluster.partition("orders-c", 0).append(["new"]);
    assert_eq!(take(&mut consumer, 1).await, ["new"]);
    assert_eq!(consumer.control().health().partitions().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_seek_that_needs_a_lookup_is_committed_by_the_next_commit_or_close() {
    let cluster = filled(100);
    cluster.group("g").commit("t", 0, 40);
    let (mut consumer, partition) = (join(&cluster).await, TopicPartition::new("t", 0));
    take(&mut consumer, 1).await;
    consumer.control().seek(&partition, Position::End).unwrap();
    consumer.control().commit().await.unwrap();
    assert_eq!(committed(&cluster), Some(100));
    consumer
        .control()
        .seek(&partition, Position::Beginning)
        .unwrap();
    consumer.close(DEADLINE).await.unwrap();
    assert_eq!(committed(&cluster), Some(0));
}

#[tokio::test(start_paused = true)]
async fn one_held_record_does_not_keep_the_finished_ones_behind_it_charged() {
    let cluster = filled(1);
    cluster
        .partition("t", 0)
        .append_in_batches(1, vec!["x".repeat(10_000); 100]);
    let consumer = member(&cluster, Start::Earliest)
        .await
        .memory_max_bytes(100_000);
    let mut consumer = consumer.join().await.unwrap();
    let _held = consumer.recv().await.unwrap();
    assert_eq!(take(&mut consumer, 100).await.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_holds_up_no_handover_and_its_successor_gets_no_old_offset() {
    for is_made_anew in [false, true] {
        let cluster = filled(30);
        let mut consumer = join(&cluster).await;
        take(&mut consumer, 9).await;
        consumer.control().pause_all();
        cluster.topic("t").delete();
        if is_made_anew {
            cluster.topic("t").create(1);
        }
        let began = Instant::now();
        let closed = consumer.close(DEADLINE).await;
        assert!(began.elapsed() < 2 * SECOND, "{closed:?}");
        assert!(!is_made_anew || committed(&cluster).is_none());
    }
}
