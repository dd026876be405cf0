//! `steady bench`.

use serde_json::Value;
use steady_kafka_testkit::TestCluster;

use crate::run::{Ended, cluster, on};

async fn produce(cluster: &TestCluster, flags: &str) -> Ended {
    let arguments = format!("bench produce --payload /dev/stdin {flags}");
    on(cluster, &arguments).fed("a\nbb\nccc\n").await
}

fn result(ended: Ended) -> Value {
    serde_json::from_str(&ended.quiet()).unwrap()
}

#[tokio::test]
async fn values_and_keys_go_round_and_are_counted_both_ways() {
    let cluster = cluster(1);
    let sent = result(produce(&cluster, "--records 3000 --keys 2 -z lz4").await);
    assert!(
        sent["records"] == 3000 && sent["bytes"] == 6000 && sent["seconds"].is_f64(),
        "{sent}"
    );
    let first = on(&cluster, "consume -c 4 -f %k=%s,").end().await.quiet();
    assert_eq!(first, "key-0=a,key-1=bb,key-0=ccc,key-1=a,");

    for flags in ["", "-G g", "-G r --runner"] {
        let read = result(
            on(&cluster, &format!("bench consume --records 301 {flags}"))
                .end()
                .await,
        );
        assert!(read["records"] == 301 && read["bytes"] == 601, "{read}");
    }
    for group in ["g", "r"] {
        assert_eq!(cluster.group(group).committed("t"), [Some(301)]);
    }
}

#[tokio::test]
async fn tasks_send_the_same_records_as_one_loop() {
    let cluster = cluster(3);
    let sent = result(produce(&cluster, "--records 3000 --keys 2 --tasks 7").await);
    assert!(sent["records"] == 3000 && sent["bytes"] == 6000, "{sent}");
    let read = on(&cluster, "consume -e -f %k=%s,").end().await.quiet();
    for pair in ["key-0=a,", "key-1=a,", "key-0=bb,", "key-1=ccc,"] {
        assert_eq!(read.matches(pair).count(), 500, "{pair}");
    }
}

#[tokio::test]
async fn a_paced_run_gives_latencies() {
    let cluster = cluster(2);
    let sent = result(produce(&cluster, "--records 600 --rate 5000").await);
    assert!(sent["p50_ms"].as_f64().unwrap() <= sent["p99_ms"].as_f64().unwrap());
    assert_eq!(cluster.topic("t").records().len(), 600);
}

#[tokio::test]
async fn a_rate_that_cannot_be_met_shows_in_the_result() {
    let cluster = cluster(1);
    let sent = result(produce(&cluster, "--records 600 --rate 4000000000").await);
    assert!(sent["behind_ms"].as_f64().unwrap() > 0.0, "{sent}");
}

#[tokio::test]
async fn a_run_whose_records_fail_prints_no_result() {
    let cluster = cluster(1);
    cluster.topic("t").set_config("max.message.bytes", 10);
    let ended = produce(&cluster, "--records 3").await;
    assert_eq!((ended.code, &*ended.stdout), (1, ""), "{ended:?}");
}
