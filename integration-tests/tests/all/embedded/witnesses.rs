//! Other people's clients work against the embedded cluster on loopback.

use steady_kafka_integration_tests::*;
use steady_kafka_testkit::{Release, TestCluster, TestRecord};

async fn kcat_works(release: Release, version: Version, codecs: &[&str]) {
    let cluster = TestCluster::builder()
        .brokers(3)
        .release(release)
        .topic("t", 2)
        .listen(0)
        .build();
    let kcat = || Kcat::new(&cluster.bootstrap(), version);
    let mut sent = Vec::new();
    for codec in codecs {
        // Long enough to be worth compressing.
        let lines = ["a", "b", "c"].map(|letter| format!("{codec} {}", letter.repeat(200)));
        kcat()
            .args(["-p", "1", "-z", codec])
            .produce("t", &lines)
            .await;
        sent.extend(lines);
    }
    cluster.partition("t", 1).append(["direct"]);
    sent.push("direct".to_owned());
    assert_eq!(cluster.partition("t", 1).values(), sent);

    let records = kcat().consume("t").await;
    let seen: Vec<_> = records
        .into_iter()
        .map(|record| (record.offset, record.value.unwrap()))
        .collect();
    assert_eq!(seen, (0..).zip(sent.clone()).collect::<Vec<_>>());

    let lines = kcat()
        .run(
            &["-G", "g", "-eq", "-X", "auto.offset.reset=earliest", "t"],
            b"",
        )
        .await;
    assert_eq!(
        String::from_utf8(lines)
            .unwrap()
            .lines()
            .collect::<Vec<_>>(),
        sent
    );
    assert_eq!(
        cluster.group("g").committed("t")[1],
        Some(sent.len() as i64)
    );
    assert_eq!(cluster.misunderstood(), [""; 0]);
}

#[tokio::test]
async fn kcat_produces_and_consumes_in_the_old_formats() {
    let codecs = ["none", "gzip", "snappy", "lz4"];
    kcat_works(Release::V0_9, V0_9, &codecs).await;
    kcat_works(Release::V0_10_2, V0_10_2, &codecs).await;
}

#[tokio::test]
async fn kcat_produces_and_consumes_in_format_2() {
    kcat_works(Release::V0_11, V0_11, &["none", "lz4"]).await;
    kcat_works(Release::V2_8, V2_8, &["gzip", "zstd"]).await;
    kcat_works(Release::V4_4, V4_4, &["none", "gzip", "snappy", "zstd"]).await;
}

#[tokio::test]
async fn keys_headers_timestamps_and_tombstones_reach_kcat() {
    let cluster = TestCluster::builder().topic("t", 1).listen(0).build();
    cluster.partition("t", 0).append([TestRecord::default()
        .with_key("k")
        .with_header("h", "1")
        .with_timestamp_millis(7)]);
    let expected = KcatRecord {
        partition: 0,
        offset: 0,
        timestamp: Some(7),
        key: Some("k".into()),
        value: None,
        headers: vec![("h".into(), Some("1".into()))],
    };
    assert_eq!(
        Kcat::new(&cluster.bootstrap(), V4_4).consume("t").await,
        [expected]
    );
}

#[tokio::test]
async fn apaches_console_tools_produce_and_consume() {
    for (release, version) in [(Release::V0_9, V0_9), (Release::V4_4, V4_4)] {
        let cluster = TestCluster::builder()
            .brokers(3)
            .release(release)
            .topic("t", 1)
            .listen(0)
            .build();
        let console = Console::new(&cluster.bootstrap(), version);
        console.produce("t", ["one", "two"]).await;
        assert_eq!(cluster.partition("t", 0).values(), ["one", "two"]);
        assert_eq!(console.consume("t", 2).await, ["one", "two"]);
        assert_eq!(cluster.misunderstood(), [""; 0]);
    }
}
