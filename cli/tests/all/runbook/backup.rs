//! "Backup and restore".

use steady_kafka_testkit::{TestCluster, TestRecord};

use super::Section;

pub async fn scenario(section: &mut Section) {
    let cluster = TestCluster::builder().topic("orders", 6).listen(0).build();
    section.replace("localhost:9092", cluster.bootstrap());
    let binary = TestRecord::new(&b"\xff\n"[..]).with_header("h", "v");
    cluster
        .partition("orders", 1)
        .append([binary, TestRecord::default().with_key("gone")]);
    cluster.partition("orders", 5).append(["a", "b"]);

    section.run("> orders.jsonl").await.quiet();
    section.run("< orders.jsonl").await.quiet();
    for index in 0..6 {
        let [original, restored] =
            ["orders", "orders-restored"].map(|it| cluster.partition(it, index));
        assert_eq!(restored.records(), original.records());
    }
}
