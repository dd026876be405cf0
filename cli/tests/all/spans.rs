//! Spans of time and ranges of offsets, in `consume` and the commands that share its positions.

use steady_kafka_integration_tests::{Cluster, V0_9, V4_4, unique};
use steady_kafka_testkit::{Api, Fault, TestCluster, TestRecord, code};

use crate::exec::{Desk, holding};
use crate::run::{Run, cluster, numbers, on};

/// 2023-11-14T22:13:20Z.
const BASE: i64 = 1_700_000_000_000;

/// One batch, whose records hold their offsets and are stamped this many seconds after [`BASE`].
fn stamped(seconds: &[i64]) -> TestCluster {
    let cluster = cluster(1);
    let record = |(offset, seconds): (usize, &i64)| {
        TestRecord::new(offset.to_string()).with_timestamp_millis(BASE + seconds * 1000)
    };
    let records = seconds.iter().enumerate().map(record);
    cluster.partition("t", 0).append_in_batches(1000, records);
    cluster
}

fn committed(cluster: &TestCluster, group: &str) -> Option<i64> {
    cluster.group(group).committed("t")[0]
}

#[tokio::test]
async fn every_spelling_of_a_span_reads_the_same_records_and_exits() {
    let cluster = stamped(&[0, 1, 2, 3, 4, 5]);
    for span in [
        "-o 2..4",
        "-o -4..-2",
        "-o 2 -o ..4",
        "-o s@1700000002000 -o e@1700000004000",
        "-o e@2023-11-14T22:13:24Z -o s@2023-11-14T22:13:22Z",
        "-o 2023-11-14T22:13:21.5Z..2023-11-14T22:13:24Z",
        "--since 2023-11-15T00:13:22+02:00 --until 2023-11-14T22:13:24Z",
    ] {
        let printed = on(&cluster, &format!("consume {span}")).end().await.quiet();
        assert_eq!(printed, "2\n3\n", "{span}");
    }
    let printed = on(&cluster, r"consume -o 2..3 -f %d\n").end().await.quiet();
    assert_eq!(printed, "2023-11-14T22:13:22.000Z\n");
}

#[tokio::test]
async fn since_and_until_go_by_each_timestamp_and_positions_by_the_first() {
    let cluster = stamped(&[0, 2, 0, 9, 3, 9]);
    for (span, expected) in [
        ("--since 1700000001000 --until 1700000005000", "1\n4\n"),
        ("-o s@1700000001000 -o e@1700000005000", "1\n2\n"),
        ("--since 1700000001000 --until 1700000005000 -G g", "1\n2\n"),
    ] {
        let printed = on(&cluster, &format!("consume {span}")).end().await.quiet();
        assert_eq!(printed, expected, "{span}");
    }
    assert_eq!(committed(&cluster, "g"), Some(3));
}

#[tokio::test]
async fn a_group_commits_nothing_past_the_end_even_within_a_batch() {
    let (cluster, desk) = (stamped(&[0, 1, 2, 3, 4, 5]), Desk::new());
    let note = r#"echo "$KAFKA_OFFSET" >> done"#;
    let run = desk.start(&cluster, "-G g -o e@1700000004000", note);
    run.end().await.quiet();
    assert_eq!(
        (desk.done(), committed(&cluster, "g")),
        (numbers(0..4), Some(4))
    );

    // A group that is past the end stays where it is.
    assert_eq!(on(&cluster, "consume -G g -o ..2").end().await.quiet(), "");
    assert_eq!(committed(&cluster, "g"), Some(4));

    let run = desk.start(&cluster, "-G h -o ..5 --batch 9", "echo $KAFKA_BATCH_SIZE");
    assert_eq!(run.end().await.quiet(), "5\n");
    assert_eq!(committed(&cluster, "h"), Some(5));
}

#[tokio::test]
async fn an_end_that_compaction_has_removed_still_ends_the_range() {
    let cluster = cluster(1);
    let record = |(n, key): (usize, char)| TestRecord::new(n.to_string()).with_key(key.to_string());
    let partition = cluster.partition("t", 0);
    partition.append_in_batches(2, "abcccc".chars().enumerate().map(record));
    partition.compact();
    assert_eq!(
        on(&cluster, "consume -G g -o ..4").end().await.quiet(),
        "0\n1\n"
    );
    assert_eq!(committed(&cluster, "g"), Some(4));
}

#[tokio::test]
async fn an_end_that_is_still_to_come_is_not_waited_for() {
    let cluster = stamped(&[0, 1]);
    for end in ["--until 2200-01-01T00:00:00Z", "-o ..99 -G g"] {
        let ended = on(&cluster, &format!("consume {end}")).end().await;
        ended.expect(0, "still to come");
        assert_eq!(ended.stdout, "0\n1\n");
    }
}

#[tokio::test]
async fn a_span_that_could_be_misread_is_refused() {
    let cluster = cluster(1);
    for (words, cause) in [
        ("consume -o s@1700000000", "like seconds"),
        ("consume -o e@1700000000000000", "microseconds"),
        ("consume --since 2023-11-14T22:13:22", "22:13:22Z"),
        ("consume --since 1h --until 2h", "before the end"),
        ("consume -o 5 --since 1h", "given twice"),
        ("consume -o +1", "write 1"),
        ("consume -G g --share --until 1h", "has no end"),
        ("topics offsets --time 1700000000", "like seconds"),
        (
            "topics delete-records --before s@1700000000000000",
            "microseconds",
        ),
        ("groups reset g --to s@1700000000", "like seconds"),
    ] {
        on(&cluster, words).end().await.expect(2, cause);
    }
    assert!(cluster.requests().is_empty());
}

#[tokio::test]
async fn a_start_that_the_offsets_of_a_group_outrank_gets_a_warning() {
    let cluster = holding(5);
    let run = |flags| on(&cluster, &format!("consume -G g -c 1 {flags}")).end();
    assert_eq!(run("-o 2").await.quiet(), "2\n");
    let ended = run("-o beginning").await;
    ended.expect(0, "goes on from its offsets, such as 3");
    assert_eq!(ended.stdout, "3\n");
    assert_eq!(run("").await.quiet(), "4\n");
}

#[tokio::test]
async fn a_start_that_no_restart_explains_refuses_a_group_that_is_elsewhere() {
    let cluster = stamped(&[0, 1, 2, 3, 4, 5]);
    cluster.group("g").commit("t", 0, 2);
    let run = |flags| on(&cluster, &format!("consume -G g -c 1 {flags}")).end();
    for flags in ["--since 1700000001000", "-o 1..5", "-o 3..5", "-o 3"] {
        run(flags).await.expect(2, "such as 2 in t partition 0");
    }
    assert_eq!(run("-o 2..5").await.quiet(), "2\n");
    let restarted = run("-o 2").await;
    restarted.expect(0, "goes on from its offsets");
    assert_eq!(restarted.stdout, "3\n");
}

#[tokio::test]
async fn a_range_passes_over_a_short_partition_and_no_group_starts_past_its_end() {
    let cluster = cluster(2);
    cluster.partition("t", 0).append(["a", "b", "c"]);
    assert_eq!(on(&cluster, "consume -o 1..2").end().await.quiet(), "b\n");
    let nowhere = on(&cluster, "consume -o 7..9").end().await;
    nowhere.expect(1, "partition 0 has no offset 7");
    let refused = on(&cluster, "consume -G g -o 1..2").end().await;
    refused.expect(1, "partition 1 has no offset 1");
    assert_eq!(cluster.group("g").committed("t"), [None, None]);
}

#[tokio::test]
async fn a_reset_moves_forward_from_where_the_group_is() {
    let cluster = holding(10);
    let reset = |to| on(&cluster, &format!("groups reset g --execute --to {to}")).end();
    reset("+1").await.expect(1, "no offset in");
    cluster.group("g").commit("t", 0, 5);
    reset("+1").await.quiet();
    assert_eq!(committed(&cluster, "g"), Some(6));
    reset("+99").await.expect(0, "ends at offset 10");
    assert_eq!(committed(&cluster, "g"), Some(10));
}

#[tokio::test]
async fn a_time_is_the_same_offset_in_every_command_and_to_kcat() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, group) = (unique("cli"), unique("cli"));
    let topic = kafka
        .topic(&topic)
        .config("retention.ms", -1)
        .create()
        .await;
    let start = |words: &str| Run::start(&format!("{words} -b {} -t {topic}", kafka.bootstrap()));
    let line = |(n, seconds): (usize, i64)| {
        format!(
            "{{\"timestamp\":{},\"value\":\"{n}\"}}\n",
            BASE + seconds * 1000
        )
    };
    let lines = String::from_iter([0, 2, 0, 9, 3].into_iter().enumerate().map(line));
    start("produce --json -z lz4")
        .fed(lines)
        .await
        .expect(0, "");

    let span = "-o s@1700000001000 -o e@1700000005000";
    let theirs = format!("-C -q -t {topic} {span}");
    let theirs = kafka
        .kcat()
        .run(&Vec::from_iter(theirs.split(' ')), b"")
        .await;
    assert_eq!(theirs, b"1\n2\n");
    let ours = start(&format!("consume -G {group} {span}")).end().await;
    assert_eq!(ours.stdout.as_bytes(), theirs);
    assert_eq!(kafka.committed(&group, &topic).await, [Some(3)]);

    for words in [
        "topics offsets --at",
        "topics offsets --time",
        "topics delete-records --before",
    ] {
        let table = start(&format!("{words} 2023-11-14T22:13:25Z")).end().await;
        assert_eq!(
            table.stdout.split_whitespace().last(),
            Some("3"),
            "{table:?}"
        );
    }
}

#[tokio::test]
async fn a_marker_that_is_newer_than_the_records_around_it_is_at_no_time() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, group) = (unique("cli"), unique("cli"));
    let topic = kafka
        .topic(&topic)
        .config("retention.ms", -1)
        .create()
        .await;
    let start = |words: &str| Run::start(&format!("{words} -b {} -t {topic}", kafka.bootstrap()));
    for n in 0..3 {
        let line = format!(r#"{{"timestamp":{},"value":"{n}"}}"#, BASE + n);
        let run = start(&format!("produce --json --transactional-id {topic}"));
        run.fed(line).await.expect(0, "");
    }
    let ended = start(&format!("consume -G {group} --until {}", BASE + 2))
        .end()
        .await;
    assert_eq!(ended.stdout, "0\n1\n");
    assert_eq!(kafka.committed(&group, &topic).await, [Some(4)]);

    // The records are at the offsets 0, 2 and 4, and the broker answers 1 for each later time.
    let (time, later, new) = (BASE + 2, BASE + 3, unique("cli"));
    let cases = [
        (format!("consume -e -o s@{time}"), "2\n"),
        (format!("consume -e -o s@{later}"), ""),
        (format!("consume -e -G {new} --since {time}"), "2\n"),
    ];
    let printed = cases.map(async |(words, expected)| {
        let ended = start(&words).end().await;
        assert_eq!((ended.code, &*ended.stdout), (0, expected), "{ended:?}");
    });
    futures::future::join_all(printed).await;
    let pattern = format!(
        "consume -c 1 -o s@{time} -t ^{topic}$ -b {}",
        kafka.bootstrap()
    );
    assert_eq!(Run::start(&pattern).end().await.stdout, "2\n");
    for (words, member, offset) in [
        (format!("groups reset {group} --to s@{time}"), "new", 4),
        (format!("groups reset {group} --to s@{later}"), "new", 6),
        (format!("topics offsets --time {time}"), "offset", 4),
        (
            format!("topics delete-records --before s@{time}"),
            "new_start",
            4,
        ),
    ] {
        let row = start(&format!("{words} --json")).end().await.stdout;
        let row: serde_json::Value = serde_json::from_str(&row).unwrap();
        assert_eq!(row[member], offset, "{words}");
    }
}

#[tokio::test]
async fn a_time_is_found_behind_an_open_transaction_without_waiting_for_it() {
    let cluster = cluster(1);
    let builder = steady_kafka::Producer::builder(&cluster.client().await);
    let mut producer = builder.transactional("x").await.unwrap();
    let open = producer.begin().await.unwrap();
    let record = steady_kafka::Record::to("t").value("open");
    open.send(record).await.unwrap();
    let search = on(&cluster, &format!("topics offsets --time {BASE} --json"));
    let row: serde_json::Value = serde_json::from_str(&search.end().await.stdout).unwrap();
    assert_eq!(row["offset"], 0);
    open.commit().await.unwrap();
}

#[tokio::test]
async fn a_time_is_found_in_each_partition_and_needs_no_right_to_read() {
    let cluster = cluster(3);
    let record = |seconds: i64| TestRecord::new("v").with_timestamp_millis(BASE + seconds * 1000);
    cluster.partition("t", 0).append([0, 1, 2].map(record));
    cluster.partition("t", 1).append([0].map(record));
    cluster.partition("t", 2).append([5, 6].map(record));
    let reset = |group| {
        on(
            &cluster,
            &format!("groups reset {group} --execute --to s@1700000002000"),
        )
    };
    reset("g").end().await.expect(0, "");
    let denied = Fault::topic_error(Api::FETCH, "t", code::TOPIC_AUTHORIZATION_FAILED);
    cluster.inject(denied.always());
    reset("h").end().await.expect(0, "the broker's answer");
    for group in ["g", "h"] {
        assert_eq!(cluster.group(group).committed("t"), [2, 1, 0].map(Some));
    }
}

#[tokio::test]
async fn a_broker_without_timestamps_serves_a_range_and_refuses_a_time() {
    let kafka = Cluster::shared(V0_9).await;
    let topic = kafka.fresh_topic("cli", 1).await;
    let start = |words: &str| Run::start(&format!("{words} -b {} -t {topic}", kafka.bootstrap()));
    start("produce -z gzip")
        .fed(numbers(0..9))
        .await
        .expect(0, "");
    let ended = start(r"consume -o 3..5 -f %s%d\n").end().await;
    assert_eq!(ended.stdout, "3-\n4-\n");
    for span in ["--since 1h", "--until 1h", "-o e@1h"] {
        start(&format!("consume {span}"))
            .end()
            .await
            .expect(1, "0.10.1");
    }
}
