//! `produce --transactional-id` and `copy`.

use rustix::process::Signal;
use steady_kafka_integration_tests::{Cluster, V0_11, V2_8, V4_4, Version, soon, unique};
use steady_kafka_testkit::{TestCluster, TestRecord};

use crate::run::{Run, cluster, numbers, on};

fn committed(cluster: &TestCluster, topic: &str) -> String {
    let records = cluster.topic(topic).committed_records();
    records.iter().map(|record| record.text() + "\n").collect()
}

#[tokio::test]
async fn the_input_is_committed_at_its_end_and_reported_only_then() {
    let cluster = cluster(1);
    let run = on(&cluster, "produce --transactional-id x --report");
    assert_eq!(run.fed("a\nb\n").await.quiet(), "stored 0 0\nstored 0 1\n");
    assert_eq!(committed(&cluster, "t"), "a\nb\n");
}

#[tokio::test]
async fn a_bad_line_or_a_signal_aborts_the_whole_input() {
    let cluster = cluster(1);
    let run = on(&cluster, "produce --transactional-id x --json --report");
    let ended = run.fed("{\"value\":\"a\"}\nnonsense\n").await;
    ended.expect(1, "line 2");
    assert!(ended.stdout.starts_with("not-stored"), "{ended:?}");

    let (partition, mut run) = (
        cluster.partition("t", 0),
        on(&cluster, "produce --transactional-id x"),
    );
    run.write("b\n").await;
    soon("the record", async || {
        partition.values().contains(&"b".into())
    })
    .await;
    run.signal(Signal::TERM);
    run.exited().await;
    run.end().await.expect(1, "nothing was committed");
    assert_eq!(partition.stable_offset(), partition.end_offset());
    assert_eq!(committed(&cluster, "t"), "");
}

#[tokio::test]
async fn a_copy_stops_at_a_record_that_the_target_would_delete_at_once() {
    let cluster = cluster(1);
    cluster.topic("out").create(1);
    cluster.topic("out").set_config("retention.ms", 3_600_000);
    let old = TestRecord::new("v").with_timestamp_millis(cluster.now_millis() - 7_200_000);
    cluster.partition("t", 0).append([old]);
    let copy = "copy -G g --to out --transactional-id x -e";
    on(&cluster, copy).end().await.expect(2, "--allow-expiry");
    assert_eq!(committed(&cluster, "out"), "");
    let allowed = on(&cluster, &format!("{copy} --allow-expiry")).end().await;
    allowed.expect(0, "may delete it at once");
    assert_eq!(committed(&cluster, "out"), "v\n");
}

#[tokio::test]
async fn a_copy_refuses_a_target_that_keeps_less_than_its_source() {
    for (name, value) in [("cleanup.policy", "compact"), ("retention.bytes", "100000")] {
        let cluster = cluster(1);
        cluster.topic("out").create(1);
        cluster.topic("out").set_config(name, value);
        let record = TestRecord::new("v").with_key("k");
        cluster.partition("t", 0).append([record]);
        let copy = "copy -G g --to out --transactional-id x -e";
        on(&cluster, copy).end().await.expect(2, "--allow-expiry");
        assert_eq!(committed(&cluster, "out"), "");
        let allowed = on(&cluster, &format!("{copy} --allow-expiry")).end().await;
        allowed.expect(0, name);
        assert_eq!(committed(&cluster, "out"), "v\n");
    }
}

#[tokio::test]
async fn a_copy_keeps_all_of_a_record_and_a_signal_ends_it_cleanly() {
    let cluster = cluster(1);
    cluster.topic("out").create(1);
    let full = TestRecord::new("v").with_key("k").with_header("h", "1");
    let full = full.with_timestamp_millis(cluster.now_millis() - 60_000);
    cluster
        .partition("t", 0)
        .append([full, TestRecord::default()]);
    let run = on(&cluster, "copy -G g --to out --transactional-id x");
    soon("the copy", async || committed(&cluster, "out") == "v\n\n").await;
    run.signal(Signal::TERM);
    run.end().await.quiet();
    let placeless = |topic| -> Vec<_> {
        let records = cluster.topic(topic).records().into_iter();
        records.map(|r| r.with_offset(0)).collect()
    };
    assert_eq!(placeless("out"), placeless("t"));
    on(&cluster, "copy -G g --to t --transactional-id x")
        .end()
        .await
        .expect(2, "same topic");
}

async fn killed_copies(version: Version) {
    let kafka = Cluster::shared(version).await;
    let (from, to) = (
        kafka.fresh_topic("from", 2).await,
        kafka.fresh_topic("to", 2).await,
    );
    let (name, brokers) = (unique("copy"), kafka.bootstrap());
    let copy = format!(
        "copy -b {brokers} -G {name} -t {from} --to {to} --transactional-id {name} -X session.timeout.ms=3000"
    );
    let copy = match version < V2_8 {
        true => {
            let refused = Run::start(&copy).end().await;
            refused.expect(1, "--allow-unfenced-offsets");
            format!("{copy} --allow-unfenced-offsets")
        }
        false => copy,
    };
    let written = async || kafka.end_offsets(&to).await.iter().sum::<i64>();
    for round in 0..3 {
        let lines = numbers(round * 20_000..(round + 1) * 20_000);
        kafka.kcat().produce(&from, lines.lines()).await;
        let (before, mut run) = (written().await, Run::start(&copy));
        soon("some output", async || written().await > before + 2000).await;
        run.signal(Signal::KILL);
        run.exited().await;
    }
    Run::start(&format!("{copy} -e")).end().await.expect(0, "");
    let mut seen = Vec::new();
    soon("the last commit to show", async || {
        seen = kafka.kcat().values(&to).await;
        seen.len() >= 60_000
    })
    .await;
    seen.sort_by_key(|value| value.parse::<usize>().unwrap());
    assert!(seen.iter().eq(numbers(0..60_000).lines()), "{version:?}");
}

#[tokio::test]
async fn a_copy_on_real_brokers_is_exact_however_often_it_is_killed() {
    tokio::join!(
        killed_copies(V0_11),
        killed_copies(V2_8),
        killed_copies(V4_4)
    );
}
