//! Share consumers under quotas, freezes, outages and moving leaders.

use std::time::Duration;

use steady_kafka::{
    ErrorKind, Outcome, ProblemKind, Producer, Record, ShareConsumer, Start, TransactionalProducer,
};
use steady_kafka_integration_tests::{PATIENCE, soon};
use steady_kafka_testkit::ShareRecordState::{Accepted, Acquired, Available, Discarded, Skipped};
use steady_kafka_testkit::{
    Api, Fault, ShareRecordState, TestCluster, TestProcess, TestRecord, code,
};
use tokio::time::{Instant, sleep, timeout};

use crate::consuming::numbers;
use crate::sharing::*;

const SECOND: Duration = Duration::from_secs(1);
/// Kafka's default for `share.record.lock.duration.ms`.
const LOCK: Duration = Duration::from_secs(30);

/// Three brokers, and the topic `jobs` with one partition on broker 0. Broker 2 coordinates the group.
fn cluster(records: usize) -> TestCluster {
    let cluster = TestCluster::builder().brokers(3).topic("jobs", 1).build();
    cluster.partition("jobs", 0).append(numbers(0..records));
    cluster.share_group("g").offsets_partition().move_leader(2);
    cluster
}

async fn join(cluster: &TestCluster, client_id: &str) -> ShareConsumer {
    let client = cluster.client_builder().client_id(client_id).connect();
    let builder = ShareConsumer::builder(&client.await.unwrap(), "g");
    builder.topic("jobs").join().await.unwrap()
}

/// The state and the delivery count of each record.
fn records(cluster: &TestCluster) -> Vec<(ShareRecordState, u32)> {
    let records = cluster.share_group("g").records("jobs");
    (records.iter().map(|it| (it.state(), it.delivery_count()))).collect()
}

/// Accepts every record from now on.
fn work(consumer: &ShareConsumer) {
    let consumer = consumer.clone();
    tokio::spawn(async move {
        loop {
            match consumer.recv().await {
                Ok(Some(delivery)) => delivery.accept(),
                Ok(None) => return,
                Err(error) => assert_eq!(error.kind(), ErrorKind::Stalled, "{error}"),
            }
        }
    });
}

async fn finish(cluster: &TestCluster) {
    let (group, ends) = (
        cluster.share_group("g"),
        cluster.topic("jobs").end_offsets(),
    );
    let ends = Vec::from_iter(ends.into_iter().map(Some));
    cluster
        .wait_until("the backlog", || group.start_offsets("jobs") == ends)
        .await;
    assert_eq!(group.backlog("jobs"), 0);
    let all = records(cluster);
    let lost = all.iter().filter(|(state, _)| *state != Accepted).count();
    assert_eq!(lost, 0, "of {} records", all.len());
    assert_eq!(cluster.misunderstood(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lock_is_renewed_for_the_poll_interval_and_then_the_record_moves_on() {
    let cluster = cluster(1);
    let (slow, other) = (join(&cluster, "slow").await, join(&cluster, "other").await);
    let (held, began) = (next(&slow).await, Instant::now());
    let group = cluster.share_group("g");
    assert_eq!(
        group.records("jobs")[0].holder(),
        Some(group.members()[0].id())
    );

    let again = other.recv().await.unwrap().unwrap();
    assert!(
        (300..=330).contains(&began.elapsed().as_secs()),
        "{:?}",
        began.elapsed()
    );
    assert_eq!(seen(&again), (0, 2));
    assert!(has(&slow, ProblemKind::HandlerStuck));
    held.accept();
    assert_eq!(slow.flush().await.unwrap_err().kind(), ErrorKind::Timeout);
    again.accept();
    finish(&cluster).await;
}

#[tokio::test(start_paused = true)]
async fn a_short_freeze_costs_no_lock() {
    let (cluster, process) = (cluster(2), TestProcess::new());
    let consumer = process.run(join(&cluster, "frozen")).await;
    let held = next(&consumer).await;
    process.freeze_for(LOCK / 2).await;
    sleep(LOCK * 2).await;
    held.accept();
    assert_eq!(accept(&consumer, 1).await, [(1, 1)]);
    consumer.close(PATIENCE).await.unwrap();
    assert_eq!(records(&cluster), [(Accepted, 1); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_member_loses_its_records_to_another_and_then_works_again() {
    let (cluster, process) = (cluster(1), TestProcess::new());
    let frozen = process.run(join(&cluster, "frozen")).await;
    let (held, other) = (next(&frozen).await, join(&cluster, "other").await);
    process.freeze();
    let began = Instant::now();
    assert_eq!(accept(&other, 1).await, [(0, 2)]);
    assert!(began.elapsed() >= LOCK - SECOND);
    other.close(PATIENCE).await.unwrap();
    let group = cluster.share_group("g");
    cluster
        .wait_until("its session to end", || group.members().is_empty())
        .await;
    sleep(LOCK * 4).await;
    process.thaw();

    held.accept();
    assert_eq!(frozen.flush().await.unwrap_err().partition(), Some(0));
    cluster.partition("jobs", 0).append(["1"]);
    assert_eq!(accept(&frozen, 1).await, [(1, 1)]);
    soon("health", async || frozen.health().is_healthy()).await;
    assert_eq!(group.members().len(), 1);
    finish(&cluster).await;
}

#[tokio::test(start_paused = true)]
async fn a_freeze_during_a_fetch_is_no_stall_and_delivers_nothing_that_another_has_finished() {
    let (cluster, process) = (cluster(0), TestProcess::new());
    let frozen = process.run(join(&cluster, "frozen")).await;
    let receiver = frozen.clone();
    let waiting = tokio::spawn(process.run(async move { receiver.recv().await }));
    sleep(SECOND + SECOND / 10).await;
    process.freeze();
    cluster.partition("jobs", 0).append(["0"]);
    cluster
        .wait_until("the reply", || records(&cluster) == [(Acquired, 1)])
        .await;
    assert_eq!(first_of(join(&cluster, "other").await).await, 0);
    sleep(LOCK * 10).await;
    cluster.partition("jobs", 0).append(["1"]);
    process.thaw();
    let delivery = timeout(LOCK, waiting).await.unwrap().unwrap();
    assert_eq!(seen(&delivery.unwrap().unwrap()), (1, 1));
    assert!(!has(&frozen, ProblemKind::BrokerUnreachable));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_crashes_its_members_is_discarded_alone() {
    let cluster = cluster(3);
    for delivery_count in 1..=5 {
        let name = format!("member-{delivery_count}");
        let consumer = join(&cluster, &name).await;
        let delivery = next(&consumer).await;
        assert_eq!(seen(&delivery), (0, delivery_count));
        assert_eq!(delivery.is_last_delivery(), delivery_count == 5);
        cluster.inject(Fault::cut_off(&name));
        cluster
            .wait_until("its lock to end", || records(&cluster)[0].0 != Acquired)
            .await;
    }
    assert_eq!(
        records(&cluster),
        [(Discarded, 5), (Available, 0), (Available, 0)]
    );
    assert_eq!(cluster.share_group("g").start_offsets("jobs"), [Some(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_delivers_what_was_locked_and_nothing_that_was_finished() {
    let cluster = cluster(3);
    let consumer = join(&cluster, "a").await;
    accept(&consumer, 1).await;
    consumer.flush().await.unwrap();
    let held = next(&consumer).await;
    cluster.partition("jobs", 0).move_leader(1);
    held.accept();
    let error = consumer.flush().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.outcome()),
        (ErrorKind::Broker, Outcome::NotStored)
    );
    assert_eq!(error.code(), Some(code::UNKNOWN_TOPIC_OR_PARTITION));
    work(&consumer);
    finish(&cluster).await;
    assert_eq!(records(&cluster), [(Accepted, 1); 3]);
    soon("health", async || consumer.health().is_healthy()).await;
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_cluster_is_a_stall_and_the_member_goes_on_after_it() {
    let cluster = cluster(2);
    let consumer = join(&cluster, "a").await;
    accept(&consumer, 1).await;
    consumer.flush().await.unwrap();
    cluster.brokers().for_each(|broker| broker.stop());
    for _ in 0..10 {
        assert_eq!(
            consumer.recv().await.unwrap_err().kind(),
            ErrorKind::Stalled
        );
        assert!(has(&consumer, ProblemKind::BrokerUnreachable));
    }
    cluster.brokers().for_each(|broker| broker.start());
    assert_eq!(accept(&consumer, 1).await, [(1, 1)]);
    soon("health", async || consumer.health().is_healthy()).await;
    finish(&cluster).await;
}

#[tokio::test(start_paused = true)]
async fn records_flow_without_a_coordinator_and_an_expelled_member_joins_again() {
    let cluster = cluster(0);
    let (consumer, group) = (join(&cluster, "a").await, cluster.share_group("g"));
    work(&consumer);
    group.offsets_partition().remove_leader();
    shows(&consumer, ProblemKind::NoCoordinator).await;
    sleep(LOCK * 10).await;
    cluster.partition("jobs", 0).append(["0"]);
    finish(&cluster).await;
    group.offsets_partition().move_leader(1);
    soon("health", async || consumer.health().is_healthy()).await;

    group.expel(group.members()[0].id());
    cluster
        .wait_until("the member", || group.members().len() == 1)
        .await;
    cluster.partition("jobs", 0).append(["1"]);
    finish(&cluster).await;
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_of_the_handler_uses_up_no_delivery() {
    let cluster = cluster(50);
    let (consumer, began) = (join(&cluster, "a").await, Instant::now());
    while began.elapsed() < LOCK * 20 {
        next(&consumer).await.release();
    }
    assert!(has(&consumer, ProblemKind::RepeatedRetries));
    work(&consumer);
    finish(&cluster).await;
    assert_eq!(records(&cluster), [(Accepted, 1); 50]);
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_after_the_lock_has_expired_is_reported() {
    let cluster = cluster(1);
    let consumer = join(&cluster, "a").await;
    let held = next(&consumer).await;
    cluster.share_group("g").expire_locks();
    held.accept();
    let error = consumer.flush().await.unwrap_err();
    assert_eq!(error.code(), Some(code::INVALID_RECORD_STATE));
    assert_eq!(accept(&consumer, 1).await, [(0, 2)]);
}

#[tokio::test(start_paused = true)]
async fn no_fault_of_a_share_request_loses_a_record() {
    let session_errors = [
        code::SHARE_SESSION_NOT_FOUND,
        code::INVALID_SHARE_SESSION_EPOCH,
    ];
    let codes = [
        code::NOT_LEADER_OR_FOLLOWER,
        code::COORDINATOR_NOT_AVAILABLE,
    ];
    for api in [
        Api::SHARE_FETCH,
        Api::SHARE_ACKNOWLEDGE,
        Api::SHARE_GROUP_HEARTBEAT,
    ] {
        let errors = codes.iter().chain(&session_errors);
        let others = [
            Fault::lose_request(api),
            Fault::lose_reply(api),
            Fault::cut_reply(api, 20),
            Fault::delay_request(api, LOCK * 2),
            Fault::delay_reply(api, LOCK * 2),
            Fault::throttle(api, LOCK * 2),
        ];
        for fault in errors.map(|&code| Fault::error(api, code)).chain(others) {
            let cluster = cluster(30);
            let consumer = join(&cluster, "a").await;
            cluster.inject(fault.after(2).times(2));
            work(&consumer);
            finish(&cluster).await;
            cluster
                .wait_until("the fault", || cluster.pending_faults() == 0)
                .await;
            cluster.partition("jobs", 0).append(["30"]);
            finish(&cluster).await;
            consumer.close(PATIENCE).await.ok();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_byte_quota_slows_members_down_and_discards_no_record() {
    const RATE: u64 = 2000;
    // The quota's window holds about 180 records.
    for (partitions, members, per_batch) in
        [(1, 1, 1), (1, 1, 20), (1, 1, 100), (2, 1, 80), (4, 3, 20)]
    {
        let cluster = TestCluster::builder().topic("jobs", partitions).build();
        for index in 0..partitions {
            let values = (0..1200 / partitions).map(|n| format!("{n:0100}"));
            cluster
                .partition("jobs", index)
                .append_in_batches(per_batch, values);
        }
        cluster.quota("a").set_consumer_byte_rate(Some(RATE));
        let consumer = join(&cluster, "a").await;
        work(&consumer);
        for _ in 1..members {
            work(&join(&cluster, "a").await);
        }
        shows(&consumer, ProblemKind::Throttled).await;
        finish(&cluster).await;
        let most = records(&cluster).iter().map(|&(_, count)| count).max();
        assert!(most <= Some(3), "{most:?} with batches of {per_batch}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_is_as_fast_as_ever_some_minutes_after_its_quota_is_lifted() {
    let cluster = cluster(2000);
    cluster.quota("a").set_consumer_byte_rate(Some(500));
    let consumer = join(&cluster, "a").await;
    work(&consumer);
    shows(&consumer, ProblemKind::Throttled).await;
    cluster.quota("a").set_consumer_byte_rate(None);
    sleep(SECOND * 300).await;
    assert!(consumer.health().is_healthy());
    let began = Instant::now();
    cluster.partition("jobs", 0).append(numbers(0..3000));
    finish(&cluster).await;
    assert!(began.elapsed() < SECOND * 2, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_never_fits_the_quota_stops_the_member_before_it_is_used_up() {
    let cluster = cluster(0);
    cluster
        .partition("jobs", 0)
        .append((0..100).map(|n| format!("{n:01000}")));
    cluster.quota("a").set_consumer_byte_rate(Some(5000));
    let consumer = join(&cluster, "a").await;
    let error = timeout(PATIENCE, consumer.recv())
        .await
        .unwrap()
        .unwrap_err();
    assert!(
        error.is_fatal() && error.to_string().contains("consumer_byte_rate"),
        "{error}"
    );
    work(&join(&cluster, "b").await);
    finish(&cluster).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_quota_slows_a_member_down_and_discards_no_record() {
    let cluster = cluster(6000);
    let consumer = join(&cluster, "a").await;
    cluster.quota("a").set_request_rate(Some(1));
    work(&consumer);
    finish(&cluster).await;
    assert!(cluster.quota("a").throttled_requests() > 0);
}

#[tokio::test(start_paused = true)]
async fn a_group_passes_what_has_been_deleted_or_compacted_away() {
    let cluster = cluster(10);
    let partition = cluster.partition("jobs", 0);
    let record = |key: &'static str, value: u32| TestRecord::new(value.to_string()).with_key(key);
    partition.append([record("first", 10)]);
    partition.append((11..3000).map(|value| record("many", value)));
    partition.delete_records_before(10);
    partition.compact();
    let consumer = join(&cluster, "a").await;
    assert_eq!(accept(&consumer, 2).await, [(10, 1), (2999, 1)]);
    work(&consumer);
    finish(&cluster).await;
}

#[tokio::test(start_paused = true)]
async fn a_member_does_not_join_an_empty_group_whose_start_offsets_cannot_be_read() {
    let cluster = cluster(2);
    assert_eq!(first_of(join(&cluster, "a").await).await, 0);
    let refusal = code::UNKNOWN_SERVER_ERROR;
    cluster.inject(Fault::error(Api::DESCRIBE_SHARE_GROUP_OFFSETS, refusal));
    let builder = ShareConsumer::builder(&cluster.client().await, "g").topic("jobs");
    let error = builder.clone().join().await.unwrap_err();
    assert_eq!(error.code(), Some(refusal));
    assert_eq!(first_of(builder.join().await.unwrap()).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_set_up_that_fails_at_any_step_is_an_error_and_the_next_join_completes_it() {
    for api in [
        Api::INCREMENTAL_ALTER_CONFIGS,
        Api::ALTER_SHARE_GROUP_OFFSETS,
    ] {
        let cluster = cluster(2);
        cluster.inject(Fault::error(api, code::GROUP_AUTHORIZATION_FAILED));
        let builder = ShareConsumer::builder(&cluster.client().await, "g").topic("jobs");
        let builder = builder.start(Start::Latest);
        let error = builder.clone().join().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied);

        let consumer = builder.join().await.unwrap();
        cluster.topic("jobs").grow_to(2);
        cluster.partition("jobs", 1).append(["7"]);
        assert_eq!(first_of(consumer).await, 7);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_fails_to_show_the_delivery_limit_fails_the_join() {
    let cluster = cluster(1);
    let _first = join(&cluster, "a").await;
    cluster.inject(Fault::error(
        Api::DESCRIBE_CONFIGS,
        code::UNKNOWN_SERVER_ERROR,
    ));
    let builder = ShareConsumer::builder(&cluster.client().await, "g").topic("jobs");
    let error = builder.join().await.unwrap_err();
    assert_eq!(error.code(), Some(code::UNKNOWN_SERVER_ERROR));
}

#[tokio::test(start_paused = true)]
async fn many_brokers_share_one_memory_budget_and_each_gets_its_turn() {
    const BATCH: usize = 100_000;
    let cluster = TestCluster::builder().brokers(12).topic("jobs", 12).build();
    for index in 0..12 {
        let partition = cluster.partition("jobs", index);
        partition.move_leader(index);
        partition.append_in_batches(1, vec!["0".repeat(BATCH); 3]);
    }
    let builder = ShareConsumer::builder(&cluster.client().await, "g").topic("jobs");
    let consumer = builder.memory_max_bytes(4 * BATCH).join().await.unwrap();
    let mut partitions = std::collections::BTreeSet::new();
    for _ in 0..3 {
        let mut held = Vec::new();
        while let Ok(delivery) = timeout(SECOND * 10, consumer.recv()).await {
            held.push(delivery.unwrap().unwrap());
        }
        let acquired = records(&cluster).into_iter().filter(|it| it.0 == Acquired);
        assert_eq!((held.len(), acquired.count()), (4, 4));
        for delivery in held {
            partitions.insert(delivery.partition());
            delivery.accept();
        }
    }
    assert_eq!(partitions.len(), 12);
    work(&consumer);
    finish(&cluster).await;
}

/// An empty cluster, and a producer for it.
async fn cluster_and_producer() -> (TestCluster, TransactionalProducer) {
    let cluster = cluster(0);
    let builder = Producer::builder(&cluster.client().await).transaction_timeout(LOCK * 20);
    let producer = builder.transactional("x").await.unwrap();
    (cluster, producer)
}

async fn transact(producer: &mut TransactionalProducer, value: &str, commits: bool) {
    let transaction = producer.begin().await.unwrap();
    transaction
        .send(Record::to("jobs").value(value))
        .await
        .unwrap();
    match commits {
        true => transaction.commit().await.unwrap(),
        false => transaction.abort().await.unwrap(),
    }
}

fn fetches(cluster: &TestCluster) -> usize {
    let requests = cluster.requests();
    requests.iter().filter(|it| it.api() == Api::FETCH).count()
}

#[tokio::test(start_paused = true)]
async fn a_read_committed_member_checks_transactions_whatever_its_group_says() {
    for (group, client, expected) in [
        ("read_uncommitted", "read_committed", &[1, 2][..]),
        ("read_uncommitted", "read_uncommitted", &[0, 1, 2]),
        ("read_committed", "read_committed", &[1, 2]),
    ] {
        let (cluster, mut producer) = cluster_and_producer().await;
        (cluster.share_group("g")).set_config("share.isolation.level", group);
        transact(&mut producer, "0", false).await;
        transact(&mut producer, "1", true).await;
        cluster.partition("jobs", 0).append(["2"]);
        let kafka = cluster.client_builder().property("isolation.level", client);
        let builder = ShareConsumer::builder(&kafka.unwrap().connect().await.unwrap(), "g");
        let consumer = builder.topic("jobs").join().await.unwrap();
        let expected = Vec::from_iter(expected.iter().map(|&value| (value, 1)));
        assert_eq!(accept(&consumer, expected.len()).await, expected);
        consumer.close(PATIENCE).await.unwrap();
        assert_eq!(cluster.share_group("g").start_offsets("jobs"), [Some(5)]);
        assert_eq!(fetches(&cluster) > 0, client == "read_committed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_transaction_is_waited_for_without_using_up_its_deliveries() {
    for (may_renew, delivery_count) in [(true, 1), (false, 2)] {
        let (cluster, mut producer) = cluster_and_producer().await;
        (cluster.share_group("g")).set_config("share.renew.acknowledge.enable", may_renew);
        cluster.topic("jobs").grow_to(2);
        cluster.partition("jobs", 1).move_leader(0);
        let transaction = producer.begin().await.unwrap();
        let record = Record::to("jobs").partition(0).value("0");
        transaction.send(record).await.unwrap();
        let consumer = join(&cluster, "a").await;
        assert!(timeout(LOCK * 10, consumer.recv()).await.is_err());

        cluster.partition("jobs", 1).append(["1"]);
        assert_eq!(accept(&consumer, 1).await, [(1, 1)]);
        transaction.commit().await.unwrap();
        assert_eq!(accept(&consumer, 1).await, [(0, delivery_count)]);
        consumer.close(PATIENCE).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn restarts_behind_an_open_transaction_use_up_one_delivery_in_all() {
    let (cluster, mut producer) = cluster_and_producer().await;
    cluster.partition("jobs", 0).append(["0", "1"]);
    let transaction = producer.begin().await.unwrap();
    let record = Record::to("jobs").value("2");
    transaction.send(record).await.unwrap();
    assert_eq!(first_of(join(&cluster, "a").await).await, 0);
    for restart in 0..6 {
        let consumer = join(&cluster, "a").await;
        // The transaction holds up no record that comes before it.
        if restart == 0 {
            assert_eq!(accept(&consumer, 1).await, [(1, 1)]);
        }
        assert!(timeout(SECOND * 10, consumer.recv()).await.is_err());
        consumer.close(PATIENCE).await.unwrap();
    }

    let consumer = join(&cluster, "a").await;
    cluster.inject(Fault::lose_reply(Api::FETCH));
    assert!(timeout(LOCK * 5, consumer.recv()).await.is_err());
    assert!(consumer.health().is_healthy());
    transaction.commit().await.unwrap();
    assert_eq!(accept(&consumer, 1).await, [(2, 2)]);
}

/// Stores `batches` batches of `per_batch` records in partition 0, and aborts them.
async fn abort_many(producer: &mut TransactionalProducer, batches: usize, per_batch: usize) {
    let transaction = producer.begin().await.unwrap();
    let record = || Record::to("jobs").partition(0).value("0");
    for _ in 0..batches {
        for _ in 1..per_batch {
            drop(transaction.enqueue(record()).await.unwrap());
        }
        transaction.send(record()).await.unwrap();
    }
    transaction.abort().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_aborted_records_are_acquired_beyond_the_maximum() {
    for (batches, per_batch) in [(1, 3000), (30, 100), (300, 1)] {
        let (cluster, mut producer) = cluster_and_producer().await;
        cluster.topic("jobs").grow_to(2);
        cluster.partition("jobs", 1).move_leader(0);
        abort_many(&mut producer, batches, per_batch).await;
        cluster.partition("jobs", 0).append(numbers(1..100));
        cluster.partition("jobs", 1).append(numbers(100..200));
        let builder = ShareConsumer::builder(&cluster.client().await, "g").topic("jobs");
        let consumer = builder.max_acquired(1).join().await.unwrap();
        let mut accepted = 1;
        while accept(&consumer, 1).await != [(1, 1)] {
            accepted += 1;
        }
        consumer.close(PATIENCE).await.unwrap();

        let acquired = records(&cluster).into_iter().filter(|it| it.1 > 0);
        assert_eq!(acquired.filter(|it| it.0 != Skipped).count(), accepted);
        assert!(fetches(&cluster) < 20, "{}", fetches(&cluster));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_committed_group_stops_at_more_aborted_records_than_it_may_lock() {
    let (cluster, mut producer) = cluster_and_producer().await;
    let group = cluster.share_group("g");
    group.set_config("share.isolation.level", "read_committed");
    group.set_config("share.partition.max.record.locks", 100);
    abort_many(&mut producer, 1, 150).await;
    transact(&mut producer, "1", true).await;
    let consumer = join(&cluster, "a").await;
    for isolation in ["read_committed", "read_uncommitted"] {
        group.set_config("share.isolation.level", isolation);
        assert!(timeout(LOCK * 4, consumer.recv()).await.is_err());
    }
    consumer.close(PATIENCE).await.unwrap();
    assert_eq!(first_of(join(&cluster, "a").await).await, 1);
}

#[tokio::test(start_paused = true)]
async fn no_fault_of_the_transaction_check_loses_a_record_or_delivers_an_aborted_one() {
    for fault in [
        Fault::lose_reply(Api::FETCH),
        Fault::delay_reply(Api::FETCH, LOCK * 2),
        Fault::throttle(Api::FETCH, LOCK * 2),
        Fault::error(Api::FETCH, code::NOT_LEADER_OR_FOLLOWER),
        Fault::error(Api::FETCH, code::KAFKA_STORAGE_ERROR),
    ] {
        let (cluster, mut producer) = cluster_and_producer().await;
        for value in 0..6 {
            transact(&mut producer, &value.to_string(), value % 2 == 1).await;
        }
        let consumer = join(&cluster, "a").await;
        cluster.inject(fault.after(1).times(2));
        work(&consumer);
        let group = cluster.share_group("g");
        let is_done = || group.start_offsets("jobs") == [Some(12)];
        cluster.wait_until("the backlog", is_done).await;
        let states = records(&cluster).into_iter().map(|(state, _)| state);
        let expected = [Skipped, Accepted].repeat(3);
        assert_eq!(Vec::from_iter(states), expected);
        assert_eq!(cluster.pending_faults(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_check_that_keeps_failing_is_a_problem_and_keeps_the_lock() {
    let (cluster, mut producer) = cluster_and_producer().await;
    transact(&mut producer, "0", true).await;
    cluster.inject(Fault::error(Api::FETCH, code::KAFKA_STORAGE_ERROR).always());
    let consumer = join(&cluster, "a").await;
    let error = consumer.recv().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.partition()),
        (ErrorKind::Stalled, Some(0))
    );
    assert!(has(&consumer, ProblemKind::PartitionFailing));
    cluster.clear_faults();
    assert_eq!(accept(&consumer, 1).await, [(0, 1)]);
}
