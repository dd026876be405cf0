//! "Lag".

use steady_kafka_testkit::TestCluster;

use super::Section;

pub async fn scenario(section: &mut Section) {
    let cluster = TestCluster::builder().topic("orders", 1).listen(0).build();
    section.replace("localhost:9092", cluster.bootstrap());
    let scene = "seq 10 | steady produce -b localhost:9092 -t orders
                 steady consume -b localhost:9092 -t orders -G billing -c 3";
    section.shell(scene).end().await.quiet();

    let table = section.run("groups describe").await.quiet();
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace().take(5));
    assert_eq!(row, ["orders", "0", "3", "10", "7"]);
}
