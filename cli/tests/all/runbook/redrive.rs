//! "Re-drive".

use steady_kafka_testkit::TestCluster;

use super::Section;

pub async fn scenario(section: &mut Section) {
    let cluster = TestCluster::builder().topic("orders", 1);
    let cluster = cluster.topic("orders.dead", 1).listen(0).build();
    section.replace("localhost:9092", cluster.bootstrap());
    cluster.partition("orders", 0).append(["good", "bad"]);
    let scene = "steady consume -b localhost:9092 -t orders -G billing -e --attempts 1 \
                 --dead-letter orders.dead --exec 'grep -q good'";
    section.shell(scene).end().await.expect(0, "");
    let orders = || cluster.topic("orders").committed_values();

    let reasons = section.run("consume").await.quiet();
    assert!(reasons.contains("billing"), "{reasons}");
    section.run("redrive").await.expect(0, "Would send 1");
    assert_eq!(orders(), ["good", "bad"]);
    section.run("--execute").await.expect(0, "Sent 1");
    assert_eq!(orders(), ["good", "bad", "bad"]);
}
