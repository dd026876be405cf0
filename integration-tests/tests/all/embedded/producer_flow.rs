//! The producer tells a slow link, a late broker, a quota and its own pause apart, and what is stuck
//! or broken in one place holds up no other. Every time here is simulated.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use steady_kafka::*;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, TestProcess};
use tokio::time::{Instant, sleep, timeout};
use tracing::span::{Attributes, Id};

use super::producer::*;

/// Keeps the producer's memory full of records of a kilobyte.
fn flood(producer: &Producer) {
    let (producer, value) = (producer.clone(), "x".repeat(1000));
    tokio::spawn(async move { while producer.enqueue(to_t(&value)).await.is_ok() {} });
}

/// The kinds of problem that the producer reports within `seconds`, and their messages.
async fn watch(producer: &Producer, seconds: u32) -> (Vec<ProblemKind>, String) {
    let (mut kinds, mut messages) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..10 * seconds {
        sleep(SECOND / 10).await;
        for problem in producer.health().problems() {
            kinds.insert(problem.kind());
            messages.insert(problem.cause().to_string());
        }
    }
    (Vec::from_iter(kinds), Vec::from_iter(messages).join("\n"))
}

#[tokio::test(start_paused = true)]
async fn late_acknowledgements_leave_requests_large_and_are_named() {
    for (release, delay, from_the_start) in [
        (Release::V4_4, 5, false),
        (Release::V4_4, 5, true),
        (Release::V4_4, 20, true),
        (Release::V0_9, 8, false),
    ] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 1)
            .build();
        let producer = builder(&cluster)
            .await
            .memory_max_bytes(8 << 20)
            .build()
            .unwrap();
        if !from_the_start {
            enqueue_all(&producer, &vec!["x".repeat(1000); 3000]).await;
            producer.flush().await.unwrap();
        }
        cluster.broker(0).set_ack_delay(delay * SECOND);
        flood(&producer);
        let (kinds, messages) = watch(&producer, 14 * delay).await;
        assert_eq!(kinds, [ProblemKind::SlowAcknowledgements], "{messages}");
        let (sizes, metrics) = (produced(&cluster), producer.metrics());
        let is_full = |size: &&usize| **size > 900_000;
        assert!(
            sizes.iter().rev().take(10).filter(is_full).count() >= 8,
            "{sizes:?}"
        );
        assert!(sizes.last().filter(is_full).is_some(), "{sizes:?}");
        assert!(metrics.records_stored() > 7000, "{metrics:?}");
        assert!(
            metrics.problems_started() <= 2 && metrics.batches_retried() == 0,
            "{metrics:?}"
        );
        let _ = producer.close(Duration::ZERO).await;
    }
}

#[tokio::test(start_paused = true)]
async fn single_records_that_are_acknowledged_late_are_named_until_the_broker_recovers() {
    let cluster = one_partition();
    cluster.broker(0).set_ack_delay(5 * SECOND);
    let producer = producer(&cluster).await;
    let sending = producer.clone();
    tokio::spawn(async move {
        while sending.send(to_t("x")).await.is_ok() {
            sleep(SECOND / 100).await;
        }
    });
    assert_eq!(
        watch(&producer, 30).await.0,
        [ProblemKind::SlowAcknowledgements]
    );
    cluster.broker(0).set_ack_delay(Duration::ZERO);
    sleep(6 * SECOND).await;
    assert_eq!(watch(&producer, 2).await.0, []);
}

#[tokio::test(start_paused = true)]
async fn large_single_records_that_are_acknowledged_late_are_reported_without_a_guess() {
    let cluster = one_partition();
    cluster.broker(0).set_ack_delay(6 * SECOND);
    let producer = producer(&cluster).await;
    let (sending, value) = (producer.clone(), "x".repeat(16_000));
    tokio::spawn(async move { while sending.send(to_t(&value)).await.is_ok() {} });
    sleep(30 * SECOND).await;
    let (kinds, messages) = watch(&producer, 30).await;
    assert_eq!(kinds, [ProblemKind::SlowAcknowledgements]);
    assert!(
        messages.contains("may be why") && !messages.contains("disk"),
        "{messages}"
    );
    cluster.broker(0).set_ack_delay(Duration::ZERO);
    cluster.broker(0).set_delay(SECOND / 20);
    sleep(7 * SECOND).await;
    assert_eq!(watch(&producer, 2).await.0, []);
}

#[tokio::test(start_paused = true)]
async fn a_link_that_has_just_slowed_is_not_blamed_on_the_broker() {
    let cluster = one_partition();
    let (producer, values) = (producer(&cluster).await, vec!["x".repeat(1000); 200]);
    enqueue_all(&producer, &values).await;
    producer.flush().await.unwrap();
    cluster.broker(0).set_rate(Some(10_000));
    enqueue_all(&producer, &values).await;
    let (_, messages) = watch(&producer, 60).await;
    assert!(!messages.contains("disk"), "{messages}");
    producer.flush().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_freeze_does_not_count_against_closing() {
    let (cluster, process) = (one_partition(), TestProcess::new());
    cluster.broker(0).set_delay(Duration::from_millis(200));
    let freeze = || async {
        sleep(SECOND / 10).await;
        process.freeze_for(40 * SECOND).await;
    };
    let producer = process.run(producer(&cluster)).await;
    enqueue_all(&producer, &numbers(0..10)).await;
    tokio::join!(producer.close(25 * SECOND), freeze())
        .0
        .unwrap();

    let starting = async { builder(&cluster).await.transactional("x").await };
    let mut producer = process.run(starting).await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.enqueue(to_t("last")).await.unwrap();
    drop(transaction.commit());
    let closing = process.run(producer.close(25 * SECOND));
    tokio::join!(closing, freeze()).0.unwrap();
    assert_eq!(cluster.topic("t").committed_records().len(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_to_a_late_broker_is_kept_busy_with_requests_that_fit_it() {
    let cluster = one_partition();
    cluster.broker(0).set_rate(Some(8000));
    cluster.broker(0).set_ack_delay(5 * SECOND);
    let producer = builder(&cluster)
        .await
        .memory_max_bytes(4 << 20)
        .build()
        .unwrap();
    flood(&producer);
    let (kinds, messages) = watch(&producer, 300).await;
    assert_eq!(kinds, [ProblemKind::SlowAcknowledgements], "{messages}");
    let (sizes, metrics) = (produced(&cluster), producer.metrics());
    assert!(sizes.iter().all(|size| *size < 100_000), "{sizes:?}");
    // While the broker works it reads nothing, so the link can carry about 5,000 bytes a second.
    assert!(metrics.records_stored() > 1400, "{metrics:?} {sizes:?}");
    assert_eq!(metrics.batches_retried(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_late_broker_that_falls_silent_is_called_unreachable() {
    let cluster = one_partition();
    cluster.broker(0).set_ack_delay(5 * SECOND);
    let producer = builder(&cluster)
        .await
        .memory_max_bytes(4 << 20)
        .build()
        .unwrap();
    flood(&producer);
    sleep(60 * SECOND).await;
    cluster.broker(0).stall();
    sleep(20 * SECOND).await;
    assert_eq!(
        watch(&producer, 5).await.0,
        [ProblemKind::BrokerUnreachable]
    );
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_named_with_its_time_and_costs_no_record() {
    for (release, rate) in [
        (Release::V4_4, 100_000),
        (Release::V4_4, 5000),
        (Release::V0_11, 100_000),
    ] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 3)
            .build();
        cluster.quota("q").set_producer_byte_rate(Some(rate));
        let client = cluster.client_builder().client_id("q").connect().await;
        let producer = Producer::builder(&client.unwrap()).build().unwrap();
        enqueue_all(&producer, &vec!["x".repeat(1000); 8000]).await;
        let (kinds, messages) = watch(&producer, 60).await;
        // A broker before 2.0 names the quota only when its first delayed answer comes.
        let is_old = release < Release::V2_8;
        let mut others = kinds.iter().filter(|kind| **kind != ProblemKind::Throttled);
        assert!(
            others.all(|kind| is_old && *kind == ProblemKind::SlowAcknowledgements),
            "{messages}"
        );
        assert!(
            messages.contains("producer_byte_rate") && messages.contains(" s after"),
            "{messages}"
        );
        producer.flush().await.unwrap();
        sleep(SECOND).await;
        assert!(producer.health().is_healthy() && producer.metrics().batches_retried() == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_was_frozen_blames_nobody_and_loses_nothing() {
    let (cluster, process) = (one_partition(), TestProcess::new());
    cluster.broker(0).set_delay(Duration::from_millis(200));
    let producer = process.run(producer(&cluster)).await;
    producer.send(to_t("first")).await.unwrap();
    let values = numbers(0..20_000);
    enqueue_all(&producer, &values).await;
    sleep(SECOND / 2).await;
    assert!(producer.metrics().records_stored() < 20_000);
    process.freeze_for(200 * SECOND).await;
    timeout(5 * SECOND, producer.flush())
        .await
        .unwrap()
        .unwrap();
    let metrics = producer.metrics();
    assert_eq!(
        (metrics.problems_started(), metrics.batches_retried()),
        (0, 0)
    );
    assert!(cluster.partition("t", 0).values()[1..] == values);
}

#[tokio::test(start_paused = true)]
async fn a_partition_without_a_leader_leaves_memory_for_the_others() {
    let cluster = TestCluster::builder().topic("t", 2).build();
    cluster.partition("t", 0).remove_leader();
    let producer = builder(&cluster)
        .await
        .memory_max_bytes(1 << 20)
        .build()
        .unwrap();
    let (stuck, value) = (producer.clone(), "x".repeat(1000));
    tokio::spawn(async move { while stuck.enqueue(to_t(&value).partition(0)).await.is_ok() {} });
    sleep(SECOND).await;
    assert!(producer.metrics().buffered_bytes() > 700_000);
    let others = async {
        let mut last = None;
        for value in numbers(0..20_000) {
            last = Some(producer.enqueue(to_t(&value).partition(1)).await.unwrap());
        }
        last.unwrap().await.unwrap()
    };
    assert_eq!(
        timeout(5 * SECOND, others).await.unwrap().offset(),
        Some(19_999)
    );
}

#[tokio::test(start_paused = true)]
async fn records_without_a_key_go_round_a_broker_that_is_stuck() {
    let cluster = TestCluster::builder().brokers(2).topic("t", 2).build();
    let producer = builder(&cluster)
        .await
        .memory_max_bytes(1 << 20)
        .build()
        .unwrap();
    producer.send(to_t("connect")).await.unwrap();
    cluster.broker(1).stall();
    let values = numbers(0..40_000);
    timeout(5 * SECOND, enqueue_all(&producer, &values))
        .await
        .unwrap();
    assert!(cluster.partition("t", 0).end_offset() > 25_000);
}

#[tokio::test(start_paused = true)]
async fn records_for_a_partition_that_a_recreated_topic_lacks_fail_as_for_a_missing_topic() {
    let cluster = TestCluster::builder().topic("t", 4).build();
    let producer = producer(&cluster).await;
    producer.send(to_t("before").partition(3)).await.unwrap();
    cluster.topic("t").delete();
    cluster.topic("t").create(2);
    let began = Instant::now();
    let error = producer.send(to_t("x").partition(3)).await.unwrap_err();
    assert_eq!(
        (error.kind(), began.elapsed().as_secs()),
        (ErrorKind::UnknownPartition, 10)
    );
    for _ in 0..4 {
        assert!(producer.send(to_t("x")).await.unwrap().partition() < 2);
    }
}

struct Rule<F>(F);

impl<F: Fn(&[u8]) -> i32 + Send + Sync + 'static> Partitioner for Rule<F> {
    fn partition(&self, record: &steady_kafka::PartitionContext<'_>) -> Option<i32> {
        record.value().map(&self.0)
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_partitioner_costs_only_its_record() {
    let cluster = one_partition();
    let rule = Rule(|value: &[u8]| if value == b"bad" { panic!("a bug") } else { 0 });
    let producer = builder(&cluster).await.partitioner(rule).build().unwrap();
    let [a, bad, b] = ["a", "bad", "b"].map(|value| producer.try_enqueue(to_t(value)).unwrap());
    let error = bad.await.unwrap_err();
    assert_eq!(
        (error.kind(), error.outcome()),
        (ErrorKind::Config, Outcome::NotStored)
    );
    futures::future::try_join(a, b).await.unwrap();

    let clone = producer.clone();
    let sending = tokio::spawn(async move { clone.send(to_t("bad")).await });
    assert!(sending.await.unwrap_err().is_panic());
    producer.send(to_t("c")).await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_partitioner_may_call_its_producer() {
    let (cluster, own) = (one_partition(), Arc::new(OnceLock::<Producer>::new()));
    let inner = Arc::downgrade(&own);
    let rule = Rule(move |_: &[u8]| {
        let note = to_t("note").partition(0);
        inner
            .upgrade()
            .unwrap()
            .get()
            .unwrap()
            .try_enqueue(note)
            .unwrap();
        0
    });
    let producer = builder(&cluster).await.partitioner(rule).build().unwrap();
    own.get_or_init(|| producer).send(to_t("x")).await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), ["note", "x"]);
}

/// Keeps the messages of the health events on its thread.
struct HealthLog(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for HealthLog {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == "steady_kafka::health"
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(
            &mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                self.0.lock().unwrap().push(format!("{value:?}"));
            },
        );
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_transactional_producer_without_a_coordinator_says_only_that() {
    let log = Arc::default();
    let _guard = tracing::subscriber::set_default(HealthLog(Arc::clone(&log)));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    let error = runtime.block_on(async {
        let cluster = one_partition();
        let code = ErrorCode::COORDINATOR_NOT_AVAILABLE.0;
        cluster.inject(Fault::error(Api::FIND_COORDINATOR, code).always());
        builder(&cluster)
            .await
            .transactional("x")
            .await
            .unwrap_err()
    });
    // A program ends on that error, and its runtime with it.
    drop(runtime);
    assert!(error.to_string().contains("has no coordinator"), "{error}");
    let log = log.lock().unwrap().join(" ");
    assert!(
        !log.contains("stopped") && !log.contains("panicked"),
        "{log}"
    );
}
