//! `steady consume`.

use std::fs::File;
use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use steady_kafka_integration_tests::soon;
use steady_kafka_testkit::{Api, TestCluster, TestRecord};

use crate::run::{Run, cluster, command, numbers, on};

fn holding(count: usize) -> TestCluster {
    let cluster = cluster(1);
    cluster
        .partition("t", 0)
        .append((0..count).map(|n| TestRecord::new(n.to_string())));
    cluster
}

fn committed(cluster: &TestCluster) -> usize {
    cluster.group("g").committed("t")[0].unwrap_or(0) as usize
}

#[tokio::test]
async fn it_starts_where_it_is_told_to() {
    let cluster = cluster(1);
    let record = |n: i64| TestRecord::new(n.to_string()).with_timestamp_millis(1000 * n + 1);
    cluster.partition("t", 0).append((0..5).map(record));
    for (offset, first) in [
        ("beginning", 0),
        ("END", 5),
        ("2", 2),
        ("-1", 4),
        ("s@2500", 3),
    ] {
        let printed = on(&cluster, &format!("consume -e -o {offset}"))
            .end()
            .await
            .quiet();
        assert_eq!(printed, numbers(first..5), "{offset}");
    }
    assert!(
        cluster
            .requests()
            .iter()
            .all(|request| request.api() != Api::FIND_COORDINATOR)
    );
}

#[tokio::test]
async fn a_count_commits_exactly_that_many() {
    let cluster = holding(5000);
    assert_eq!(
        on(&cluster, "consume -G g -c 1234").end().await.quiet(),
        numbers(0..1234)
    );
    assert_eq!(committed(&cluster), 1234);
    let rest = on(&cluster, "consume -G g -o stored -e")
        .end()
        .await
        .quiet();
    assert_eq!(rest, numbers(1234..5000));
    assert_eq!(committed(&cluster), 5000);
}

#[tokio::test]
async fn a_lone_record_is_flushed_and_a_signal_commits_it() {
    let cluster = holding(1);
    let arguments = "consume -G g -t ^t.* -X auto.commit.interval.ms=600000";
    let mut run = Run::start(&format!("{arguments} -b {}", cluster.bootstrap()));
    assert_eq!(run.line().await, "0");
    run.signal(Signal::TERM);
    run.end().await.quiet();
    assert_eq!(committed(&cluster), 1);
    assert!(cluster.group("g").members().is_empty());
}

#[tokio::test]
async fn a_full_pipe_stops_neither_heartbeats_nor_a_signal() {
    let cluster = holding(100_000);
    let flags =
        "-X group.protocol=classic -X heartbeat.interval.ms=50 -X auto.commit.interval.ms=50";
    let mut run = on(&cluster, &format!("consume -G g {flags}"));
    soon("a commit", async || committed(&cluster) > 0).await;
    let beats = || {
        cluster
            .requests()
            .iter()
            .filter(|request| request.api() == Api::HEARTBEAT)
            .count()
    };
    let before = beats();
    soon("more heartbeats", async || beats() > before + 20).await;
    run.signal(Signal::TERM);
    run.exited().await;

    let ended = run.end().await;
    ended.expect(1, "nothing was reading stdout");
    assert!(committed(&cluster) < 100_000);
    assert!(ended.stdout.starts_with(&numbers(0..committed(&cluster))));
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly_and_acknowledges_nothing() {
    let cluster = cluster(1);
    let mut run = on(&cluster, "consume -G g");
    run.close_stdout();
    cluster.partition("t", 0).append(["a", "b"]);
    run.end().await.quiet();
    assert_eq!(committed(&cluster), 0);
}

#[tokio::test]
async fn a_gap_stops_it_unless_it_is_told_to_go_on() {
    let cluster = holding(600);
    cluster.group("g").commit("t", 0, 123);
    cluster.partition("t", 0).delete_records_before(567);
    on(&cluster, "consume -G g -e").end().await.expect(1, "123");
    let ended = on(&cluster, "consume -G g -e --on-gap earliest")
        .end()
        .await;
    ended.expect(0, "123");
    assert_eq!(ended.stdout, numbers(567..600));
}

#[tokio::test]
async fn json_lines_copy_a_topic_without_loss() {
    let (from, to) = (cluster(1), cluster(1));
    let tombstone = TestRecord::default()
        .with_key("k")
        .with_timestamp_millis(7)
        .with_null_header("h")
        .with_header("h", "");
    let binary = TestRecord::new(&b"\xff\n\0"[..])
        .with_key("")
        .with_timestamp_millis(8);
    from.partition("t", 0).append([tombstone, binary]);
    let lines = on(&from, "consume -e --json").end().await.quiet();
    to.topic("t").set_config("retention.ms", -1);
    on(&to, "produce --json").fed(lines).await.quiet();
    assert_eq!(to.topic("t").records(), from.topic("t").records());
}

#[tokio::test]
async fn control_bytes_are_escaped_on_a_terminal_only() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(["\x1b[2Jé"]);
    assert_eq!(on(&cluster, "consume -e").end().await.quiet(), "\x1b[2Jé\n");

    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let path = ptsname(&screen, []).unwrap().into_string().unwrap();
    let mut command = command(&format!("consume -e -t t -b {}", cluster.bootstrap()));
    command.stdout(File::options().write(true).open(path).unwrap());
    Run::of(&mut command).end().await.quiet();
    let shown = BufReader::new(File::from(screen)).lines().next().unwrap();
    assert_eq!(shown.unwrap(), r"\x1b[2Jé");
}
