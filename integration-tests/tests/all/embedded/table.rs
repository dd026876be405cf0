//! A table under transactions, compaction, gaps and outages.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use steady_kafka::{Changes, ErrorKind, ProblemKind, Producer, Record, Table, TableBuilder, code};
use steady_kafka_integration_tests::{in_time, within};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, TestRecord};
use tokio::time::{sleep, timeout};

use crate::consuming::SECOND;

/// `key=value`, or a key alone for its tombstone.
fn record(text: &str) -> TestRecord {
    match text.split_once('=') {
        Some((key, value)) => TestRecord::from(value).with_key(key.to_owned()),
        None => TestRecord::default().with_key(text.to_owned()),
    }
}

fn write(cluster: &TestCluster, partition: i32, records: &str) {
    let records = records.split(' ').map(record);
    cluster
        .partition("t", partition)
        .append_in_batches(2, records);
}

fn cluster(partitions: i32) -> TestCluster {
    TestCluster::builder().topic("t", partitions).build()
}

async fn builder(cluster: &TestCluster) -> TableBuilder {
    Table::builder(&cluster.client().await, "t")
}

async fn ready(builder: TableBuilder) -> Table {
    let table = builder.open().await.unwrap();
    in_time("the table", table.ready()).await.unwrap();
    table
}

fn shown(key: &[u8], value: Option<&[u8]>) -> String {
    let parts: Vec<_> = [key].into_iter().chain(value).collect();
    String::from_utf8(parts.join(&b'=')).unwrap()
}

fn contents(table: &Table) -> String {
    let snapshot = table.snapshot().unwrap();
    let entries: Vec<_> = snapshot
        .iter()
        .map(|(key, value)| shown(key, Some(value)))
        .collect();
    entries.join(" ")
}

async fn caught_up(table: &Table) -> String {
    in_time("the table", table.catch_up()).await.unwrap();
    contents(table)
}

/// The changes that are waiting, with an error as its kind.
fn waiting(changes: &mut Changes) -> String {
    let all = std::iter::from_fn(|| changes.next().now_or_never()?).map(|change| match change {
        Ok(change) => shown(change.key(), change.value()),
        Err(error) => format!("{:?}", error.kind()),
    });
    all.collect::<Vec<_>>().join(" ")
}

fn refuse_fetches(cluster: &TestCluster) {
    cluster.inject(Fault::lose_request(Api::FETCH).always());
    cluster.brokers().for_each(|broker| broker.cut());
}

#[tokio::test(start_paused = true)]
async fn it_holds_the_latest_value_of_each_key_on_old_and_new_brokers() {
    for release in [Release::V0_9, Release::V0_11, Release::V4_4] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 3)
            .build();
        write(&cluster, 0, "a=1 b=1 a=2 b");
        write(&cluster, 1, "=empty-key c= never");
        cluster.partition("t", 1).append(["no key"]);
        let table = builder(&cluster).await.open().await.unwrap();
        let (mut changes, loading) = (table.changes(), table.get("a").unwrap_err());
        assert!(loading.kind() == ErrorKind::Stalled && loading.is_retriable());
        assert!(!table.is_ready() && table.health().is_healthy());

        table.ready().await.unwrap();
        assert_eq!(contents(&table), "=empty-key a=2 c=");
        assert_eq!(table.get("a").unwrap().unwrap(), "2");
        assert_eq!((table.get("b").unwrap(), table.len().unwrap()), (None, 3));

        let before = table.snapshot().unwrap();
        write(&cluster, 0, "a b=2 b b");
        assert_eq!(caught_up(&table).await, "=empty-key c=");
        assert_eq!(waiting(&mut changes), "a b=2 b");
        assert_eq!(before.get("a"), Some(&b"2"[..]));

        sleep(20 * SECOND).await;
        assert!(table.staleness().unwrap() < 6 * SECOND && table.health().is_healthy());
        assert_eq!(
            table.memory_bytes(),
            2 * 256 + "empty-key".len() + "c".len()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_not_ready_while_an_open_transaction_hides_committed_records() {
    for (commits, expected) in [(true, "a=pending b=1"), (false, "a=1 b=1")] {
        let cluster = cluster(1);
        let producer = Producer::builder(&cluster.client().await).transaction_timeout(600 * SECOND);
        let mut producer = producer.transactional("x").await.unwrap();
        write(&cluster, 0, "a=1");
        let transaction = producer.begin().await.unwrap();
        transaction
            .send(Record::to("t").key("a").value("pending"))
            .await
            .unwrap();
        write(&cluster, 0, "b=1");

        // The client's isolation level is not the table's.
        let client = cluster
            .client_builder()
            .property("isolation.level", "read_uncommitted");
        let client = client.unwrap().connect().await.unwrap();
        let table = Table::builder(&client, "t").open().await.unwrap();
        assert_eq!(table.ready().await.unwrap_err().kind(), ErrorKind::Stalled);
        assert_eq!(
            table.health().problems()[0].kind(),
            ProblemKind::OpenTransaction
        );
        assert!(table.get("b").is_err());

        match commits {
            true => transaction.commit().await.unwrap(),
            false => transaction.abort().await.unwrap(),
        }
        table.ready().await.unwrap();
        assert_eq!(contents(&table), expected);
        // The log now ends with a marker.
        assert_eq!(timeout(SECOND, caught_up(&table)).await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn it_stops_answering_in_a_long_outage_and_answers_again_after_it() {
    let cluster = cluster(1);
    write(&cluster, 0, "a=1");
    let table = ready(builder(&cluster).await).await;
    let tolerant = ready(builder(&cluster).await.max_staleness(Duration::MAX)).await;
    let mut changes = table.changes();
    cluster.brokers().for_each(|broker| broker.stop());

    sleep(100 * SECOND).await;
    assert_eq!(contents(&table), "a=1");
    assert!(!table.health().is_healthy() && table.staleness() >= Some(100 * SECOND));
    sleep(100 * SECOND).await;
    let stale = table.get("a").unwrap_err();
    assert!(
        stale.kind() == ErrorKind::Stalled && stale.is_retriable(),
        "{stale}"
    );
    let health = table.health();
    assert_eq!(health.problems().last().unwrap().kind(), ProblemKind::Stale);
    assert!(!health.problems().iter().any(|it| it.restart_may_help()));
    assert_eq!(table.ready().await.unwrap_err().kind(), ErrorKind::Stalled);
    assert_eq!(contents(&tolerant), "a=1");

    cluster.brokers().for_each(|broker| broker.start());
    write(&cluster, 0, "a=2");
    assert_eq!(caught_up(&table).await, "a=2");
    assert_eq!(waiting(&mut changes), "a=2");
    within(30 * SECOND, "health", async || table.health().is_healthy()).await;
}

#[tokio::test(start_paused = true)]
async fn a_key_that_moves_to_a_new_partition_has_its_newest_value_in_every_table() {
    let cluster = cluster(1);
    write(&cluster, 0, "moved=old deleted=old back=old");
    let live = ready(builder(&cluster).await).await;
    cluster.topic("t").grow_to(2);
    sleep(SECOND).await;
    write(&cluster, 1, "moved=new deleted back=away");
    sleep(SECOND).await;
    write(&cluster, 0, "back=new");
    assert_eq!(
        timeout(2 * SECOND, caught_up(&live)).await.unwrap(),
        "back=new moved=new"
    );

    for late in [0, 1] {
        let refusal = Fault::partition_error(Api::FETCH, "t", late, code::REPLICA_NOT_AVAILABLE);
        cluster.clear_faults();
        cluster.inject(refusal.times(8));
        assert_eq!(
            contents(&ready(builder(&cluster).await).await),
            "back=new moved=new"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn it_loads_anew_when_the_log_no_longer_leads_on_from_it() {
    type Accident = fn(&TestCluster);
    let recreate: Accident = |cluster| {
        cluster.topic("t").delete();
        cluster.topic("t").create(1);
        write(cluster, 0, "x=1");
    };
    let truncate: Accident = |cluster| {
        cluster.partition("t", 0).truncate(2);
        write(cluster, 0, "x=1 y=1 y");
    };
    let expire: Accident = |cluster| {
        write(cluster, 0, "a b x=1");
        cluster.partition("t", 0).delete_records_before(6);
    };
    for (release, accident, expected) in [
        (Release::V4_4, recreate, "x=1"),
        (Release::V0_11, recreate, "x=1"),
        (Release::V4_4, truncate, "a=1 b=1 x=1"),
        (Release::V4_4, expire, "x=1"),
    ] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 2)
            .build();
        write(&cluster, 0, "a=1 b=1 c=1 a=2");
        let table = ready(builder(&cluster).await).await;
        let mut changes = table.changes();
        // The checkpoint is then quicker than the reader to reach the broker.
        cluster.inject(Fault::delay_request(Api::FETCH, 2 * SECOND).always());
        sleep(SECOND).await;
        accident(&cluster);
        assert_eq!(caught_up(&table).await, expected);
        let reloading = changes.recv().await.unwrap_err();
        assert!(reloading.kind() == ErrorKind::Gap && !reloading.is_fatal());
        assert!(!reloading.to_string().contains("seek"), "{reloading}");
        write(&cluster, 0, "z=1");
        caught_up(&table).await;
        assert_eq!(waiting(&mut changes), "z=1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_with_the_same_log_costs_no_reload_and_no_wait() {
    let cluster = TestCluster::builder().brokers(2).topic("t", 1).build();
    write(&cluster, 0, "a=1");
    let table = ready(builder(&cluster).await).await;
    let (log, mut changes) = (cluster.partition("t", 0), table.changes());
    for broker in cluster.brokers() {
        log.move_leader(broker.id());
        assert_eq!(timeout(SECOND, caught_up(&table)).await.unwrap(), "a=1");
    }
    assert_eq!(waiting(&mut changes), "");
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_truncated_ahead_of_it_does_not_keep_it_waiting() {
    let cluster = cluster(1);
    write(&cluster, 0, "a=1 b=1 c=1 d=1");
    refuse_fetches(&cluster);
    let table = builder(&cluster).await.open().await.unwrap();
    sleep(SECOND).await;
    cluster.partition("t", 0).truncate(2);
    cluster.clear_faults();
    table.ready().await.unwrap();
    assert_eq!(contents(&table), "a=1 b=1");
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_tombstone_was_compacted_away_unread_is_deleted() {
    for may_read_settings in [true, false] {
        let cluster = cluster(2);
        cluster.topic("t").set_config("delete.retention.ms", 60_000);
        if !may_read_settings {
            let denial = Fault::error(Api::DESCRIBE_CONFIGS, code::TOPIC_AUTHORIZATION_FAILED);
            cluster.inject(denial.always());
        }
        write(&cluster, 0, "gone=1 kept=1 changed=1");
        write(&cluster, 1, "other=1");
        let table = ready(builder(&cluster).await).await;
        let mut changes = table.changes();

        cluster.brokers().for_each(|broker| broker.stall());
        cluster.brokers().for_each(|broker| broker.cut());
        write(&cluster, 0, "gone changed=2");
        sleep(61 * SECOND).await;
        cluster.partition("t", 0).compact_and_drop_tombstones();
        cluster.brokers().for_each(|broker| broker.resume());
        assert_eq!(caught_up(&table).await, "changed=2 kept=1 other=1");
        assert_eq!(waiting(&mut changes), "changed=2 gone");
    }
}

#[tokio::test(start_paused = true)]
async fn a_compacted_log_is_read_once_unless_its_tombstones_may_have_expired() {
    let mut sent = Vec::new();
    for retention in [86_400_000, 0] {
        let cluster = cluster(1);
        cluster
            .topic("t")
            .set_config("delete.retention.ms", retention);
        write(&cluster, 0, &format!("a=1 b=1 a={} b", "x".repeat(100_000)));
        cluster.partition("t", 0).compact_and_drop_tombstones();
        let table = ready(builder(&cluster).await).await;
        sleep(60 * SECOND).await;
        assert_eq!(table.len().unwrap(), 1);
        sent.push(cluster.brokers().map(|it| it.bytes_sent()).sum::<u64>() / 100_000);
    }
    assert_eq!(sent, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn it_is_not_ready_without_a_key_whose_record_gave_way_to_one_past_the_first_end() {
    let cluster = cluster(1);
    write(&cluster, 0, "a=1 b=1");
    refuse_fetches(&cluster);
    let table = builder(&cluster).await.open().await.unwrap();
    sleep(SECOND).await;
    // A batch that takes a while to arrive lies between the old end and the new record.
    write(&cluster, 0, &format!("c={} d=1 a=2", "x".repeat(200_000)));
    cluster.partition("t", 0).compact();
    cluster
        .brokers()
        .for_each(|broker| broker.set_rate(Some(50_000)));
    cluster.clear_faults();
    table.ready().await.unwrap();
    assert_eq!(table.get("a").unwrap().unwrap(), "2");
}

#[tokio::test(start_paused = true)]
async fn past_its_memory_limit_or_at_a_corrupt_batch_it_stops_and_says_so_everywhere() {
    for (kind, is_corrupt) in [(ErrorKind::Full, false), (ErrorKind::Corrupt, true)] {
        let cluster = cluster(1);
        let table = ready(builder(&cluster).await.memory_max_bytes(1000)).await;
        // Replacing a value frees its memory.
        write(&cluster, 0, &["a=1"; 100].join(" "));
        assert_eq!(caught_up(&table).await, "a=1");
        let mut changes = table.changes();
        write(&cluster, 0, &format!("b={}", "x".repeat(1000)));
        if is_corrupt {
            cluster.partition("t", 0).corrupt(100);
        }
        let errors = [
            table.catch_up().await.unwrap_err(),
            table.get("a").unwrap_err(),
        ];
        assert!(
            errors.iter().all(|it| it.kind() == kind && it.is_fatal()),
            "{errors:?}"
        );
        assert_eq!(table.health().problems()[0].kind(), ProblemKind::Stopped);
        assert!(table.memory_bytes() == 0 && !errors[0].to_string().contains("seek"));
        assert_eq!(waiting(&mut changes), format!("{kind:?}"));
        assert!(changes.next().await.is_none());
        assert_eq!(waiting(&mut table.changes()), format!("{kind:?}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_is_told_where_it_missed_changes_and_holds_up_nobody() {
    let cluster = cluster(1);
    let table = ready(builder(&cluster).await.changes_max_bytes(600)).await;
    let (mut slow, mut quick) = (table.changes(), table.changes());
    for change in ["a=1", "b=1", "c=1", "d=1"] {
        write(&cluster, 0, change);
        caught_up(&table).await;
        assert_eq!(waiting(&mut quick), change);
    }
    assert_eq!(waiting(&mut slow), "a=1 b=1 Gap");
    // The subscriber keeps the table going.
    drop(table);
    write(&cluster, 0, "e=1");
    assert_eq!(slow.recv().await.unwrap().key(), b"e");
    drop((slow, quick));
    sleep(30 * SECOND).await;
    let requests = cluster.requests().len();
    sleep(30 * SECOND).await;
    assert_eq!(cluster.requests().len(), requests);
}

#[tokio::test(start_paused = true)]
async fn a_table_and_its_mirror_end_as_the_log_does_after_any_history() {
    for seed in 0..12 {
        let (cluster, mut random) = (cluster(2), fastrand::Rng::with_seed(seed));
        cluster.topic("t").set_config("delete.retention.ms", 0);
        let table = ready(builder(&cluster).await.changes_max_bytes(2000)).await;
        let (mut changes, mut mirror) = (table.changes(), BTreeMap::new());
        for step in 0..60 {
            let key = random.i32(0..8);
            let partition = cluster.partition("t", key % 2);
            match random.u8(0..16) {
                0..6 => write(&cluster, key % 2, &format!("{key}={step}")),
                6..9 => write(&cluster, key % 2, &key.to_string()),
                9..11 => partition.compact_and_drop_tombstones(),
                11 => partition.truncate(partition.stable_offset().saturating_sub(2).max(0)),
                12 => refuse_fetches(&cluster),
                13 => cluster.clear_faults(),
                _ => sleep(Duration::from_millis(random.u64(0..8000))).await,
            }
        }
        cluster.clear_faults();
        sleep(120 * SECOND).await;

        let records = cluster.topic("t").records().into_iter();
        let latest: BTreeMap<_, _> = records.map(|it| (it.key().unwrap().to_vec(), it)).collect();
        let live = latest.iter().filter(|(_, record)| record.value().is_some());
        let expected: Vec<_> = live
            .map(|(key, record)| shown(key, record.value()))
            .collect();
        assert_eq!(caught_up(&table).await, expected.join(" "), "seed {seed}");
        while let Some(change) = changes.recv().now_or_never() {
            match change {
                Ok(it) if it.value().is_none() => drop(mirror.remove(it.key())),
                Ok(it) => drop(mirror.insert(it.key().to_vec(), shown(it.key(), it.value()))),
                Err(_) => {
                    let snapshot = table.snapshot().unwrap();
                    let entries = snapshot
                        .iter()
                        .map(|(k, v)| (k.to_vec(), shown(k, Some(v))));
                    mirror = entries.collect();
                }
            }
        }
        assert!(mirror.values().eq(&expected), "seed {seed}");
    }
}
