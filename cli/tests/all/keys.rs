//! `consume --key`.

use steady_kafka_testkit::{TestCluster, TestRecord};

use crate::exec::Desk;
use crate::run::{cluster, on};

/// Gives each of the keys `k0` to `k99` a record that holds `value`.
async fn fill(cluster: &TestCluster, partitioner: &str, value: &str) {
    let lines = String::from_iter((0..100).map(|n| format!("k{n}:{value}\n")));
    let run = on(
        cluster,
        &format!("produce -K : -X partitioner={partitioner}"),
    );
    run.fed(lines).await.quiet();
}

fn sorted(lines: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(lines.lines());
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn only_the_partition_of_the_key_is_read_whichever_client_placed_it() {
    for partitioner in ["murmur2", "consistent_random"] {
        let cluster = cluster(5);
        fill(&cluster, partitioner, "a").await;
        fill(&cluster, partitioner, "b").await;
        let ended = on(&cluster, "consume --key k7 -e --one-partition")
            .end()
            .await;
        ended.expect(0, "reading only partition");
        ended.expect(0, partitioner);
        assert_eq!(ended.stdout, "a\nb\n");
        let all = on(&cluster, "consume --key-base64 azc= -c 2");
        assert_eq!(all.end().await.quiet(), "a\nb\n");
    }
}

#[tokio::test]
async fn a_record_that_no_sample_would_see_is_found() {
    let cluster = cluster(2);
    let many = String::from_iter((0..5000).map(|n| format!("k{n}:\n")));
    on(&cluster, "produce -K :").fed(many.clone()).await.quiet();
    for index in 0..2 {
        let record = TestRecord::new(index.to_string()).with_key("stray");
        cluster.partition("t", index).append([record]);
    }
    on(&cluster, "produce -K :")
        .fed(many.repeat(2))
        .await
        .quiet();
    let printed = on(&cluster, "consume --key stray -e").end().await.quiet();
    assert_eq!(sorted(&printed), ["0", "1"]);
}

#[tokio::test]
async fn every_partition_is_read_if_older_keys_are_elsewhere() {
    let (grown, mixed) = (cluster(2), cluster(5));
    on(&grown, "produce -K :")
        .fed("k1:old\nk2:old\nk3:old\nk4:old\n")
        .await
        .quiet();
    grown.topic("t").grow_to(5);
    // So many that the newest keys all follow the one rule.
    for _ in 0..4 {
        fill(&grown, "murmur2", "new").await;
    }
    fill(&mixed, "fnv1a", "old").await;
    fill(&mixed, "murmur2", "new").await;
    for cluster in [grown, mixed] {
        let ended = on(&cluster, "consume --key k2 -e --one-partition")
            .end()
            .await;
        ended.expect(0, "reading all 5 partitions");
        assert_eq!(sorted(&ended.stdout).last(), Some(&"old"));
    }
}

#[tokio::test]
async fn a_group_passes_over_other_keys_only_if_it_is_told_to() {
    let (cluster, desk) = (cluster(1), Desk::new());
    let record = |(n, key): (usize, char)| TestRecord::new(n.to_string()).with_key(key.to_string());
    cluster
        .partition("t", 0)
        .append("abab".chars().enumerate().map(record));
    let refused = on(&cluster, "consume -G g --key a -e").end().await;
    refused.expect(2, "--commit-other-keys");

    let flags = "--key a -e --commit-other-keys";
    let printed = on(&cluster, &format!("consume -G g {flags}")).end().await;
    assert_eq!(printed.quiet(), "0\n2\n");
    let run = desk.start(&cluster, &format!("-G h {flags}"), "cat");
    assert_eq!(run.end().await.quiet(), "02");
    for group in ["g", "h"] {
        assert_eq!(cluster.group(group).committed("t"), [Some(4)]);
    }
}
