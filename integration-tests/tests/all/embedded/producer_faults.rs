//! The producer among brokers that fail, refuse and change.

use std::time::Duration;

use futures::future::join_all;
use steady_kafka::*;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::{Instant, sleep};

use super::producer::*;

fn refusal(code: ErrorCode) -> Fault {
    Fault::error(Api::PRODUCE, code.0)
}

fn problems(producer: &Producer) -> Vec<ProblemKind> {
    producer
        .health()
        .problems()
        .iter()
        .map(Problem::kind)
        .collect()
}

/// Small batches over a round trip of 20 ms, so that several are in flight.
async fn pipelined(cluster: &TestCluster) -> ProducerBuilder {
    cluster
        .brokers()
        .for_each(|broker| broker.set_delay(Duration::from_millis(10)));
    builder(cluster).await.batch_max_bytes(1000)
}

#[tokio::test(start_paused = true)]
async fn lost_and_late_messages_leave_one_copy_in_order() {
    for release in [Release::V0_11, Release::V4_4] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 1)
            .build();
        let producer = pipelined(&cluster).await.build().unwrap();
        let faults = [
            Fault::lose_reply(Api::PRODUCE),
            Fault::lose_request(Api::PRODUCE),
            Fault::delay_request(Api::PRODUCE, 40 * SECOND),
            Fault::error_after_storing(ErrorCode::REQUEST_TIMED_OUT.0),
            Fault::error_after_storing(ErrorCode::NOT_LEADER_OR_FOLLOWER.0),
            refusal(ErrorCode::NOT_ENOUGH_REPLICAS),
            Fault::throttle(Api::PRODUCE, 5 * SECOND),
        ];
        (0..)
            .zip(faults)
            .for_each(|(n, fault)| cluster.inject(fault.after(20 * n).times(2)));
        let stored = join_all(enqueue_all(&producer, &numbers(0..3000)).await).await;
        assert!(
            stored
                .into_iter()
                .map(|at| at.unwrap().offset().unwrap())
                .eq(0..3000)
        );
        sleep(60 * SECOND).await;
        assert_eq!(cluster.partition("t", 0).values(), numbers(0..3000));
        assert_eq!(cluster.pending_faults(), 0);
        assert!(producer.metrics().batches_retried() >= 7);
        assert_eq!(
            cluster
                .requests()
                .iter()
                .filter(|r| r.api() == Api::INIT_PRODUCER_ID)
                .count(),
            1
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_record_is_unknown_only_if_it_may_have_landed() {
    let cases = [
        (
            Fault::lose_reply(Api::PRODUCE),
            Outcome::Unknown,
            &["before", "x", "after"][..],
        ),
        (
            Fault::error_after_storing(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND.0),
            Outcome::Unknown,
            &["before", "x", "after"],
        ),
        (
            Fault::lose_request(Api::PRODUCE),
            Outcome::Unknown,
            &["before", "after"],
        ),
        (
            refusal(ErrorCode::NOT_ENOUGH_REPLICAS),
            Outcome::NotStored,
            &["before", "after"],
        ),
    ];
    for (fault, outcome, log) in cases {
        let cluster = one_partition();
        let producer = producer(&cluster).await;
        producer.send(to_t("before")).await.unwrap();
        cluster.inject(fault.always());
        let began = Instant::now();
        let error = producer.send(to_t("x")).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.outcome()),
            (ErrorKind::Timeout, outcome),
            "{error}"
        );
        assert_eq!(began.elapsed().as_secs(), 120);
        cluster.clear_faults();
        producer.send(to_t("after")).await.unwrap();
        assert_eq!(cluster.partition("t", 0).values(), log);
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_refusal_does_not_make_an_unanswered_record_not_stored() {
    let cluster = one_partition();
    cluster.inject(Fault::lose_reply(Api::PRODUCE));
    cluster.inject(refusal(ErrorCode::TOPIC_AUTHORIZATION_FAILED).after(1));
    let error = producer(&cluster).await.send(to_t("x")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.outcome()),
        (ErrorKind::Denied, Outcome::Unknown)
    );
}

#[tokio::test(start_paused = true)]
async fn each_record_gets_its_own_time_before_it_expires() {
    let cluster = one_partition();
    let producer = producer(&cluster).await;
    cluster.partition("t", 0).remove_leader();
    let early = producer.enqueue(to_t("early").partition(0)).await.unwrap();
    sleep(100 * SECOND).await;
    let late = producer.enqueue(to_t("late").partition(0)).await.unwrap();
    let error = early.await.unwrap_err();
    assert!(error.outcome() == Outcome::NotStored && error.to_string().contains("no leader"));
    sleep(90 * SECOND).await;
    cluster.partition("t", 0).move_leader(0);
    assert_eq!(late.await.unwrap().offset(), Some(0));
}

#[tokio::test(start_paused = true)]
async fn an_oversized_record_fails_alone_and_receipts_follow_their_records() {
    for release in [Release::V0_9, Release::V4_4] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 1)
            .build();
        cluster.topic("t").set_config("max.message.bytes", 10_000);
        let producer = producer(&cluster).await;
        let mut values = numbers(0..5000);
        values[2500] = "x".repeat(20_000);
        let receipts = enqueue_all(&producer, &values).await;
        let error = producer.flush().await.unwrap_err();
        assert!(
            error.to_string().starts_with("1 record not stored"),
            "{error}"
        );
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        producer.flush().await.unwrap();

        let mut results = join_all(receipts).await;
        assert!(results.remove(2500).is_err());
        assert!(
            results
                .into_iter()
                .map(|at| at.unwrap().offset().unwrap())
                .eq(0..4999)
        );
        values.remove(2500);
        assert_eq!(cluster.partition("t", 0).values(), values);
        assert!(
            produced(&cluster).len() < 150,
            "{}",
            produced(&cluster).len()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn gapless_stops_one_partition_at_its_first_failure_until_it_is_resumed() {
    let cluster = TestCluster::builder().topic("t", 2).build();
    cluster.topic("t").set_config("max.message.bytes", 2000);
    let producer = pipelined(&cluster).await.gapless(true).build().unwrap();
    let mut values = numbers(0..500);
    values[100] = "x".repeat(3000);
    let mut receipts = Vec::new();
    for value in &values {
        receipts.push(producer.enqueue(to_t(value).partition(0)).await.unwrap());
    }
    let kinds: Vec<_> = join_all(receipts)
        .await
        .into_iter()
        .map(|r| r.err().map(|e| (e.kind(), e.outcome())))
        .collect();
    assert_eq!(kinds[100], Some((ErrorKind::TooLarge, Outcome::NotStored)));
    assert_eq!(
        kinds[101..],
        [Some((ErrorKind::Gap, Outcome::NotStored)); 399]
    );
    assert_eq!(
        producer
            .send(to_t("x").partition(0))
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Gap
    );
    producer.send(to_t("x").partition(1)).await.unwrap();
    sleep(60 * SECOND).await;
    assert_eq!(problems(&producer), [ProblemKind::PartitionFailing]);

    let resume = |index| producer.resume(&TopicPartition::new("t", index));
    assert!(resume(0) && !resume(1));
    assert_eq!(
        producer
            .send(to_t("x").partition(0))
            .await
            .unwrap()
            .offset(),
        Some(100)
    );
    sleep(SECOND).await;
    assert_eq!(problems(&producer), []);
}

#[tokio::test(start_paused = true)]
async fn health_names_each_lasting_trouble_and_clears_when_it_ends() {
    type Change = fn(&TestCluster);
    let cases: [(ProblemKind, Change, Change); 5] = [
        (
            ProblemKind::NoLeader,
            |c| c.partition("t", 0).remove_leader(),
            |c| c.partition("t", 0).move_leader(0),
        ),
        (
            ProblemKind::BrokerUnreachable,
            |c| c.broker(0).stall(),
            |c| c.broker(0).resume(),
        ),
        (
            ProblemKind::BrokerUnreachable,
            |c| c.broker(0).stop(),
            |c| c.broker(0).start(),
        ),
        (
            ProblemKind::TopicMissing,
            |c| c.topic("t").delete(),
            |c| c.topic("t").create(1),
        ),
        (
            ProblemKind::PartitionFailing,
            |c| c.inject(refusal(ErrorCode::NOT_ENOUGH_REPLICAS).always()),
            |c| c.clear_faults(),
        ),
    ];
    for (kind, harm, heal) in cases {
        let cluster = one_partition();
        let producer = producer(&cluster).await;
        producer.send(to_t("before")).await.unwrap();
        harm(&cluster);
        let receipt = producer.enqueue(to_t("x")).await.unwrap();
        sleep(2 * SECOND).await;
        assert_eq!(problems(&producer), []);
        sleep(4 * SECOND).await;
        assert_eq!(problems(&producer), [kind]);
        heal(&cluster);
        receipt
            .await
            .unwrap_or_else(|error| panic!("{kind:?}: {error}"));
        sleep(SECOND).await;
        assert_eq!(problems(&producer), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_right_that_stays_denied_is_a_problem_though_each_record_fails_at_once() {
    let cluster = one_partition();
    cluster.inject(refusal(ErrorCode::TOPIC_AUTHORIZATION_FAILED).always());
    let producer = producer(&cluster).await;
    for _ in 0..6 {
        let error = producer.send(to_t("x")).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.outcome()),
            (ErrorKind::Denied, Outcome::NotStored)
        );
        sleep(SECOND).await;
    }
    assert_eq!(problems(&producer), [ProblemKind::Denied]);
}

#[tokio::test(start_paused = true)]
async fn records_for_a_deleted_topic_fail_after_the_missing_topic_timeout() {
    let cluster = one_partition();
    let producer = producer(&cluster).await;
    producer.send(to_t("before")).await.unwrap();
    cluster.topic("t").delete();
    let began = Instant::now();
    assert_eq!(
        producer.send(to_t("x")).await.unwrap_err().kind(),
        ErrorKind::UnknownTopic
    );
    assert_eq!(began.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_metadata_omits_for_a_moment_keeps_its_sequence() {
    let cluster = one_partition();
    let producer = producer(&cluster).await;
    producer.send(to_t("a")).await.unwrap();
    cluster.inject(Fault::lose_request(Api::PRODUCE));
    cluster.inject(
        Fault::topic_error(Api::METADATA, "t", ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.0).times(3),
    );
    producer.send(to_t("b")).await.unwrap();
    sleep(SECOND).await;
    producer.send(to_t("c")).await.unwrap();
    assert_eq!(cluster.pending_faults(), 0);
    assert_eq!(cluster.partition("t", 0).values(), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_forgot_the_producer_or_lost_its_records_is_written_to_again() {
    for release in [Release::V0_11, Release::V4_4] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 1)
            .build();
        let (producer, partition) = (producer(&cluster).await, cluster.partition("t", 0));
        producer.send(to_t("a")).await.unwrap();
        partition.forget_producers();
        producer.send(to_t("b")).await.unwrap();
        producer.send(to_t("lost")).await.unwrap();
        partition.truncate(2);
        producer.send(to_t("c")).await.unwrap();
        assert_eq!(partition.values(), ["a", "b", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_idempotence_it_goes_without_until_that_is_granted() {
    let cluster = one_partition();
    cluster.inject(
        Fault::error(
            Api::INIT_PRODUCER_ID,
            ErrorCode::CLUSTER_AUTHORIZATION_FAILED.0,
        )
        .always(),
    );
    let strict = builder(&cluster)
        .await
        .require(Guarantee::Idempotence)
        .build()
        .unwrap();
    let error = strict.send(to_t("x")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("IDEMPOTENT_WRITE"));
    let producer = producer(&cluster).await;
    producer.send(to_t("a")).await.unwrap();
    assert!(!producer.guarantees("t").await.unwrap().idempotence());

    cluster.clear_faults();
    sleep(61 * SECOND).await;
    producer.send(to_t("b")).await.unwrap();
    cluster.inject(Fault::lose_reply(Api::PRODUCE));
    producer.send(to_t("c")).await.unwrap();
    assert!(producer.guarantees("t").await.unwrap().idempotence());
    assert_eq!(cluster.partition("t", 0).values(), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_partition_moves_between_old_and_new_brokers_with_batches_in_flight() {
    let cluster = TestCluster::builder()
        .brokers(3)
        .release(Release::V2_8)
        .broker_release(1, Release::V0_9)
        .broker_release(2, Release::V0_10_2)
        .topic("t", 1)
        .build();
    let producer = pipelined(&cluster)
        .await
        .compression(Compression::Lz4)
        .build()
        .unwrap();
    enqueue_all(&producer, &numbers(0..3000)).await;
    for leader in [1, 0, 2, 1, 2, 0] {
        sleep(Duration::from_millis(333)).await;
        assert!(cluster.partition("t", 0).end_offset() < 3000);
        cluster.partition("t", 0).move_leader(leader);
    }
    producer.flush().await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), numbers(0..3000));
    assert_eq!(cluster.misunderstood(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_leader_is_left_for_its_successor_before_the_request_times_out() {
    let cluster = TestCluster::builder().brokers(3).topic("t", 1).build();
    let producer = producer(&cluster).await;
    producer.send(to_t("a")).await.unwrap();
    cluster.broker(0).stall();
    let (receipt, began) = (producer.enqueue(to_t("b")).await.unwrap(), Instant::now());
    sleep(SECOND).await;
    cluster.partition("t", 0).move_leader(1);
    receipt.await.unwrap();
    assert!(began.elapsed() < 10 * SECOND);
    cluster.broker(0).resume();
    producer.send(to_t("c")).await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn close_keeps_its_deadline_and_tells_sent_from_unsent() {
    let cluster = one_partition();
    let producer = pipelined(&cluster).await.build().unwrap();
    producer.send(to_t("before")).await.unwrap();
    cluster.broker(0).stall();
    let (receipts, began) = (
        enqueue_all(&producer, &numbers(0..100)).await,
        Instant::now(),
    );
    let error = producer.close(5 * SECOND).await.unwrap_err();
    assert_eq!(
        (began.elapsed().as_secs(), error.outcome()),
        (5, Outcome::Unknown)
    );
    assert!(error.to_string().contains("does not answer"), "{error}");
    let outcomes: Vec<_> = join_all(receipts)
        .await
        .into_iter()
        .map(|r| r.unwrap_err().outcome())
        .collect();
    assert_eq!(
        (outcomes[0], outcomes[99]),
        (Outcome::Unknown, Outcome::NotStored)
    );
    cluster.broker(0).resume();
    sleep(SECOND).await;
    assert!(
        cluster.partition("t", 0).end_offset() as u64 <= 1 + producer.metrics().records_unknown()
    );
}

/// Every broker fails in turn, in an order and with timings that the seed decides.
async fn storm(seed: u64) -> (Vec<Duration>, u64) {
    let cluster = TestCluster::builder()
        .brokers(3)
        .topic("t", 6)
        .seed(seed)
        .build();
    let producer = pipelined(&cluster)
        .await
        .compression(Compression::Gzip)
        .build()
        .unwrap();
    let mut rng = fastrand::Rng::with_seed(seed);
    for round in 0..30 {
        for n in round * 120..(round + 1) * 120 {
            producer
                .enqueue(to_t(&format!("{n:0>90}")).partition(n % 6))
                .await
                .unwrap();
        }
        sleep(Duration::from_millis(rng.u64(0..40))).await;
        let (broker, pause) = (
            cluster.broker(rng.i32(0..3)),
            Duration::from_millis(rng.u64(0..3000)),
        );
        match rng.u8(0..5) {
            0 => broker.cut(),
            1 => cluster.inject(Fault::lose_reply(Api::PRODUCE)),
            2 => cluster
                .partition("t", rng.i32(0..6))
                .move_leader(broker.id()),
            3 => {
                broker.stop();
                sleep(pause).await;
                broker.start();
            }
            _ => {
                broker.stall();
                sleep(pause * 15).await;
                broker.resume();
            }
        }
    }
    producer
        .close(HOUR)
        .await
        .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    for partition in 0..6 {
        let expected = numbers(0..3600).into_iter().skip(partition).step_by(6);
        assert!(
            expected.eq(cluster.partition("t", partition as i32).values()),
            "seed {seed}"
        );
    }
    (
        cluster
            .requests()
            .iter()
            .map(|request| request.at())
            .collect(),
        producer.metrics().batches_retried(),
    )
}

#[test]
fn storms_lose_and_double_nothing_and_repeat_exactly() {
    let run = |seed| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build();
        runtime.unwrap().block_on(storm(seed))
    };
    let runs: Vec<_> = (0..8).map(run).collect();
    assert!(runs.iter().all(|(_, retries)| *retries > 0));
    assert!(runs[0] == run(0));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_too_large_even_compressed_is_split() {
    let cluster = one_partition();
    cluster.topic("t").set_config("max.message.bytes", 3000);
    let producer = builder(&cluster)
        .await
        .compression(Compression::Lz4)
        .build()
        .unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<String> = (0..500)
        .map(|_| (0..90).map(|_| rng.alphanumeric()).collect())
        .collect();
    enqueue_all(&producer, &values).await;
    producer.flush().await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), values);
    assert!(producer.metrics().batches_retried() > 0);
}

#[tokio::test(start_paused = true)]
async fn gapless_sends_nothing_behind_a_record_that_an_old_broker_cannot_hold() {
    let cluster = TestCluster::builder()
        .release(Release::V0_10_2)
        .topic("t", 1)
        .build();
    let producer = builder(&cluster).await.gapless(true).build().unwrap();
    for record in [to_t("a"), to_t("b").header("h", "v"), to_t("c")] {
        producer.enqueue(record).await.unwrap();
    }
    producer.flush().await.unwrap_err();
    assert_eq!(cluster.partition("t", 0).values(), ["a"]);
}
