//! "Leaving a cluster".

use steady_kafka_testkit::{TestCluster, TestRecord};

use super::Section;

pub async fn scenario(section: &mut Section) {
    let old = TestCluster::builder().topic("orders", 6).listen(0).build();
    let new = TestCluster::builder().listen(0).build();
    new.set_cluster_id("new");
    section.replace("old:9092", old.bootstrap());
    section.replace("new:9092", new.bootstrap());
    let orders = ["a", "b"].map(|value| TestRecord::new(value).with_key("k"));
    old.partition("orders", 4).append(orders);
    let copied = || new.partition("orders", 4).committed_records().len();

    section.run("topics create").await.quiet();
    section.run("copy").await.quiet();
    assert_eq!(copied(), 2);

    old.partition("orders", 4).append(["late"]);
    let compared = section.run("cmp").await.quiet();
    assert_eq!((&*compared, copied()), ("the same\n", 3));

    let drain = "steady consume -b old:9092 -t orders -G billing -e";
    section.shell(drain).end().await.quiet();
    section.run("groups reset").await.expect(0, "");
    let ends = new.topic("orders").end_offsets().into_iter().map(Some);
    assert!(ends.eq(new.group("billing").committed("orders")));
}
