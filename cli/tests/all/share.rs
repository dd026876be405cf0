//! `consume --share`, on a real broker and on the embedded cluster.

use steady_kafka_integration_tests::{Cluster, V4_4, unique};
use steady_kafka_testkit::Release;
use tempfile::TempDir;

use crate::run::{Run, cluster, command, numbers, on};

/// The arguments that read a new topic of `count` records in a new group.
async fn queue(count: usize) -> String {
    let kafka = Cluster::shared(V4_4).await;
    let group = unique("cli");
    let topic = kafka.fresh_topic("cli", 1).await;
    kafka
        .kcat()
        .produce(&topic, numbers(0..count).lines())
        .await;
    format!(
        "consume -b {} -t {topic} -G {group} --share",
        kafka.bootstrap()
    )
}

#[tokio::test]
async fn what_one_run_has_printed_the_next_does_not() {
    let queue = queue(50).await;
    for range in [0..20, 20..50] {
        let ended = Run::start(&format!("{queue} -c {}", range.len()))
            .end()
            .await;
        ended.expect(0, "");
        assert_eq!(ended.stdout, numbers(range));
    }
}

#[tokio::test]
async fn only_a_new_group_starts_where_it_is_told_to() {
    let queue = queue(10).await;
    let run = async |flags| Run::start(&format!("{queue} {flags} -c 1")).end().await;
    run("-o stored").await.expect(1, "no start offsets");
    run("-o 11").await.expect(1, "has no offset 11");
    assert_eq!(run("-o -4").await.stdout, "6\n");
    assert_eq!(run("-o beginning").await.stdout, "7\n");
    assert_eq!(run("-o stored").await.stdout, "8\n");
}

#[tokio::test]
async fn a_failing_command_is_tried_past_the_delivery_limit_and_then_rejected() {
    let (queue, dir) = (queue(3).await, TempDir::new().unwrap());
    let script = r#"echo "$(cat)" >> tried; [ "$KAFKA_OFFSET" != 0 ]"#;
    let mut run = command(&format!("{queue} -c 2 --attempts 6 --concurrency 1"));
    run.args(["--exec", script]).current_dir(dir.path());
    let ended = Run::of(&mut run).end().await;
    ended.expect(0, "rejected after attempt 6");
    let tried = std::fs::read_to_string(dir.path().join("tried")).unwrap();
    assert_eq!(tried, "0\n".repeat(6) + "1\n");
    assert_eq!(
        Run::start(&format!("{queue} -c 1")).end().await.stdout,
        "2\n"
    );
}

#[tokio::test]
async fn the_embedded_cluster_serves_a_share_group() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(numbers(0..50).lines());
    for range in [0..20, 20..50] {
        let flags = format!("consume -G g --share -c {}", range.len());
        let ended = on(&cluster, &flags).end().await;
        ended.expect(0, "");
        assert_eq!(ended.stdout, numbers(range));
    }
    assert_eq!(cluster.share_group("g").backlog("t"), 0);
}

#[tokio::test]
async fn what_a_share_group_cannot_do_is_refused() {
    let cluster = cluster(1);
    cluster.broker(0).restart_as(Release::V2_8);
    for (flags, code, cause) in [
        ("--share", 2, "--group"),
        ("-G g --keep-group-config", 2, "--share"),
        ("--share -G g -e", 2, "cannot be used with"),
        (
            "--share -G g --exec true --order key",
            2,
            "cannot be used with",
        ),
        ("--share -G g -t ^t", 2, "no topic pattern"),
        ("--share -G g", 1, "need Kafka 4.2"),
    ] {
        let ended = on(&cluster, &format!("consume {flags}")).end().await;
        ended.expect(code, cause);
    }
}

#[tokio::test]
async fn exit_75_spends_none_of_a_shared_record_s_attempts() {
    let (queue, dir) = (queue(1).await, TempDir::new().unwrap());
    let script =
        "echo $KAFKA_ATTEMPT; echo >> tried; test $(wc -l < tried) -gt 2 || exit 75; false";
    let mut run = command(&format!("{queue} -c 1 --attempts 2"));
    run.args(["--exec", script]).current_dir(dir.path());
    let ended = Run::of(&mut run).end().await;
    ended.expect(0, "rejected after attempt 2");
    assert_eq!(ended.stdout, "1\n1\n1\n2\n");
}
