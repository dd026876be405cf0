//! `steady consume --exec`.

use std::fs;

use rustix::process::{Pid, Signal, kill_process_group};
use steady_kafka_integration_tests::{Cluster, V0_9, soon, unique};
use steady_kafka_testkit::{TestCluster, TestRecord};
use tempfile::TempDir;
use tokio::process::Command;

use crate::run::{Run, cluster, command, numbers};

const NOTE: &str = r#"echo "$(cat)" >> done"#;

/// The directory that commands run in.
pub struct Desk(pub TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn command(&self, flags: &str, script: &str) -> Command {
        let mut command = command(&format!("consume {flags}"));
        command.args(["--exec", script]).current_dir(self.0.path());
        command
    }

    pub fn start(&self, cluster: &TestCluster, flags: &str, script: &str) -> Run {
        let flags = format!("-b {} -t t {flags}", cluster.bootstrap());
        Run::of(&mut self.command(&flags, script))
    }

    pub fn done(&self) -> String {
        fs::read_to_string(self.0.path().join("done")).unwrap_or_default()
    }

    pub async fn has_done(&self, count: usize) {
        soon("records to be handled", async || {
            self.done().lines().count() >= count
        })
        .await;
    }
}

pub fn holding(count: usize) -> TestCluster {
    let cluster = cluster(1);
    cluster
        .partition("t", 0)
        .append(numbers(0..count).lines().map(str::to_owned));
    cluster
}

pub fn committed(cluster: &TestCluster) -> i64 {
    cluster
        .group("g")
        .committed("t")
        .into_iter()
        .flatten()
        .sum()
}

#[tokio::test]
async fn a_record_reaches_the_command_as_data_and_never_as_code() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append([
        TestRecord::new("$(touch done)").with_key("'; touch done; '"),
        TestRecord::new("").with_key("a\0b"),
        TestRecord::new("x"),
    ]);
    let desk = Desk::new();
    let script = r#"echo "$KAFKA_TOPIC $KAFKA_PARTITION $KAFKA_OFFSET ${KAFKA_KEY-unset} ${KAFKA_KEY_BASE64-unset} $KAFKA_VALUE_SIZE $(cat)""#;
    let mut command = desk.command(&format!("-b {} -t t -e", cluster.bootstrap()), script);
    let ended = Run::of(command.env("KAFKA_KEY", "inherited")).end().await;
    ended.expect(0, "keys with a NUL byte");
    assert_eq!(
        ended.stdout,
        "t 0 0 '; touch done; ' JzsgdG91Y2ggZG9uZTsgJw== 13 $(touch done)\n\
         t 0 1 unset YQBi 0 \n\
         t 0 2 unset unset 1 x\n"
    );
    assert_eq!(fs::read_dir(desk.0.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_large_value_arrives_whole_or_may_be_left_unread() {
    let (cluster, desk) = (cluster(1), Desk::new());
    cluster.partition("t", 0).append(["x".repeat(900_000)]);
    let counted = desk.start(&cluster, "-e", "wc -c").end().await.quiet();
    assert_eq!(counted.trim(), "900000");
    desk.start(&cluster, "-G g -e", "true").end().await.quiet();
    assert_eq!(committed(&cluster), 1);
}

#[tokio::test]
async fn a_command_that_outlives_a_kill_still_reads_its_whole_input() {
    // It reads only once the test has killed `steady`, and gives up if the test has failed.
    let script = r#"echo started
        for _ in $(seq 600); do [ -e killed ] && break; sleep 0.05; done
        tr -cd Z | wc -c >> done"#;
    for flags in ["", "--batch 1"] {
        let (cluster, desk) = (cluster(1), Desk::new());
        cluster.partition("t", 0).append(["Z".repeat(900_000)]);
        let mut run = desk.start(&cluster, flags, script);
        assert_eq!(run.line().await, "started");
        run.signal(Signal::KILL);
        run.exited().await;
        fs::write(desk.0.path().join("killed"), "").unwrap();
        desk.has_done(1).await;
        assert_eq!(desk.done().trim(), "900000", "{flags}");
    }
}

#[tokio::test]
async fn a_key_too_long_for_the_environment_stops_it_at_that_record() {
    let cluster = holding(2);
    cluster
        .partition("t", 0)
        .append([TestRecord::new("v").with_key("k".repeat(200_000))]);
    let ended = Desk::new().start(&cluster, "-G g", "true").end().await;
    ended.expect(
        1,
        "offset 2 failed permanently on attempt 1: its key has 200000 bytes",
    );
    assert_eq!(committed(&cluster), 2);
}

#[tokio::test]
async fn a_count_runs_and_commits_exactly_that_many() {
    let (cluster, desk) = (holding(50), Desk::new());
    desk.start(&cluster, "-G g -c 20 --order none", NOTE)
        .end()
        .await
        .quiet();
    assert_eq!((desk.done().lines().count(), committed(&cluster)), (20, 20));
    desk.start(&cluster, "-c 5", NOTE).end().await.quiet();
    assert!(desk.done().ends_with(&numbers(0..5)) && desk.done().lines().count() == 25);
}

#[tokio::test]
async fn the_last_attempt_stops_it_or_makes_a_dead_letter() {
    let (cluster, desk) = (holding(5), Desk::new());
    let script = "v=$(cat); echo $v; test $v != 2";
    let stopped = desk
        .start(&cluster, "-G g --attempts 2", script)
        .end()
        .await;
    stopped.expect(
        1,
        "t partition 0 offset 2 failed on attempt 2: the command ended with exit status: 1",
    );
    assert_eq!((&*stopped.stdout, committed(&cluster)), ("0\n1\n2\n2\n", 2));

    cluster.topic("dead").create(1);
    let ended = desk
        .start(&cluster, "-G g -e --attempts 1 --dead-letter dead", script)
        .end()
        .await;
    ended.expect(0, "has gone to dead-letter topic");
    assert_eq!((&*ended.stdout, committed(&cluster)), ("2\n3\n4\n", 5));
    assert_eq!(cluster.partition("dead", 0).values(), ["2"]);
}

#[tokio::test]
async fn a_shell_that_cannot_be_started_costs_no_attempt() {
    let (cluster, desk) = (holding(2), Desk::new());
    let flags = format!("-b {} -t t -G g -e --attempts 1", cluster.bootstrap());
    let (mut command, log) = (
        desk.command(&flags, "echo $KAFKA_OFFSET"),
        desk.0.path().join("log"),
    );
    command
        .env("PATH", desk.0.path())
        .stderr(fs::File::create(&log).unwrap());
    let run = Run::of(&mut command);
    soon("the warning", async || {
        fs::read_to_string(&log).unwrap().contains("cannot run sh")
    })
    .await;
    std::os::unix::fs::symlink("/bin/sh", desk.0.path().join("sh")).unwrap();
    assert_eq!(run.end().await.quiet(), numbers(0..2));
    assert_eq!(committed(&cluster), 2);
}

#[tokio::test]
async fn ctrl_c_lets_the_running_command_finish() {
    let (cluster, desk) = (holding(5), Desk::new());
    let script = format!("echo $PPID; until test -e go; do sleep 0.05; done; {NOTE}");
    let flags = format!("-b {} -t t -G g --attempts 1", cluster.bootstrap());
    let mut run = Run::of(desk.command(&flags, &script).process_group(0));
    // A terminal signals the whole foreground group.
    let group = Pid::from_raw(run.line().await.parse().unwrap()).unwrap();
    kill_process_group(group, Signal::INT).unwrap();
    fs::write(desk.0.path().join("go"), "").unwrap();
    run.end().await.quiet();
    assert!(committed(&cluster) >= 1);
    assert_eq!(desk.done(), numbers(0..committed(&cluster) as usize));
}

#[tokio::test]
async fn a_command_that_outlasts_the_shutdown_is_killed_with_its_children() {
    let (cluster, desk) = (holding(5), Desk::new());
    let script = "test $KAFKA_OFFSET = 0 || { echo begun; sleep 1000; true; }";
    let mut run = desk.start(&cluster, "-G g", script);
    assert_eq!(run.line().await, "begun");
    run.signal(Signal::TERM);
    run.signal(Signal::INT);
    // The output ends only once `sleep`, which holds it open, has gone too.
    let ended = run.end().await;
    assert!(ended.stderr.contains("have been stopped"), "{ended:?}");
    assert!(committed(&cluster) <= 1);
}

#[tokio::test]
async fn a_closed_pipe_ends_it_and_makes_no_dead_letter() {
    let (cluster, desk) = (holding(5), Desk::new());
    cluster.topic("dead").create(1);
    cluster.topic("retry").create(1);
    for flags in [
        "",
        "--attempts 1 --dead-letter dead",
        "-G g --retry-topic retry:1s",
    ] {
        let mut run = desk.start(&cluster, flags, "while echo y; do :; done; false");
        run.line().await;
        run.close_stdout();
        assert_eq!(run.end().await.code, 0);
    }
    assert_eq!(cluster.topic("dead").end_offsets(), [0]);
    assert_eq!(cluster.topic("retry").end_offsets(), [0]);
}

#[tokio::test]
async fn its_flags_need_a_command() {
    for flags in [
        "--order key",
        "--attempts 3",
        "--exec true --concurrency 0",
        "--exec true --json",
    ] {
        let ended = Run::start(&format!("consume -b 127.0.0.1:1 -t t {flags}"))
            .end()
            .await;
        ended.expect(2, "--");
    }
}

#[tokio::test]
async fn two_members_hand_keys_over_without_a_repeat() {
    let (cluster, desk) = (cluster(2), Desk::new());
    for n in 0..400 {
        let record = TestRecord::new(n.to_string()).with_key((n % 10).to_string());
        cluster.partition("t", n % 2).append([record]);
    }
    let flags = "-G g -e --order key --concurrency 4 -X heartbeat.interval.ms=100";
    let script = format!("test -e hurry || sleep 0.3; {NOTE}");
    let first = desk.start(&cluster, flags, &script);
    desk.has_done(10).await;
    let second = desk.start(&cluster, flags, &script);
    let group = cluster.group("g");
    soon("both to be members", async || {
        group.members().len() == 2 && group.is_stable()
    })
    .await;
    desk.has_done(desk.done().lines().count() + 20).await;
    first.signal(Signal::TERM);
    first.end().await.expect(143, "before the end");
    fs::write(desk.0.path().join("hurry"), "").unwrap();
    second.end().await.quiet();

    let mut done: Vec<usize> = desk.done().lines().map(|n| n.parse().unwrap()).collect();
    done.sort_by_key(|n| n % 10);
    assert!(
        done.into_iter()
            .eq((0..10).flat_map(|key| (key..400).step_by(10)))
    );
}

/// 0.9 has no poll interval on the wire: a member has one session timeout to rejoin in.
#[tokio::test]
async fn on_the_oldest_broker_a_slow_command_outlasts_sessions_and_a_rebalance() {
    let (kafka, desk) = (Cluster::shared(V0_9).await, Desk::new());
    let (topic, group) = (kafka.fresh_topic("exec", 1).await, unique("exec"));
    kafka.kcat().produce(&topic, numbers(0..40).lines()).await;
    let flags = format!(
        "-b {} -t {topic} -G {group} -e -X session.timeout.ms=10000 -X heartbeat.interval.ms=500",
        kafka.bootstrap()
    );
    let script = format!("test $KAFKA_OFFSET != 1 || sleep 12; sleep 0.2; {NOTE}");
    let first = Run::of(&mut desk.command(&flags, &script));
    desk.has_done(5).await;
    let second = Run::of(&mut desk.command(&flags, &script));
    first.end().await.expect(0, "");
    second.end().await.expect(0, "");
    assert_eq!(desk.done(), numbers(0..40));
    assert_eq!(kafka.committed(&group, &topic).await, [Some(40)]);
}

#[tokio::test]
async fn the_command_gets_the_timestamp_and_no_header_can_pose_as_another() {
    let (cluster, desk) = (cluster(1), Desk::new());
    let hostile = TestRecord::new("")
        .with_timestamp_millis(7)
        .with_header("trace-id", "first")
        .with_header("trace-id", "$(last)")
        .with_header("user.id", "real")
        .with_header("USER_ID", "forged")
        .with_header("x=1\0\nPATH", "odd")
        .with_header("nul", "a\0b")
        .with_null_header("null");
    let huge = TestRecord::new("")
        .with_header("big", "x".repeat(200_000))
        .with_header("id", "1");
    cluster.partition("t", 0).append([hostile, huge]);
    let script = r#"env | grep '^KAFKA_HEADER_' | sort; printf '%s\n' "${KAFKA_HEADERS-unset}"
                    [ "$KAFKA_OFFSET" = 1 ] || echo "$KAFKA_TIMESTAMP""#;
    let mut command = desk.command(&format!("-b {} -t t -e", cluster.bootstrap()), script);
    let ended = Run::of(command.env("KAFKA_HEADER_OUTER", "inherited"))
        .end()
        .await;
    ended.expect(0, "--batch 1");
    let [trace, odd, list, "7", "KAFKA_HEADER_ID=1", "unset"] =
        Vec::from_iter(ended.stdout.lines())[..]
    else {
        panic!("{ended:?}");
    };
    assert_eq!(
        [trace, odd],
        [
            "KAFKA_HEADER_TRACE_ID=$(last)",
            "KAFKA_HEADER_X_1__PATH=odd"
        ]
    );
    let list: Vec<serde_json::Value> = serde_json::from_str(list).unwrap();
    assert_eq!((list.len(), list[5]["value"].as_str()), (7, Some("a\0b")));
}

#[tokio::test]
async fn a_command_that_cannot_be_run_stops_every_mode_and_gives_nothing_up() {
    let (cluster, desk) = (holding(3), Desk::new());
    cluster.topic("dead").create(1);
    cluster.topic("retry").create(1);
    fs::write(desk.0.path().join("plain"), "").unwrap();
    for (flags, script, said) in [
        ("--attempts 1 --dead-letter dead", "./missing", "not found"),
        (
            "-G a --attempts 1 --dead-letter dead --order none",
            "./plain",
            "Check its mode",
        ),
        (
            "-G b --attempts 1 --dead-letter dead --batch 2",
            "./missing",
            "not found",
        ),
        (
            "-G c --retry-topic retry:1s --dead-letter dead",
            "./missing",
            "not found",
        ),
        ("-G d --share --attempts 1", "./missing", "not found"),
    ] {
        let ended = desk.start(&cluster, flags, script).end().await;
        ended.expect(1, said);
        ended.expect(1, "at t partition 0 offset");
        ended.expect(1, "No record was given up");
    }
    assert!(cluster.topic("dead").records().is_empty());
    assert!(cluster.topic("retry").records().is_empty());
    for group in ["a", "b", "c"] {
        assert_eq!(cluster.group(group).backlog("t"), 3);
    }
    assert_eq!(cluster.share_group("d").backlog("t"), 3);
}
