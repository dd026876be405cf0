//! The transactional producer under faults, and what readers see of its transactions.

use std::time::Duration;

use futures::FutureExt;
use steady_kafka::*;
use steady_kafka_integration_tests::soon;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::{sleep, timeout};

use crate::consuming::text;

pub const RELEASES: [Release; 3] = [Release::V0_11, Release::V2_8, Release::V4_4];
const MINUTE: Duration = Duration::from_secs(60);
const NOTHING: [&str; 0] = [];

fn cluster(release: Release) -> TestCluster {
    let builder = TestCluster::builder().brokers(3).replicas(3);
    builder.release(release).topic("t", 2).build()
}

async fn start(cluster: &TestCluster, id: &str) -> TransactionalProducer {
    let builder = Producer::builder(&cluster.client().await);
    builder.transactional(id).await.unwrap()
}

/// A transaction that has stored `value` in both partitions.
async fn written<'a>(producer: &'a mut TransactionalProducer, value: &str) -> Transaction<'a> {
    let transaction = producer.begin().await.unwrap();
    for partition in 0..2 {
        let record = Record::to("t").partition(partition).value(value);
        transaction.send(record).await.unwrap();
    }
    transaction
}

fn visible(cluster: &TestCluster) -> Vec<String> {
    assert_eq!(cluster.misunderstood(), NOTHING);
    let records = cluster.topic("t").committed_records();
    records.iter().map(|record| record.text()).collect()
}

pub fn is_open(cluster: &TestCluster, topic: &str) -> bool {
    let mut ends = (0..).zip(cluster.topic(topic).end_offsets());
    ends.any(|(index, end)| cluster.partition(topic, index).stable_offset() < end)
}

pub fn count(cluster: &TestCluster, api: Api) -> usize {
    cluster.requests().iter().filter(|r| r.api() == api).count()
}

#[tokio::test(start_paused = true)]
async fn records_and_offsets_count_only_if_their_transaction_commits() {
    for release in RELEASES {
        let cluster = cluster(release);
        let mut producer = start(&cluster, "x").await;
        for (value, next) in [("kept", 1), ("aborted", 2), ("dropped", 3)] {
            let transaction = written(&mut producer, value).await;
            transaction.add_offsets(GroupOffsets::new("g").offset("t", 0, next));
            match value {
                "kept" => transaction.commit().await.unwrap(),
                "aborted" => transaction.abort().await.unwrap(),
                _ => drop(transaction),
            }
        }
        soon("the abort", async || !is_open(&cluster, "t")).await;
        written(&mut producer, "last").await.commit().await.unwrap();
        assert_eq!(visible(&cluster), ["kept", "last", "kept", "last"]);
        assert_eq!(cluster.group("g").committed("t"), [Some(1), None]);
        assert_eq!(count(&cluster, Api::INIT_PRODUCER_ID), 1);
        let adds = count(&cluster, Api::ADD_PARTITIONS_TO_TXN);
        assert_eq!(adds == 0, release == Release::V4_4);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_transaction_troubles_no_broker() {
    let cluster = cluster(Release::V2_8);
    let mut producer = start(&cluster, "x").await;
    producer.begin().await.unwrap().commit().await.unwrap();
    producer.begin().await.unwrap().abort().await.unwrap();
    assert_eq!(count(&cluster, Api::END_TXN), 0);
}

#[tokio::test(start_paused = true)]
async fn a_failed_record_aborts_though_nobody_looked_and_the_producer_goes_on() {
    for release in RELEASES {
        let cluster = cluster(release);
        cluster.topic("t").set_config("max.message.bytes", 500);
        let mut producer = start(&cluster, "x").await;
        let transaction = written(&mut producer, "torn").await;
        let large = [0; 1000];
        let record = Record::to("t").partition(0).value(&large);
        transaction.enqueue(record).await.unwrap();
        let error = transaction.commit().await.unwrap_err();
        assert_eq!(
            (error.kind(), error.outcome()),
            (ErrorKind::TooLarge, Outcome::NotStored)
        );

        let transaction = written(&mut producer, "torn").await;
        let refused = transaction.enqueue(Record::to("t").partition(-5)).await;
        assert!(refused.is_err() && transaction.commit().await.is_err());

        written(&mut producer, "next").await.commit().await.unwrap();
        assert_eq!(visible(&cluster), ["next", "next"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_arrives_after_its_abort_joins_no_later_transaction() {
    for release in RELEASES {
        let cluster = cluster(release);
        let mut producer = start(&cluster, "x").await;
        let transaction = written(&mut producer, "aborted").await;
        cluster.inject(Fault::delay_request(Api::PRODUCE, MINUTE / 3));
        let record = Record::to("t").partition(0).value("late");
        transaction.enqueue(record).await.unwrap();
        soon("the write to leave", async || cluster.pending_faults() == 0).await;
        transaction.abort().await.unwrap();
        sleep(MINUTE).await;
        assert!(!is_open(&cluster, "t"), "{release:?}");
        written(&mut producer, "next").await.commit().await.unwrap();
        assert_eq!(visible(&cluster), ["next", "next"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_commit_or_abort_does_not_end_the_next_transaction() {
    for (release, commits) in RELEASES.into_iter().flat_map(|r| [(r, true), (r, false)]) {
        let cluster = cluster(release);
        let mut producer = start(&cluster, "x").await;
        let first = written(&mut producer, "first").await;
        cluster.inject(Fault::delay_request(Api::END_TXN, MINUTE));
        match commits {
            true => first.commit().await.unwrap(),
            false => first.abort().await.unwrap(),
        }
        let second = written(&mut producer, "second").await;
        sleep(MINUTE * 2 / 3).await;
        assert!(is_open(&cluster, "t"), "{release:?}");
        second.commit().await.unwrap();
        assert_eq!(visible(&cluster).len(), if commits { 4 } else { 2 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_commit_carries_on_and_is_joined() {
    let cluster = cluster(Release::V4_4);
    let mut producer = start(&cluster, "x").await;
    cluster.inject(Fault::lose_request(Api::END_TXN).times(3));
    assert!(
        written(&mut producer, "a")
            .await
            .commit()
            .now_or_never()
            .is_none()
    );
    producer.outcome().await.unwrap();
    drop(written(&mut producer, "b").await.commit());
    drop(written(&mut producer, "c").await.abort());
    drop(written(&mut producer, "d").await.commit());
    drop(producer);
    soon("the last commit", async || !is_open(&cluster, "t")).await;
    assert_eq!(visible(&cluster), ["a", "b", "d", "a", "b", "d"]);
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_commit_is_unknown_until_the_coordinator_tells() {
    for release in RELEASES {
        let cluster = cluster(release);
        let mut producer = start(&cluster, "x").await;
        cluster.inject(Fault::lose_reply(Api::END_TXN).always());
        let error = written(&mut producer, "a")
            .await
            .commit()
            .await
            .unwrap_err();
        assert_eq!(
            (error.outcome(), error.is_fatal()),
            (Outcome::Unknown, false)
        );
        assert_eq!(
            producer.health().problems()[0].kind(),
            ProblemKind::NoCoordinator
        );
        assert_eq!(
            producer.begin().await.unwrap_err().kind(),
            ErrorKind::Timeout
        );
        cluster.clear_faults();
        producer.outcome().await.unwrap();
        assert_eq!(visible(&cluster), ["a", "a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fenced_producer_says_so_and_leaves_its_successor_alone() {
    for release in RELEASES {
        let cluster = cluster(release);
        let mut old = start(&cluster, "x").await;
        let doomed = written(&mut old, "old").await;
        let mut new = start(&cluster, "x").await;
        let kept = written(&mut new, "new").await;
        let error = doomed.commit().await.unwrap_err();
        assert_eq!(
            (error.kind(), error.outcome()),
            (ErrorKind::Fenced, Outcome::NotStored)
        );
        assert!(old.begin().await.unwrap_err().is_fatal());
        assert_eq!(old.health().problems()[0].kind(), ProblemKind::Stopped);
        kept.commit().await.unwrap();
        assert_eq!(visible(&cluster), ["new", "new"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_is_held_too_long_is_aborted_without_its_holder() {
    for release in RELEASES {
        let cluster = cluster(release);
        let mut producer = start(&cluster, "x").await;
        let transaction = written(&mut producer, "slow").await;
        sleep(MINUTE * 2).await;
        let error = transaction.commit().await.unwrap_err();
        assert!(
            error.to_string().contains("transaction.timeout.ms"),
            "{error}"
        );
        written(&mut producer, "next").await.commit().await.unwrap();
        assert_eq!(visible(&cluster), ["next", "next"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_outlives_its_coordinator() {
    for release in RELEASES {
        let cluster = cluster(release);
        let mut producer = start(&cluster, "x").await;
        let transaction = written(&mut producer, "a").await;
        cluster
            .broker(cluster.transaction_coordinator("x").unwrap())
            .stop();
        transaction.commit().await.unwrap();
        written(&mut producer, "b").await.commit().await.unwrap();
        assert_eq!(visible(&cluster), ["a", "b", "a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_keeps_a_producer_from_starting_is_named() {
    let refusal = async |cluster: &TestCluster, limit| {
        let builder = Producer::builder(&cluster.client().await).transaction_timeout(limit);
        let error = builder.transactional("x").await.unwrap_err();
        assert_eq!(cluster.misunderstood(), NOTHING);
        error.to_string()
    };
    for release in [Release::V0_9, Release::V0_10_2] {
        let said = refusal(&cluster(release), MINUTE).await;
        assert!(said.contains("need Kafka 0.11"), "{said}");
    }
    let cluster = cluster(Release::V4_4);
    let said = refusal(&cluster, MINUTE * 60).await;
    assert!(said.contains("transaction.max.timeout.ms"), "{said}");
    (0..50).for_each(|index| {
        cluster
            .partition("__transaction_state", index)
            .remove_leader()
    });
    let said = refusal(&cluster, MINUTE).await;
    assert!(said.contains("__transaction_state partition 20"), "{said}");
}

#[tokio::test(start_paused = true)]
async fn a_reader_behind_an_open_transaction_says_so_until_it_ends() {
    let cluster = cluster(Release::V4_4);
    let client = cluster.client().await;
    let builder = Producer::builder(&client).transaction_timeout(MINUTE * 10);
    let mut producer = builder.transactional("x").await.unwrap();
    let transaction = written(&mut producer, "aborted").await;
    cluster.partition("t", 0).append(["behind"]);
    let mut reader = Reader::builder(&client)
        .partition("t", 0)
        .from(Position::Beginning)
        .open()
        .await
        .unwrap();
    let control = reader.control();
    assert!(timeout(MINUTE * 3 / 4, reader.recv()).await.is_err());
    assert_eq!(
        control.health().problems()[0].kind(),
        ProblemKind::OpenTransaction
    );
    transaction.abort().await.unwrap();
    assert_eq!(
        reader.recv().await.unwrap().unwrap().value(),
        Some(&b"behind"[..])
    );
    soon("health", async || control.health().is_healthy()).await;
}

#[tokio::test(start_paused = true)]
async fn a_group_that_stops_at_the_end_waits_only_for_transactions_that_were_open_at_its_start() {
    for release in RELEASES {
        let cluster = cluster(release);
        let (mut early, mut late) = (start(&cluster, "x").await, start(&cluster, "y").await);
        written(&mut early, "a").await.commit().await.unwrap();
        let open = written(&mut early, "aborted").await;
        cluster.partition("t", 0).append(["behind"]);
        let client = cluster.client().await;
        let builder = Consumer::builder(&client, "g", Start::Earliest).topic("t");
        let (mut consumer, mut read) = (builder.stop_at_end().join().await.unwrap(), Vec::new());
        let reading = async {
            while let Some(delivery) = consumer.recv().await.unwrap() {
                read.push(text(&delivery));
                delivery.ack();
            }
        };
        let ending = async {
            sleep(MINUTE / 3).await;
            let still_open = written(&mut late, "late").await;
            open.abort().await.unwrap();
            still_open
        };
        let ((), still_open) = tokio::join!(reading, ending);
        read.sort();
        assert_eq!(read, ["a", "a", "behind"]);
        assert_eq!(cluster.group("g").committed("t"), [Some(4), Some(3)]);
        still_open.commit().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn stopping_at_the_end_stalls_behind_a_transaction_that_stays_open() {
    let cluster = cluster(Release::V4_4);
    let client = cluster.client().await;
    let builder = Producer::builder(&client).transaction_timeout(MINUTE * 10);
    let mut producer = builder.transactional("x").await.unwrap();
    let open = producer.begin().await.unwrap();
    let record = Record::to("t").partition(0).value("open");
    open.send(record).await.unwrap();
    let builder = Reader::builder(&client).topic("t");
    let before_it = builder
        .clone()
        .stop_before([(TopicPartition::new("t", 0), 0)]);
    let mut before_it = before_it.open().await.unwrap();
    assert!(before_it.recv().await.unwrap().is_none());

    let mut reader = builder.stop_at_end().open().await.unwrap();
    let member = Consumer::builder(&client, "g", Start::Earliest).topic("t");
    let mut member = member.stop_at_end().join().await.unwrap();
    let both = async { tokio::join!(reader.recv(), member.recv()) };
    let (read, consumed) = timeout(MINUTE * 2, both).await.unwrap();
    for error in [read.unwrap_err(), consumed.unwrap_err()] {
        assert_eq!(
            (error.kind(), error.partition()),
            (ErrorKind::Stalled, Some(0))
        );
    }
    open.commit().await.unwrap();
    assert_eq!(text(&reader.recv().await.unwrap().unwrap()), "open");
    assert!(reader.recv().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_pipe_that_stops_at_the_end_outlasts_the_transaction_of_a_crashed_predecessor() {
    // A pipe fences a predecessor with its own id. The coordinator times any other out.
    for predecessor in ["pipe", "other"] {
        let cluster = cluster(Release::V4_4);
        let client = cluster.client().await;
        let builder = Producer::builder(&client).transaction_timeout(MINUTE / 2);
        let mut crashed = builder.transactional(predecessor).await.unwrap();
        let _open = written(&mut crashed, "aborted").await;
        cluster.partition("t", 0).append(["behind"]);
        cluster.topic("out").create(1);
        let input = Consumer::builder(&client, "g", Start::Earliest).topic("t");
        let mut pipe = Pipe::new(input.stop_at_end(), "pipe").await.unwrap();
        while let Some(mut transaction) = pipe.begin().await.unwrap() {
            while let Some(message) = transaction.next().await.unwrap() {
                transaction.enqueue(message.to_record("out")).await.unwrap();
            }
            transaction.commit().await.unwrap();
        }
        let copies = cluster.topic("out").committed_records();
        assert!(copies.iter().map(|it| it.text()).eq(["behind"]));
    }
}
