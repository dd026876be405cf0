//! `copy` to another cluster.

use std::time::Duration;

use rustix::process::Signal;
use steady_kafka_integration_tests::{Cluster, V0_9, V0_11, V2_8, V4_4, Version, soon, unique};
use steady_kafka_testkit::{Api, Fault, TestCluster, TestRecord};

use crate::run::{Run, cluster, on};

fn elsewhere(partitions: i32) -> TestCluster {
    let target = cluster(partitions);
    target.set_cluster_id("elsewhere");
    target
}

#[tokio::test]
async fn all_of_a_record_arrives_and_each_cluster_gets_only_its_own_settings() {
    let (source, target) = (cluster(2), elsewhere(2));
    let full = TestRecord::new("v").with_key("k").with_header("h", "1");
    let records = [full.with_null_header("n"), TestRecord::default()];
    source.partition("t", 1).append(records);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("bootstrap.servers={}", target.bootstrap())).unwrap();
    let copy = format!(
        "copy -e -G g --to t --transactional-id x -X client.id=source --to-config {}",
        file.path().display()
    );
    on(&source, &copy).end().await.quiet();
    let held = |cluster: &TestCluster| cluster.partition("t", 1).committed_records();
    assert_eq!(held(&target), held(&source));
    assert!(
        source
            .requests()
            .iter()
            .all(|it| it.client_id() == "source")
    );
    assert!(
        target
            .requests()
            .iter()
            .all(|it| it.client_id() != "source")
    );

    let refused = on(&source, &format!("{copy} -X acks=0")).end().await;
    refused.expect(2, "the target: acks=0");
    let ended = on(&source, &copy.replace("-G g", "-G new")).end().await;
    ended.expect(1, "give --append");
    let missing = copy.replace(
        "--to t",
        "--to u --to-property missing.topic.timeout.ms=100",
    );
    on(&source, &missing).end().await.expect(1, "the target");
    assert!(!target.topic("u").exists());
}

#[tokio::test]
async fn a_target_of_another_size_gets_records_by_key() {
    let (source, target) = (cluster(3), elsewhere(2));
    source
        .partition("t", 2)
        .append([TestRecord::new("v").with_key("k")]);
    let copy = "copy -e -G g --to t --transactional-id x --to-brokers";
    let ended = on(&source, &format!("{copy} {}", target.bootstrap()));
    ended.end().await.expect(0, "placed by key");
    assert_eq!(target.topic("t").committed_values(), ["v"]);

    let itself = source.bootstrap().replace("127.0.0.1", "localhost");
    let ended = on(&source, &format!("{copy} {itself}")).end().await;
    ended.expect(2, "copied again");
}

#[tokio::test]
async fn an_endless_copy_has_caught_up_only_once_the_target_has_committed() {
    let (source, target) = (cluster(2), elsewhere(2));
    source.partition("t", 1).append(["a", "b", "c"]);
    target.inject(Fault::delay_request(Api::PRODUCE, Duration::from_secs(1)));
    let copy = "copy -G g --to t --transactional-id x --to-brokers";
    let mut run = on(&source, &format!("{copy} {}", target.bootstrap()));
    let said = run.says("caught up").await;
    assert!(said.ends_with("3 records copied, caught up\n"), "{said}");
    assert_eq!(target.topic("t").committed_values(), ["a", "b", "c"]);
}

#[tokio::test]
async fn advice_never_leads_the_targets_password_to_the_source() {
    let copy = "copy -G g --to t --transactional-id x --to-config sasl.password=hunter2";
    let ended = on(&cluster(1), copy).end().await;
    ended.expect(2, "Give it with --to-property");
}

/// Every record with its partition and timestamp, as kcat reads it.
async fn contents(kafka: &Cluster, topic: &str) -> Vec<String> {
    let flags = ["-C", "-eqZ", "-t", topic, "-f", r"%p %T %k %s\n"];
    let text = String::from_utf8(kafka.kcat().run(&flags, b"").await).unwrap();
    // For a record that has no timestamp, kcat prints 0 in format 0, and otherwise -1.
    let line = |line: &str| match kafka.version() == V0_9 {
        true => line.replacen(" 0 ", " -1 ", 1),
        false => line.into(),
    };
    let mut lines: Vec<_> = text.lines().map(line).collect();
    // The order within each partition stays.
    lines.sort_by_key(|line| line.as_bytes()[0]);
    lines
}

async fn killed_copies(from: Version, to: Version) {
    let (old, new) = tokio::join!(Cluster::shared(from), Cluster::shared(to));
    let (source, target) = tokio::join!(old.fresh_topic("from", 2), new.fresh_topic("to", 2));
    let name = unique("move");
    let mut copy = format!(
        "copy -b {} -t {source} --to-brokers {} --to {target} -G {name}",
        old.bootstrap(),
        new.bootstrap()
    );
    let (id, other_id) = (
        format!("--transactional-id {name}"),
        format!("--transactional-id {name}2"),
    );
    if to < V2_8 {
        let refused = Run::start(&format!("{copy} {id}")).end().await;
        refused.expect(1, "--allow-unfenced-offsets");
        copy += " --allow-unfenced-offsets";
    }
    let written = async || new.end_offsets(&target).await.iter().sum::<i64>();
    let mut rounds = (0..).map(|round| round * 10_000..(round + 1) * 10_000);
    let mut start = async || {
        let lines = rounds.next().unwrap().map(|n| format!("{n}:{n}"));
        old.kcat().args(["-K", ":"]).produce(&source, lines).await;
        let (before, run) = (written().await, Run::start(&format!("{copy} {id}")));
        soon("some output", async || written().await > before + 3000).await;
        run
    };
    for _ in 0..2 {
        let mut run = start().await;
        run.signal(Signal::KILL);
        run.exited().await;
    }
    // The last copy starts while another runs.
    let _running = start().await;
    let last_id = if to < V2_8 { &id } else { &other_id };
    let ended = Run::start(&format!("{copy} {last_id} -e")).end().await;
    ended.expect(0, "");
    soon("the last commit to show", async || {
        new.stable_offsets(&target).await == new.end_offsets(&target).await
    })
    .await;
    let (expected, copied) = tokio::join!(contents(old, &source), contents(new, &target));
    assert_eq!((expected.len(), copied.len()), (30_000, 30_000), "{to:?}");
    let differing = expected.iter().zip(&copied).find(|(old, new)| old != new);
    assert_eq!(differing, None, "{from:?} to {to:?}");
}

#[tokio::test]
async fn a_copy_between_real_clusters_is_exact_however_often_it_is_killed() {
    tokio::join!(
        killed_copies(V0_9, V4_4),
        killed_copies(V4_4, V2_8),
        killed_copies(V2_8, V0_11),
    );
}

#[tokio::test]
async fn a_real_target_that_would_delete_or_restamp_a_record_is_refused() {
    let (source, new) = (cluster(1), Cluster::shared(V4_4).await);
    let old = TestRecord::new("v").with_timestamp_millis(source.now_millis() - 7_200_000);
    source.partition("t", 0).append([old]);
    for (setting, value, flag) in [
        ("retention.ms", "3600000", "--allow-expiry"),
        (
            "message.timestamp.type",
            "LogAppendTime",
            "--allow-restamping",
        ),
    ] {
        let to = new
            .topic(&unique("to"))
            .config(setting, value)
            .create()
            .await;
        let copy = format!(
            "copy -e -G {to} --to {to} --transactional-id {to} --to-brokers {}",
            new.bootstrap()
        );
        on(&source, &copy).end().await.expect(2, flag);
        assert_eq!(new.end_offsets(&to).await, [0]);
        let allowed = on(&source, &format!("{copy} {flag}")).end().await;
        allowed.expect(0, "");
        assert!(new.end_offsets(&to).await[0] > 0);
    }
}
