//! The producer's calls, on a cluster that is well.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use steady_kafka::*;
use steady_kafka_testkit::{Api, Release, TestCluster};
use tokio::time::{Instant, sleep, timeout};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn one_partition() -> TestCluster {
    TestCluster::builder().topic("t", 1).build()
}

pub async fn builder(cluster: &TestCluster) -> ProducerBuilder {
    Producer::builder(&cluster.client().await)
}

pub async fn producer(cluster: &TestCluster) -> Producer {
    builder(cluster).await.build().unwrap()
}

pub fn to_t(value: &str) -> Record<'_> {
    Record::to("t").value(value)
}

/// Values of 90 bytes.
pub fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|n| format!("{n:0>90}")).collect()
}

pub async fn enqueue_all(producer: &Producer, values: &[String]) -> Vec<Receipt> {
    let mut receipts = Vec::new();
    for value in values {
        receipts.push(producer.enqueue(to_t(value)).await.unwrap());
    }
    receipts
}

/// The sizes of the Produce requests so far.
pub fn produced(cluster: &TestCluster) -> Vec<usize> {
    let requests = cluster.requests().into_iter();
    requests
        .filter(|r| r.api() == Api::PRODUCE)
        .map(|r| r.size())
        .collect()
}

#[test]
fn handles_and_their_futures_can_cross_threads() {
    fn shareable<T: Send + Sync + 'static>() {}
    fn sendable(_: impl Send) {}
    shareable::<Producer>();
    shareable::<Receipt>();
    let _ = |p: &Producer| {
        sendable((
            p.send(to_t("")),
            p.enqueue(to_t("")),
            p.flush(),
            p.close(SECOND),
            p.guarantees("t"),
        ))
    };
}

#[tokio::test(start_paused = true)]
async fn null_and_empty_stay_apart_and_headers_keep_their_order() {
    let cluster = one_partition();
    let producer = producer(&cluster).await;
    producer
        .send(Record::to("t").timestamp_millis(7))
        .await
        .unwrap();
    let record = Record::to("t")
        .key("")
        .value("")
        .header("h", "1")
        .headers([("h", None), ("g", Some(&b""[..]))]);
    assert_eq!(producer.send(record).await.unwrap().offset(), Some(1));
    let log = cluster.partition("t", 0).records();
    assert_eq!(
        (log[0].key(), log[0].value(), log[0].timestamp_millis()),
        (None, None, Some(7))
    );
    assert_eq!(
        (log[1].key(), log[1].value()),
        (Some(&b""[..]), Some(&b""[..]))
    );
    assert_eq!(
        Vec::from_iter(log[1].headers()),
        [("h", Some(&b"1"[..])), ("h", None), ("g", Some(b""))]
    );
}

#[tokio::test(start_paused = true)]
async fn every_codec_works_on_every_release_that_has_it() {
    use Compression::*;
    for release in [
        Release::V0_9,
        Release::V0_10_2,
        Release::V0_11,
        Release::V2_8,
        Release::V4_4,
    ] {
        for compression in [None, Gzip, Snappy, Lz4, Zstd] {
            let cluster = TestCluster::builder()
                .release(release)
                .topic("t", 1)
                .build();
            let producer = builder(&cluster)
                .await
                .compression(compression)
                .build()
                .unwrap();
            let results = try_join_all(enqueue_all(&producer, &numbers(0..500)).await).await;
            if compression == Zstd && release < Release::V2_8 {
                let error = results.unwrap_err();
                assert_eq!(
                    (error.kind(), error.outcome()),
                    (ErrorKind::Unsupported, Outcome::NotStored)
                );
                assert!(!producer.guarantees("t").await.unwrap().zstd());
            } else {
                assert!(
                    results
                        .unwrap()
                        .iter()
                        .map(|at| at.offset().unwrap())
                        .eq(0..500)
                );
                assert_eq!(cluster.partition("t", 0).values(), numbers(0..500));
            }
            assert_eq!(cluster.misunderstood(), [""; 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_records_that_an_old_format_cannot_hold_fail() {
    for (release, stored) in [
        (Release::V0_9, &["a", "d"][..]),
        (Release::V0_10_2, &["a", "c", "d"]),
    ] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 1)
            .build();
        let producer = producer(&cluster).await;
        for record in [
            to_t("a"),
            to_t("b").header("h", "v"),
            to_t("c").timestamp_millis(7),
            to_t("d"),
        ] {
            producer.enqueue(record).await.unwrap();
        }
        let error = producer.flush().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("headers"));
        assert_eq!(cluster.partition("t", 0).values(), stored);
        let guarantees = producer.guarantees("t").await.unwrap();
        assert!(!guarantees.idempotence() && !guarantees.headers());
        assert_eq!(guarantees.timestamps(), release != Release::V0_9);

        let strict = builder(&cluster)
            .await
            .require(Guarantee::Idempotence)
            .build()
            .unwrap();
        assert_eq!(
            strict.send(to_t("e")).await.unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_send_does_not_linger_and_an_enqueued_record_does() {
    let cluster = one_partition();
    let producer = builder(&cluster).await.linger(HOUR).build().unwrap();
    for _ in 0..3 {
        timeout(SECOND, producer.send(to_t("now")))
            .await
            .unwrap()
            .unwrap();
    }
    let mut receipt = producer.enqueue(to_t("later")).await.unwrap();
    sleep(HOUR - SECOND).await;
    assert!(
        !receipt.is_settled() && receipt.try_result().is_none() && producer.health().is_healthy()
    );
    sleep(2 * SECOND).await;
    assert_eq!(receipt.try_result().unwrap().unwrap().offset(), Some(3));
}

#[tokio::test(start_paused = true)]
async fn many_tasks_that_await_each_send_share_batches() {
    let cluster = one_partition();
    cluster.broker(0).set_delay(Duration::from_millis(1));
    let producer = producer(&cluster).await;
    let task = |producer: Producer| async move {
        for _ in 0..20 {
            producer.send(to_t("x")).await.unwrap();
        }
    };
    try_join_all((0..100).map(|_| tokio::spawn(task(producer.clone()))))
        .await
        .unwrap();
    let metrics = producer.metrics();
    assert_eq!(metrics.records_stored(), 2000);
    assert!(metrics.batches_sent() <= 50, "{metrics:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_fight_over_a_small_budget_each_keep_their_order() {
    let cluster = TestCluster::builder().topic("t", 3).build();
    let producer = builder(&cluster)
        .await
        .memory_max_bytes(16 << 10)
        .build()
        .unwrap();
    let task = |producer: Producer, key: String| async move {
        for value in numbers(0..2000) {
            producer.enqueue(to_t(&value).key(&key)).await.unwrap();
        }
    };
    try_join_all((0..8).map(|n| tokio::spawn(task(producer.clone(), n.to_string()))))
        .await
        .unwrap();
    producer.close(HOUR).await.unwrap();
    let log = cluster.topic("t").records();
    for key in 0..8 {
        let own = log
            .iter()
            .filter(|record| record.key() == Some(key.to_string().as_bytes()));
        assert!(own.map(|record| record.text()).eq(numbers(0..2000)));
    }
}

#[tokio::test(start_paused = true)]
async fn records_without_a_key_spread_over_the_partitions_that_have_a_leader() {
    let cluster = TestCluster::builder().topic("t", 4).build();
    cluster.partition("t", 2).remove_leader();
    let producer = producer(&cluster).await;
    let mut used = BTreeSet::new();
    for _ in 0..3 {
        used.insert(producer.send(to_t("x")).await.unwrap().partition());
    }
    assert_eq!(used, [0, 1, 3].into());
    enqueue_all(&producer, &numbers(0..9000)).await;
    producer.flush().await.unwrap();
    let counts = cluster.topic("t").end_offsets();
    assert!(
        counts[2] == 0 && [0, 1, 3].iter().all(|&p| counts[p] > 2000),
        "{counts:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_named_partition_outranks_the_users_rule_which_outranks_the_hash() {
    struct ByLength;
    impl Partitioner for ByLength {
        fn partition(&self, record: &steady_kafka::PartitionContext<'_>) -> Option<i32> {
            record.value().map(|value| value.len() as i32)
        }
    }
    let cluster = TestCluster::builder().topic("t", 4).build();
    let producer = builder(&cluster)
        .await
        .partitioner(ByLength)
        .build()
        .unwrap();
    let place = async |record| {
        producer
            .send(record)
            .await
            .map(|at| at.partition())
            .map_err(|e| e.kind())
    };
    assert_eq!(place(to_t("ab").key("abc").partition(1)).await, Ok(1));
    assert_eq!(place(to_t("ab").key("abc")).await, Ok(2));
    assert_eq!(place(Record::to("t").key("abc")).await, Ok(479_470_107 % 4));
    assert_eq!(
        place(to_t("too long")).await,
        Err(ErrorKind::UnknownPartition)
    );
    assert_eq!(
        place(to_t("").partition(-1)).await,
        Err(ErrorKind::UnknownPartition)
    );
    cluster.topic("t").grow_to(6);
    assert_eq!(place(to_t("").partition(5)).await, Ok(5));
}

#[tokio::test(start_paused = true)]
async fn a_missing_topic_fails_after_one_wait_and_works_once_it_is_created() {
    let cluster = TestCluster::builder().topic("other", 1).build();
    let (producer, began) = (producer(&cluster).await, Instant::now());
    let parked = producer.try_enqueue(to_t("x")).unwrap();
    for _ in 0..1000 {
        let error = producer.send(to_t("x")).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.topic()),
            (ErrorKind::UnknownTopic, Some("t"))
        );
    }
    assert_eq!(began.elapsed().as_secs(), 10);
    assert_eq!(parked.await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!(
        producer.health().problems()[0].kind(),
        ProblemKind::TopicMissing
    );
    assert!(!cluster.topic("t").exists());
    cluster.topic("t").create(1);
    sleep(2 * SECOND).await;
    producer.send(to_t("x")).await.unwrap();
    assert!(producer.health().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn bad_input_is_refused_at_once_and_spoils_nothing() {
    let cluster = one_partition();
    assert_eq!(
        builder(&cluster)
            .await
            .delivery_timeout(Duration::ZERO)
            .build()
            .unwrap_err()
            .kind(),
        ErrorKind::Config
    );
    let producer = builder(&cluster)
        .await
        .memory_max_bytes(1 << 20)
        .build()
        .unwrap();
    let refusal = async |record| {
        timeout(SECOND, producer.enqueue(record))
            .await
            .unwrap()
            .unwrap_err()
    };
    assert_eq!(
        refusal(Record::to("no spaces")).await.kind(),
        ErrorKind::Config
    );
    for not_millis in [-5, 1_700_000_000, 1_700_000_000_000_000] {
        let error = refusal(to_t("x").timestamp_millis(not_millis)).await;
        assert_eq!(error.kind(), ErrorKind::Config);
    }
    let huge = "x".repeat(1 << 20);
    let error = refusal(to_t(&huge)).await;
    assert!(error.kind() == ErrorKind::TooLarge && error.to_string().contains("memory.max.bytes"));
    producer.enqueue(to_t("small")).await.unwrap();
    producer.send(to_t(&huge[100..])).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn try_enqueue_takes_records_before_the_topic_is_known_and_until_the_budget_is_full() {
    let cluster = one_partition();
    let producer = builder(&cluster)
        .await
        .memory_max_bytes(64 << 10)
        .build()
        .unwrap();
    let (values, mut receipts) = (numbers(0..2000), Vec::new());
    for _ in 0..2 {
        let error = loop {
            match producer.try_enqueue(to_t(&values[receipts.len()])) {
                Ok(receipt) => receipts.push(receipt),
                Err(error) => break error,
            }
        };
        assert!(error.kind() == ErrorKind::Full && error.is_retriable());
        producer.flush().await.unwrap();
        assert!(receipts.iter().all(Receipt::is_settled));
    }
    assert!(receipts.len() > 500);
    assert_eq!(cluster.partition("t", 0).values(), values[..receipts.len()]);
    let offsets = try_join_all(receipts)
        .await
        .unwrap()
        .into_iter()
        .map(|at| at.offset().unwrap());
    assert!(offsets.enumerate().all(|(n, offset)| n as i64 == offset));
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_partitions_share_a_budget_that_cannot_give_each_a_buffer() {
    let cluster = TestCluster::builder().topic("t", 10_000).build();
    let producer = builder(&cluster)
        .await
        .memory_max_bytes(256 << 10)
        .linger(HOUR)
        .build()
        .unwrap();
    let all = async {
        for n in 0..20_000 {
            producer
                .enqueue(to_t("x").partition(n % 10_000))
                .await
                .unwrap();
        }
        producer.flush().await
    };
    timeout(10 * SECOND, all).await.unwrap().unwrap();
    assert_eq!(cluster.topic("t").end_offsets(), [2; 10_000]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_for_room_queues_nothing_and_blocks_nobody() {
    let cluster = one_partition();
    let producer = builder(&cluster)
        .await
        .memory_max_bytes(16 << 10)
        .build()
        .unwrap();
    let large = "x".repeat(15_000);
    producer.send(to_t("first")).await.unwrap();
    cluster.broker(0).stall();
    producer.enqueue(to_t(&large)).await.unwrap();
    assert!(
        timeout(SECOND, producer.enqueue(to_t("cancelled")))
            .await
            .is_err()
    );
    cluster.broker(0).resume();
    producer.send(to_t("last")).await.unwrap();
    assert_eq!(
        cluster.partition("t", 0).values(),
        ["first", &large, "last"]
    );
    assert_eq!(producer.metrics().buffered_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_only_enqueues_lets_the_sender_run_and_stays_far_below_the_budget() {
    let cluster = one_partition();
    let producer = producer(&cluster).await;
    let (value, mut peak) = ("x".repeat(1000), 0);
    for _ in 0..40_000 {
        producer.enqueue(to_t(&value)).await.unwrap();
        peak = peak.max(producer.metrics().buffered_bytes());
    }
    assert!(peak < 12 << 20, "{peak}");
}

#[tokio::test(start_paused = true)]
async fn close_sends_what_is_queued_and_closes_every_clone() {
    let cluster = one_partition();
    let producer = builder(&cluster).await.linger(HOUR).build().unwrap();
    let clone = producer.clone();
    enqueue_all(&producer, &numbers(0..10)).await;
    timeout(SECOND, producer.close(Duration::MAX))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(cluster.partition("t", 0).values(), numbers(0..10));
    let error = clone.send(to_t("late")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Closed && error.is_fatal());
    clone.close(SECOND).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_dropped_producer_still_sends_and_then_hangs_up() {
    let cluster = one_partition();
    let receipt = producer(&cluster).await.try_enqueue(to_t("x")).unwrap();
    receipt.await.unwrap();
    sleep(SECOND).await;
    assert_eq!(cluster.broker(0).connections(), 0);
}

#[test]
fn a_runtime_that_ends_fails_every_receipt_and_handle() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .start_paused(true)
        .build()
        .unwrap();
    let (producer, sent, unsent) = runtime.block_on(async {
        let cluster = one_partition();
        let producer = producer(&cluster).await;
        producer.send(to_t("first")).await.unwrap();
        cluster.broker(0).stall();
        let sent = producer.enqueue(to_t("sent")).await.unwrap();
        sleep(SECOND).await;
        let unsent = producer.try_enqueue(to_t("unsent")).unwrap();
        (producer, sent, unsent)
    });
    drop(runtime);
    let outcomes =
        [sent, unsent].map(|receipt| receipt.now_or_never().unwrap().unwrap_err().outcome());
    assert_eq!(outcomes, [Outcome::Unknown, Outcome::NotStored]);
    assert!(producer.try_enqueue(to_t("late")).unwrap_err().is_fatal());
    assert!(producer.flush().now_or_never().unwrap().is_err());
    assert_eq!(producer.health().problems()[0].kind(), ProblemKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn close_ends_the_linger_of_a_record_that_waited_for_metadata() {
    let cluster = one_partition();
    cluster.broker(0).set_delay(Duration::from_millis(10));
    let producer = builder(&cluster).await.linger(60 * SECOND).build().unwrap();
    producer.try_enqueue(to_t("a")).unwrap();
    producer.close(25 * SECOND).await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_topic_is_no_longer_asked_about_and_keeps_its_sequence() {
    let name = "t".repeat(200);
    let cluster = TestCluster::builder().topic(&name, 1).build();
    let producer = producer(&cluster).await;
    let is_asked_about = || {
        let mut requests = cluster.requests().into_iter();
        requests.rfind(|r| r.api() == Api::METADATA).unwrap().size() > name.len()
    };
    for value in ["a", "b", "c"] {
        producer.send(Record::to(&name).value(value)).await.unwrap();
        sleep(200 * SECOND).await;
        assert!(is_asked_about());
        sleep(HOUR).await;
        assert!(!is_asked_about());
    }
    assert_eq!(cluster.partition(&name, 0).values(), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn round_robin_ignores_keys_and_passes_over_a_partition_without_a_leader() {
    let cluster = TestCluster::builder().topic("t", 4).build();
    cluster.partition("t", 2).remove_leader();
    let class = "org.apache.kafka.clients.producer.RoundRobinPartitioner";
    let client = cluster
        .client_builder()
        .property("partitioner.class", class);
    let client = client.unwrap().connect().await.unwrap();
    let (producer, mut partitions) = (Producer::builder(&client).build().unwrap(), Vec::new());
    for _ in 0..6 {
        partitions.push(producer.send(to_t("v").key("k")).await.unwrap().partition());
    }
    assert_eq!(partitions, [0, 1, 3, 0, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_old_broker_gets_a_record_without_its_optional_headers_but_never_without_others() {
    let cluster = TestCluster::builder()
        .release(Release::V0_10_2)
        .topic("t", 1)
        .build();
    let producer = producer(&cluster).await;
    let records = [to_t("a"), to_t("b").header("needed", "1"), to_t("c")].map(|record| {
        let mut record = OwnedRecord::from(record);
        record.set_optional_header("optional", "1");
        producer.try_enqueue(record.as_record()).unwrap()
    });
    let results = futures::future::join_all(records).await;
    let kinds = Vec::from_iter(results.iter().map(|it| it.as_ref().err().map(Error::kind)));
    assert_eq!(kinds, [None, Some(ErrorKind::Unsupported), None]);
    assert_eq!(cluster.partition("t", 0).values(), ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_optional_headers_did_not_cause_is_retried_at_most_twice() {
    use steady_kafka_testkit::Fault;

    for (is_idempotent, attempts) in [(true, 1), (false, 3)] {
        let cluster = one_partition();
        if !is_idempotent {
            let denial = Fault::error(Api::INIT_PRODUCER_ID, code::CLUSTER_AUTHORIZATION_FAILED);
            cluster.inject(denial.always());
        }
        cluster.inject(Fault::error(Api::PRODUCE, code::UNKNOWN_SERVER_ERROR).always());
        let mut record = OwnedRecord::from(to_t("a"));
        record.set_optional_header("optional", "1");
        let sent = producer(&cluster).await.send(record.as_record()).await;
        assert_eq!(sent.unwrap_err().outcome(), Outcome::Unknown);
        assert_eq!(produced(&cluster).len(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_passing_server_error_costs_optional_headers_only_if_it_repeats_and_only_for_a_while() {
    use steady_kafka_testkit::Fault;

    // Whether each record has its header: the one that met the errors, the next, and a later one.
    for (errors, expected) in [(1, &[1, 1, 1][..]), (2, &[0, 0, 1]), (3, &[1, 1])] {
        let cluster = one_partition();
        let denial = Fault::error(Api::INIT_PRODUCER_ID, code::CLUSTER_AUTHORIZATION_FAILED);
        cluster.inject(denial.always());
        cluster.inject(Fault::error(Api::PRODUCE, code::UNKNOWN_SERVER_ERROR).times(errors));
        let (producer, mut record) = (producer(&cluster).await, OwnedRecord::from(to_t("a")));
        record.set_optional_header("optional", "1");
        assert_eq!(producer.send(record.as_record()).await.is_ok(), errors < 3);
        producer.send(record.as_record()).await.unwrap();
        sleep(61 * SECOND).await;
        producer.send(record.as_record()).await.unwrap();
        let records = cluster.partition("t", 0).records();
        let headers = Vec::from_iter(records.iter().map(|it| it.headers().count()));
        assert_eq!(headers, expected, "after {errors} errors");
    }
}
