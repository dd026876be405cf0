//! "Finding a record".

use steady_kafka_testkit::{TestCluster, TestRecord};

use super::Section;

pub async fn scenario(section: &mut Section) {
    let cluster = TestCluster::builder().topic("orders", 4).listen(0).build();
    section.replace("localhost:9092", cluster.bootstrap());
    let stamped =
        |value: &'static str, millis| TestRecord::new(value).with_timestamp_millis(millis);
    let ago = |minutes: i64| cluster.now_millis() - minutes * 60_000;
    cluster.partition("orders", 3).append([
        stamped("in March", 1_709_300_000_000),
        stamped("too early", ago(150)),
        stamped("lately", ago(100)),
        stamped("too late", ago(80)),
    ]);
    let scene = "seq 100 | sed 's/.*/o-&:paid/' | steady produce -b localhost:9092 -t orders -K :";
    section.shell(scene).end().await.quiet();

    let by_key = section.run("--key").await.quiet();
    assert!(by_key.ends_with(" paid\n") && by_key.lines().count() == 1);
    let by_time = section.run("--since").await.quiet();
    assert_eq!(by_time, "lately\n2024-03-01T13:33:20.000Z 3 0 in March\n");
    let by_offset = section.run("-o 1..3").await.quiet();
    assert!(by_offset.contains("too early") && by_offset.lines().count() == 2);
    section.run("value.bin").await.quiet();
    assert_eq!(
        std::fs::read(section.folder().join("value.bin")).unwrap(),
        b"lately"
    );
}
