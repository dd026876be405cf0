//! The command on the oldest and newest real brokers, with kcat at the other end.

use steady_kafka_integration_tests::{Cluster, V0_9, V4_4, unique};

use crate::run::{Run, numbers};

#[tokio::test]
async fn kcat_reads_what_it_wrote_and_a_group_resumes_where_it_stopped() {
    for version in [V0_9, V4_4] {
        let kafka = Cluster::shared(version).await;
        let (topic, group) = (kafka.fresh_topic("cli", 1).await, unique("cli"));
        let start =
            |flags: &str| Run::start(&format!("{flags} -b {} -t {topic}", kafka.bootstrap()));

        start("produce -z gzip")
            .fed(numbers(0..500))
            .await
            .expect(0, "");
        assert!(
            kafka
                .kcat()
                .values(&topic)
                .await
                .iter()
                .eq(numbers(0..500).lines())
        );
        kafka
            .kcat()
            .produce(&topic, numbers(500..1000).lines())
            .await;

        for (flags, range) in [("-c 300", 0..300), ("-e", 300..1000)] {
            let ended = start(&format!("consume -G {group} {flags}")).end().await;
            ended.expect(0, "");
            assert_eq!(
                kafka.committed(&group, &topic).await,
                [Some(range.end as i64)]
            );
            assert_eq!(ended.stdout, numbers(range));
        }
    }
}

#[tokio::test]
async fn a_format_prints_what_kcat_prints() {
    let kafka = Cluster::shared(V4_4).await;
    let topic = kafka.fresh_topic("cli", 1).await;
    let start = |flags: &str| Run::start(&format!("{flags} -b {} -t {topic}", kafka.bootstrap()));
    start("produce -K : -Z -H a=b -H none")
        .fed("k:é\nk:\n:v\n")
        .await
        .expect(0, "");

    let format = r"%t|%p|%o|%T|%k|%s|%K|%S|%h|%%\t\x41\n";
    let theirs = kafka
        .kcat()
        .run(&["-C", "-eq", "-t", &topic, "-f", format], b"")
        .await;
    let ours = start(&format!("consume -e -f {format}")).end().await;
    ours.expect(0, "");
    assert_eq!(ours.stdout.lines().count(), 3);
    assert_eq!(ours.stdout, String::from_utf8(theirs).unwrap());
}

#[tokio::test]
async fn delimiters_keys_and_counts_mean_what_they_mean_to_kcat() {
    let kafka = Cluster::shared(V4_4).await;
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("input");
    std::fs::write(&path, "a=1\n;;no key;;b=;;c=3;;left out").unwrap();
    let sending = format!("-D ;; -K = -k fixed -Z -p -1 -c 4 -l {}", path.display());
    let (ours, theirs) = (
        kafka.fresh_topic("cli", 1).await,
        kafka.fresh_topic("cli", 1).await,
    );
    let kcat = async |words: String| {
        kafka
            .kcat()
            .run(&Vec::from_iter(words.split(' ')), b"")
            .await
    };
    let steady = |words: String| Run::start(&format!("{words} -b {}", kafka.bootstrap())).end();
    kcat(format!("-P -t {theirs} {sending}")).await;
    steady(format!("produce -t {ours} {sending}"))
        .await
        .expect(0, "");

    for flags in [r"-K \t -D || -Z -u -p -1", "-K , -f %k%R%s -o 1 -c 1"] {
        let expected = kcat(format!("-C -eq -t {theirs} {flags}")).await;
        let ended = steady(format!("consume -e -t {ours} {flags}")).await;
        assert!(ended.stdout.contains("fixed"), "{ended:?}");
        assert_eq!(ended.stdout, String::from_utf8(expected).unwrap());
    }
}

#[tokio::test]
async fn a_record_that_the_broker_refuses_fails_alone() {
    let kafka = Cluster::shared(V4_4).await;
    let topic = kafka
        .topic(&unique("cli"))
        .config("max.message.bytes", 1000)
        .create()
        .await;
    let run = Run::start(&format!("produce -b {} -t {topic}", kafka.bootstrap()));
    run.fed(format!("a\n{}\nb\n", "x".repeat(2000)))
        .await
        .expect(1, "line 2 not stored");
    assert_eq!(kafka.kcat().values(&topic).await, ["a", "b"]);
}
