//! `steady consume --exec` with batches, retry topics, a rate limit and outages.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use steady_kafka_integration_tests::{Cluster, V4_4, soon, unique};

use crate::exec::{Desk, committed, holding};
use crate::run::{Run, cluster, numbers, on};

#[tokio::test]
async fn a_batch_is_the_lines_that_json_prints() {
    let (cluster, desk) = (holding(10), Desk::new());
    let script = r#"cat >> done; echo "$KAFKA_BATCH_SIZE $KAFKA_ATTEMPT ${KAFKA_OFFSET-unset}""#;
    let flags = format!("-b {} -t t -G g -c 10", cluster.bootstrap());
    let mut command = desk.command(&format!("{flags} --batch 4 --batch-wait 1m"), script);
    let sizes = Run::of(command.env("KAFKA_OFFSET", "7")).end().await;
    assert_eq!(sizes.quiet(), "4 1 unset\n4 1 unset\n2 1 unset\n");
    let printed = on(&cluster, "consume -e --json").end().await.quiet();
    assert_eq!((desk.done(), committed(&cluster)), (printed, 10));
}

#[tokio::test]
async fn a_large_batch_arrives_whole_or_may_be_left_unread() {
    let (cluster, desk) = (cluster(1), Desk::new());
    (cluster.partition("t", 0)).append(vec!["x".repeat(100_000); 8]);
    let flags = "-e --batch 8 --batch-wait 1m";
    let counted = desk.start(&cluster, flags, "wc -l").end().await.quiet();
    assert_eq!(counted.trim(), "8");
    for script in ["true", "head -c 1 > done", "exec <&-; sleep 0.1"] {
        desk.start(&cluster, flags, script).end().await.quiet();
    }
}

#[tokio::test]
async fn one_bad_record_of_a_batch_is_the_only_dead_letter() {
    let (cluster, desk) = (holding(8), Desk::new());
    cluster.topic("dead").create(1);
    let flags = "-G g -e --batch 8 --attempts 1 --dead-letter dead";
    let script = r#"cat > batch; ! grep -q '"value":"5"' batch && cat batch"#;
    let ended = desk.start(&cluster, flags, script).end().await;
    ended.expect(0, "offset 5 failed on attempt 1");
    let offset = |line| serde_json::from_str::<Value>(line).unwrap()["offset"].clone();
    let handled = Vec::from_iter(ended.stdout.lines().map(offset));
    assert_eq!(handled, [0, 1, 2, 3, 4, 6, 7]);
    assert_eq!(cluster.partition("dead", 0).values(), ["5"]);
}

#[tokio::test]
async fn attempts_are_counted_across_retry_topics_and_runs() {
    let (kafka, desk) = (Cluster::shared(V4_4).await, Desk::new());
    let (topic, dead) = tokio::join!(kafka.fresh_topic("exec", 1), kafka.fresh_topic("dead", 1));
    let (a, b) = tokio::join!(kafka.fresh_topic("retry", 1), kafka.fresh_topic("retry", 1));
    // In the other order, a retry could overtake the second record within the first run.
    kafka.kcat().produce(&topic, ["good", "bad"]).await;
    let flags = format!(
        "-b {} -t {topic} -G {} --retry-topic {a}:100ms --retry-topic {b}:200ms --dead-letter {dead}",
        kafka.bootstrap(),
        unique("exec"),
    );
    let script = r#"v=$(cat); echo $v $KAFKA_ATTEMPT $KAFKA_TOPIC $KAFKA_OFFSET; test $v = good"#;
    let run = async |end| {
        let mut command = desk.command(&format!("{flags} {end}"), script);
        Run::of(&mut command).end().await
    };
    let left_in = |topic| format!("has yet to read 1 of the records in {topic:?}");

    let first = run("-c 2").await;
    first.expect(0, &left_in(&a));
    assert_eq!(first.stdout, format!("good 1 {topic} 0\nbad 1 {topic} 1\n"));
    let second = run("-c 1").await;
    second.expect(0, &left_in(&b));
    assert_eq!(second.stdout, format!("bad 2 {topic} 1\n"));
    let third = run("-e").await;
    third.expect(0, "has gone to dead-letter topic");
    assert_eq!(third.stdout, format!("bad 3 {topic} 1\n"));
    assert!(!third.stderr.contains("later run"), "{third:?}");
    assert_eq!(kafka.kcat().values(&dead).await, ["bad"]);
}

#[tokio::test]
async fn the_end_does_not_wait_for_a_retry_of_its_own_run_and_says_so() {
    let (cluster, desk) = (holding(3), Desk::new());
    cluster.topic("later").create(2);
    let run = desk.start(
        &cluster,
        "-G g -e --retry-topic later:1h",
        "test $KAFKA_OFFSET = 1",
    );
    (run.end().await).expect(0, r#"has yet to read 2 of the records in "later""#);
    assert_eq!(committed(&cluster), 3);
}

#[tokio::test]
async fn a_retry_topic_that_a_pattern_would_match_is_read_for_its_retries() {
    let (cluster, desk) = (holding(2), Desk::new());
    cluster.topic("t.retry").create(1);
    let flags = format!(
        "-b {} -t ^t -G g --order key --retry-topic t.retry:100ms --allow-reordering",
        cluster.bootstrap()
    );
    let script = "echo $KAFKA_OFFSET $KAFKA_ATTEMPT; test $KAFKA_OFFSET$KAFKA_ATTEMPT != 01";
    let mut run = Run::of(&mut desk.command(&flags, script));
    for expected in ["0 1", "1 1", "0 2"] {
        assert_eq!(run.line().await, expected);
    }
    run.signal(Signal::TERM);
    assert_eq!(run.end().await.quiet(), "");
}

#[tokio::test]
async fn exit_75_is_waited_out_and_spends_no_attempt() {
    let (cluster, desk) = (holding(3), Desk::new());
    cluster.topic("dead").create(1);
    let script = "test -e up || exit 75; echo $KAFKA_OFFSET $KAFKA_ATTEMPT";
    let mut run = desk.start(&cluster, "-G g -e --attempts 1 --dead-letter dead", script);
    run.says("exit status: 75").await;
    fs::write(desk.0.path().join("up"), "").unwrap();
    let ended = run.end().await;
    assert_eq!((ended.code, &*ended.stdout), (0, "0 1\n1 1\n2 1\n"));
    assert_eq!(cluster.topic("dead").end_offsets(), [0]);
}

#[tokio::test]
async fn an_outage_of_kafka_is_waited_out_and_said() {
    let (cluster, desk) = (holding(1), Desk::new());
    let mut run = desk.start(&cluster, "-G g -X stall.timeout.ms=1000", "cat; echo");
    assert_eq!(run.line().await, "0");
    soon("the commit", async || committed(&cluster) == 1).await;
    cluster.brokers().for_each(|broker| broker.stop());
    run.says("waiting for Kafka").await;
    cluster.brokers().for_each(|broker| broker.start());
    run.says("the wait is over").await;
    cluster.partition("t", 0).append(["1"]);
    assert_eq!(run.line().await, "1");
    run.signal(Signal::TERM);
    run.end().await.expect(0, "");
}

#[tokio::test]
async fn a_rate_limit_spaces_the_records() {
    let (cluster, began) = (holding(4), Instant::now());
    let desk = Desk::new();
    let run = desk.start(&cluster, "-e --rate-limit 2/s", "cat; echo");
    assert_eq!(run.end().await.quiet(), numbers(0..4));
    assert!(began.elapsed() >= Duration::from_millis(1500));
}

#[tokio::test]
async fn flags_that_cannot_combine_are_refused_by_name() {
    let cluster = cluster(1);
    for (flags, named) in [
        ("--batch 5", "--exec"),
        ("--rate-limit 5/1s", "--exec"),
        ("-G g --retry-topic r:1s", "--exec"),
        ("--exec true --batch 0", "--batch"),
        ("--exec true --batch-wait 1s", "--batch <N>"),
        ("--exec true --batch 5 --batch-wait 200", "such as 200ms"),
        ("--exec true -G g --batch 5 --batch-wait 1h", "--batch-wait"),
        ("--exec true --retry-topic r:1s", "--group"),
        ("--exec true -G g --retry-topic r", "a topic and its delay"),
        ("--exec true -G g --retry-topic r:30", "such as 200ms"),
        ("--exec true -G g --retry-topic t:1s", "also given to -t"),
        (
            "--exec true -G g --retry-topic r:1s --retry-topic r:2s",
            "of its own",
        ),
        (
            "--exec true -G g --retry-topic r:1s --dead-letter r",
            "of its own",
        ),
        (
            "--exec true -G g --retry-topic r:1s --order key",
            "--allow-reordering",
        ),
        (
            "--exec true -G g --retry-topic r:1s --order partition",
            "--allow-reordering",
        ),
        ("--exec true -G g --allow-reordering", "--retry-topic"),
        ("--exec true -G g --share --batch 5", "--share"),
        ("--exec true -G g --share --rate-limit 5/1s", "--share"),
        ("--exec true -G g --share --retry-topic r:1s", "--share"),
    ] {
        let ended = on(&cluster, &format!("consume {flags}")).end().await;
        ended.expect(2, named);
    }
}
