//! What the first release wrote still opens whole.
//!
//! The files in `tests/stored` are its output, byte for byte. Never write them again.

use serde_json::Value;
use steady_kafka_testkit::{TestCluster, TestRecord};

use crate::run::{Run, cluster, command, on};

const RECORDS: &str = include_str!("../stored/records.jsonl");
const DEAD_LETTER: &str = include_str!("../stored/dead-letter.jsonl");

/// The first record of partition 1 in [`RECORDS`], from which [`DEAD_LETTER`] was made.
fn paid() -> TestRecord {
    TestRecord::new("paid é \"x\"\n\u{9b}")
        .with_key("o-17")
        .with_header("trace", "abc")
        .with_null_header("none")
        .with_header("trace", &b"\xff\0"[..])
        .with_timestamp_millis(1_700_000_000_000)
}

#[tokio::test]
async fn json_lines_restore_with_their_partitions() {
    let (restored, expected) = (cluster(2), cluster(2));
    restored.topic("t").set_config("retention.ms", -1);
    on(&restored, "produce --json").fed(RECORDS).await.quiet();
    expected.partition("t", 0).append([
        TestRecord::new(&b"\xff\n\0"[..]).with_timestamp_millis(1_700_000_000_002),
        (TestRecord::new("").with_key("")).with_timestamp_millis(1_700_000_000_003),
    ]);
    expected.partition("t", 1).append([
        paid(),
        (TestRecord::default().with_key("o-17")).with_timestamp_millis(1_700_000_000_001),
    ]);
    for partition in 0..2 {
        let records = |cluster: &TestCluster| cluster.partition("t", partition).records();
        assert_eq!(records(&restored), records(&expected));
    }
}

#[tokio::test]
async fn json_lines_restore_into_a_topic_of_another_size() {
    for size in [1, 3, 12] {
        let cluster = cluster(size);
        let topic = cluster.topic("t");
        topic.set_config("retention.ms", -1);
        (on(&cluster, "produce --json").fed(RECORDS).await).expect(0, "");
        assert_eq!(topic.records().len(), 4);
        on(&cluster, "produce -k o-17").fed("later").await.quiet();
        let has_key = |index: &i32| {
            let records = cluster.partition("t", *index).records();
            records.iter().any(|it| it.key() == paid().key())
        };
        assert_eq!((0..size).filter(has_key).count(), 1, "{size} partitions");
    }
}

#[tokio::test]
async fn a_dead_letter_opens_whole_and_is_still_written_the_same() {
    let cluster = cluster(1);
    cluster.topic("t").set_config("retention.ms", -1);
    on(&cluster, "produce --json")
        .fed(DEAD_LETTER)
        .await
        .quiet();
    let appended = [
        ("dead-letter.topic", "orders"),
        ("dead-letter.partition", "1"),
        ("dead-letter.offset", "0"),
        ("dead-letter.timestamp", "1700000000000"),
        ("dead-letter.group", "billing"),
        ("dead-letter.attempts", "2"),
        ("dead-letter.reason", "attempts"),
        ("dead-letter.error", "the command ended with exit status: 1"),
    ];
    let letter = (appended.into_iter()).fold(paid(), |r, (name, value)| r.with_header(name, value));
    let stored = cluster.topic("t").records();
    assert_eq!(stored, [letter.with_timestamp_millis(1_798_607_322_139)]);
    let read = on(&cluster, "consume -e --json").end().await.quiet();
    let headers = |line| serde_json::from_str::<Value>(line).unwrap()["headers"].take();
    assert_eq!(headers(&read), headers(DEAD_LETTER));

    cluster.topic("orders").create(2);
    cluster.topic("dead").create(1);
    cluster.partition("orders", 1).append([paid()]);
    let flags = "-t orders -G billing -e --attempts 2 --dead-letter dead --exec false";
    let run = Run::start(&format!("consume -b {} {flags}", cluster.bootstrap()));
    run.end().await.expect(0, "has gone to dead-letter topic");
    let written = cluster.topic("dead").records();
    assert!(written[0].headers().eq(stored[0].headers()), "{written:?}");
}

#[tokio::test]
async fn an_undo_file_gives_back_every_offset() {
    let cluster = cluster(1);
    for file in ["undo.txt", "undo.jsonl"] {
        let flags = format!("--undo {file} --json -b {}", cluster.bootstrap());
        let mut undo = command(&format!("groups reset billing {flags}"));
        undo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored"));
        let plan = Run::of(&mut undo).end().await;
        plan.expect(0, "dry run");
        let planned = plan.stdout.lines().map(|line| {
            let row: Value = serde_json::from_str(line).unwrap();
            format!("{} {} {}", row["topic"], row["partition"], row["new"])
        });
        let expected = [r#""orders" 0 2"#, r#""orders" 1 2"#, r#""pay" 0 null"#];
        assert_eq!(planned.collect::<Vec<_>>(), expected, "{file}");
    }
}
