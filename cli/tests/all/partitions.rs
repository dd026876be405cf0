//! What a restore and `copy` keep of each record's place and time.

use steady_kafka_integration_tests::{Cluster, KcatRecord, V0_9, V4_4, soon, unique};
use steady_kafka_testkit::{TestCluster, TestRecord};

use crate::run::{Ended, Run, cluster, on};

/// Keyed records in partition 1 of `t`, where no partitioner would put them all.
fn crowded(partitions: i32) -> TestCluster {
    let cluster = cluster(partitions);
    let record = |n: i32| TestRecord::new(n.to_string()).with_key(n.to_string());
    cluster.partition("t", 1).append((0..30).map(record));
    cluster
}

/// Runs a command that writes to a new topic, and gives the values in each partition of that.
async fn fill(
    cluster: &TestCluster,
    partitions: i32,
    arguments: &str,
    input: &str,
) -> (Ended, Vec<Vec<String>>) {
    let topic = unique("out");
    cluster.topic(&topic).create(partitions);
    let arguments = arguments.replace("OUT", &topic);
    let run = Run::start(&format!("{arguments} -b {}", cluster.bootstrap()));
    let ended = run.fed(input).await;
    let values = (0..partitions).map(|partition| cluster.partition(&topic, partition).values());
    (ended, values.collect())
}

const WAYS: [&str; 3] = [
    "produce -t OUT --json",
    "produce -t OUT --json --transactional-id OUT",
    "copy -t t --to OUT -G OUT --transactional-id OUT -e",
];

#[tokio::test]
async fn records_go_by_key_if_the_sizes_differ_or_that_is_asked_for() {
    let cluster = crowded(3);
    let backup = on(&cluster, "consume -e --json").end().await.quiet();
    let keyed = on(&cluster, r"consume -e -f %k:%s\n").end().await.quiet();
    for size in [2, 3, 4] {
        let (_, by_key) = fill(&cluster, size, "produce -t OUT -K :", &keyed).await;
        assert!(by_key.iter().all(|values| !values.is_empty()));
        for way in WAYS {
            let (ended, placed) = fill(&cluster, size, way, &backup).await;
            if size == 3 {
                ended.quiet();
                assert_eq!(placed, [vec![], cluster.partition("t", 1).values(), vec![]]);
            } else {
                ended.expect(0, "the source has 3 partitions");
                assert_eq!(ended.stderr.matches("placed by key").count(), 1);
                assert_eq!(placed, by_key, "{way} into {size}");
            }
            let (ended, placed) = fill(&cluster, size, &format!("{way} --by-key"), &backup).await;
            ended.quiet();
            assert_eq!(placed, by_key, "{way} --by-key into {size}");
        }
    }
}

#[tokio::test]
async fn lines_without_a_count_keep_their_partitions_only_if_their_keys_fit_the_target() {
    let keyed = String::from_iter((0..60).map(|n| format!("key-{n}:{n}\n")));
    let sorted = |(_, mut placed): (Ended, Vec<Vec<String>>)| {
        placed.iter_mut().for_each(|values| values.sort());
        placed
    };
    for rule in ["murmur2", "consistent_random", "fnv1a", "fnv1a_reference"] {
        let (cluster, rule) = (cluster(6), format!("-X partitioner={rule}"));
        let run = on(&cluster, &format!("produce -K : {rule}"));
        run.fed(&keyed).await.quiet();
        let backup = on(&cluster, "consume -e --json").end().await.quiet();
        let backup = backup.replace(r#","partition_count":6"#, "");
        // The same size needs no word on the partitioner.
        for (size, flag) in [(6, ""), (4, &rule), (7, &rule), (12, &rule)] {
            let by_key = fill(
                &cluster,
                size,
                &format!("produce -t OUT -K : {rule}"),
                &keyed,
            )
            .await;
            let restored = fill(&cluster, size, &format!("{} {flag}", WAYS[0]), &backup).await;
            restored.0.expect(0, "");
            assert_eq!(restored.0.stderr.contains("placed by key"), size != 6);
            assert_eq!(sorted(restored), sorted(by_key), "{rule} into {size}");
        }
    }
}

#[tokio::test]
async fn a_partition_flag_wins_over_the_line() {
    let cluster = crowded(3);
    let backup = on(&cluster, "consume -e --json").end().await.quiet();
    let (ended, placed) = fill(&cluster, 3, "produce -t OUT --json -p 2", &backup).await;
    ended.quiet();
    assert_eq!(placed[2].len(), 30);
}

#[tokio::test]
async fn a_missing_partition_aborts_a_transaction_and_names_the_flag() {
    let cluster = cluster(2);
    let input = "{\"partition\":1,\"value\":\"a\"}\n{\"partition\":2,\"value\":\"b\"}\n";
    let flags = "--json --transactional-id x -X missing.topic.timeout.ms=100";
    let ended = on(&cluster, &format!("produce {flags}")).fed(input).await;
    ended.expect(1, "has no partition 2, only 0 to 1. Give --by-key");
    assert_eq!(cluster.topic("t").committed_records(), []);
}

#[tokio::test]
async fn a_running_copy_keeps_partitions_after_both_topics_have_grown() {
    let cluster = crowded(2);
    let out = cluster.topic("out");
    out.create(2);
    let flags = "-G g --to out --transactional-id x -X metadata.max.age.ms=1000";
    let _copy = on(&cluster, &format!("copy {flags}"));
    soon("the copy", async || out.committed_records().len() == 30).await;
    out.grow_to(3);
    cluster.topic("t").grow_to(3);
    let records = cluster.partition("t", 1).records();
    cluster.partition("t", 2).append(records);
    soon("the rest", async || out.committed_records().len() == 60).await;
    assert_eq!(cluster.partition("out", 2).committed_records().len(), 30);
}

#[tokio::test]
async fn a_running_copy_keeps_partitions_before_it_has_heard_that_its_source_has_grown() {
    let cluster = cluster(2);
    let (out, group) = (cluster.topic("out"), cluster.group("g"));
    out.create(3);
    let _copy = on(&cluster, "copy -G g --to out --transactional-id x");
    soon("the start", async || group.committed("t") == [Some(0); 2]).await;
    cluster.topic("t").grow_to(3);
    let record = |n: i32| TestRecord::new(n.to_string()).with_key(n.to_string());
    cluster.partition("t", 1).append((0..30).map(record));
    soon("the copy", async || out.committed_records().len() == 30).await;
    assert_eq!(cluster.partition("out", 1).committed_records().len(), 30);
}

#[tokio::test]
async fn a_record_that_is_too_large_for_a_transaction_is_named_by_its_origin() {
    let cluster = crowded(2);
    let large = "x".repeat(5000);
    cluster.partition("t", 1).append([large, "small".into()]);
    cluster.topic("out").create(2);
    cluster.topic("out").set_config("max.message.bytes", 3000);
    let backup = on(&cluster, "consume -e --json").end().await.quiet();
    let elsewhere = format!("{} --append --to-brokers {}", WAYS[2], cluster.bootstrap());
    let ways = [
        (WAYS[1], "line 31"),
        (WAYS[2], "t partition 1 offset 30"),
        (
            &elsewhere.replace("-G OUT", "-G h"),
            "t partition 1 offset 30",
        ),
    ];
    for (way, origin) in ways {
        // The broker refuses the record later, and the producer's own limit refuses it at once.
        for limit in ["", "-X max.request.size=4000"] {
            let way = way.replace("OUT", "out");
            let run = Run::start(&format!("{way} {limit} -b {}", cluster.bootstrap()));
            (run.fed(&backup).await).expect(1, &format!("is {origin}, with 5000 bytes"));
        }
    }
}

/// What kcat sees, without offsets, since a transaction's marker takes one.
async fn seen(kafka: &Cluster, topic: &str) -> Vec<KcatRecord> {
    let records = kafka.kcat().consume(topic).await.into_iter();
    records.map(|r| KcatRecord { offset: 0, ..r }).collect()
}

#[tokio::test]
async fn kcat_finds_each_record_in_its_partition_and_with_its_timestamp_or_none() {
    let kafka = Cluster::shared(V4_4).await;
    let start = |flags: String| Run::start(&format!("{flags} -b {}", kafka.bootstrap()));
    let [source, restored, copied] = [(); 3].map(|()| kafka.fresh_topic("place", 3));
    let (source, restored, copied) = tokio::join!(source, restored, copied);
    // kcat's partitioner is not ours, and an empty key is null here.
    let lines = (0..60).map(|n| match n % 5 {
        0 => format!(":{n}"),
        _ => format!("{n}:{n}"),
    });
    let kcat = kafka.kcat().args(["-K", ":", "-Z"]);
    kcat.produce(&source, lines).await;
    let times = ["null", "5", "-62135596800000"];
    let lines =
        times.map(|time| format!("{{\"offset\":0,\"timestamp\":{time},\"value\":\"t\"}}\n"));
    let run = start(format!("produce -t {source} -p 2 --json --allow-expiry"));
    run.fed(lines.concat()).await.expect(0, "");

    let backup = start(format!("consume -t {source} -e --json")).end().await;
    let restore = start(format!("produce -t {restored} --json --allow-expiry"));
    restore.fed(backup.quiet()).await.expect(0, "");
    let refused = start(format!("produce -t {restored} --json")).fed(&lines[1]);
    refused.await.expect(2, "is older than the retention.ms");
    let flags = format!("-t {source} --to {copied} -G {copied} --transactional-id {copied} -e");
    start(format!("copy {flags}")).end().await.expect(0, "");

    let expected = seen(kafka, &source).await;
    assert_eq!(seen(kafka, &restored).await, expected);
    soon("the commit to show", async || {
        kafka.stable_offsets(&copied).await == kafka.end_offsets(&copied).await
    })
    .await;
    assert_eq!(seen(kafka, &copied).await, expected);
    for topic in [source, restored, copied] {
        let last = ["-C", "-eq", "-t", &topic, "-p", "2", "-f", "%T "];
        let printed = String::from_utf8(kafka.kcat().run(&last, b"").await).unwrap();
        assert!(printed.ends_with(" -1 5 -62135596800000 "), "{printed}");
    }
}

#[tokio::test]
async fn a_backup_from_before_timestamps_restores_on_the_same_broker() {
    let kafka = Cluster::shared(V0_9).await;
    let start = |flags: String| Run::start(&format!("{flags} -b {}", kafka.bootstrap()));
    let source = kafka.fresh_topic("place", 2).await;
    let restored = kafka.fresh_topic("place", 2).await;
    let kcat = kafka.kcat().args(["-K", ":", "-p", "1"]);
    kcat.produce(&source, ["a:1", "b:2", "c:3", "d:4"]).await;
    let backup = start(format!("consume -t {source} -e --json")).end().await;
    let backup = backup.quiet();
    assert_eq!(backup.matches(r#""timestamp":null"#).count(), 4);
    let restore = start(format!("produce -t {restored} --json"));
    restore.fed(backup).await.expect(0, "");
    assert_eq!(seen(kafka, &restored).await, seen(kafka, &source).await);
}
