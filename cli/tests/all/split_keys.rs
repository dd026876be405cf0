//! A restore or a copy that keeps partitions does not split the keys that its target holds.

use std::collections::BTreeSet;
use std::ops::Range;

use steady_kafka_testkit::{Api, Fault, TestCluster, code};

use crate::run::{Ended, Run, cluster, on};

const KCAT: &str = "consistent_random";
const RESTORE: &str = "produce -t out --json";
const COPY: &str = "copy -t t --to out -G g --transactional-id x -e";
const WAYS: [&str; 3] = [RESTORE, "produce -t out --json --transactional-id x", COPY];

fn source_and_target() -> TestCluster {
    let cluster = cluster(6);
    cluster.topic("out").create(6);
    cluster
}

async fn run(cluster: &TestCluster, arguments: &str, input: &str) -> Ended {
    let run = Run::start(&format!("{arguments} -b {}", cluster.bootstrap()));
    run.fed(input).await
}

async fn write(cluster: &TestCluster, topic: &str, rule: &str, keys: Range<usize>) {
    let lines: String = keys.map(|n| format!("key{n}:v\n")).collect();
    let arguments = format!("produce -t {topic} -K : -X partitioner={rule}");
    run(cluster, &arguments, &lines).await.quiet();
}

async fn backup(cluster: &TestCluster) -> String {
    on(cluster, "consume -e --json").end().await.quiet()
}

/// Each key with each partition that has it.
fn places(cluster: &TestCluster, topic: &str) -> BTreeSet<(i32, Vec<u8>)> {
    let places = (0..6).flat_map(|index| {
        let records = cluster.partition(topic, index).committed_records();
        (records.into_iter()).map(move |record| (index, record.key().unwrap().to_vec()))
    });
    places.collect()
}

#[tokio::test]
async fn a_partition_that_would_split_a_key_is_refused_and_both_remedies_work() {
    for way in WAYS {
        let cluster = source_and_target();
        write(&cluster, "t", KCAT, 0..100).await;
        write(&cluster, "out", "fnv1a", 0..100).await;
        let (input, before) = (backup(&cluster).await, places(&cluster, "out"));
        let by_key = "--by-key -X partitioner=fnv1a";
        let ended = run(&cluster, way, &input).await;
        ended.expect(2, by_key);
        ended.expect(2, "--keep-partitions");
        assert_eq!(places(&cluster, "out"), before, "{way}");

        run(&cluster, &format!("{way} {by_key}"), &input)
            .await
            .quiet();
        assert_eq!(places(&cluster, "out"), before, "{way}");

        let regardless = format!("{way} --keep-partitions").replace("-G g", "-G h");
        run(&cluster, &regardless, &input).await.quiet();
        assert_eq!(
            places(&cluster, "out"),
            &before | &places(&cluster, "t"),
            "{way}"
        );
    }
}

#[tokio::test]
async fn a_copy_that_began_by_key_does_not_go_on_by_partition() {
    let cluster = source_and_target();
    write(&cluster, "t", KCAT, 0..100).await;
    run(&cluster, &format!("{COPY} --by-key"), "").await.quiet();
    let before = places(&cluster, "out");
    write(&cluster, "t", KCAT, 0..100).await;
    let ended = run(&cluster, COPY, "").await;
    ended.expect(2, "--by-key -X partitioner=murmur2");
    assert_eq!(places(&cluster, "out"), before);
}

#[tokio::test]
async fn the_same_source_is_resumed_even_if_its_later_keys_follow_another_rule() {
    for way in [RESTORE, COPY] {
        for later in [KCAT, "murmur2"] {
            let cluster = source_and_target();
            for (rule, keys) in [(KCAT, 0..100), (later, 100..200)] {
                write(&cluster, "t", rule, keys).await;
                run(&cluster, way, &backup(&cluster).await).await.quiet();
                assert_eq!(places(&cluster, "out"), places(&cluster, "t"), "{way}");
            }
        }
    }
}

#[tokio::test]
async fn a_target_that_may_not_be_read_is_asked_once_and_then_written() {
    let cluster = source_and_target();
    write(&cluster, "t", KCAT, 0..100).await;
    write(&cluster, "out", "murmur2", 0..100).await;
    let input = backup(&cluster).await;
    cluster
        .inject(Fault::topic_error(Api::FETCH, "out", code::TOPIC_AUTHORIZATION_FAILED).always());
    let listings = || {
        let requests = cluster.requests().into_iter();
        requests
            .filter(|request| request.api() == Api::LIST_OFFSETS)
            .count()
    };
    let before = listings();
    run(&cluster, RESTORE, &input).await.quiet();
    assert_eq!(cluster.topic("out").records().len(), 200);
    assert_eq!(
        listings() - before,
        2,
        "one for the starts, and one for the ends"
    );
}
