//! "Lag": one partition is stuck on a record, and another waits behind a transaction.

use serde_json::Value;
use steady_kafka_integration_tests::{Cluster, V4_4, soon, unique};

use super::Section;
use crate::run::Run;
use crate::tmux::Terminal;

pub async fn scenario(section: &mut Section) {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, group) = (kafka.fresh_topic("lag", 2).await, unique("lag"));
    let (address, id) = (kafka.bootstrap(), unique("open"));
    section.replace("localhost:9092", &address);
    section.replace("orders", &topic);
    section.replace("billing", &group);
    section.replace("checkout-1", &id);
    let scene = "{ seq 17; echo bad; seq 99; } | steady produce -b localhost:9092 -t orders -p 1";
    section.shell(scene).end().await.quiet();
    let flags = format!("--transactional-id {id} -X transaction.timeout.ms=600000");
    let mut writer = Run::start(&format!("produce -b {address} -t {topic} -p 0 {flags}"));
    writer.write("open\n").await;
    let script = r#"exec steady consume -b localhost:9092 -t orders -G billing --exec '[ "$(cat)" != bad ]'"#;
    let member = section.shell(script);
    soon("the group to be held up", async || {
        kafka.committed(&group, &topic).await == [Some(0), Some(17)]
            && kafka.end_offsets(&topic).await[0] == 1
    })
    .await;

    let terminal = Terminal::start(&section.take("steady top"));
    let report = section.run("steady doctor").await.quiet();
    let says = |words: [&str; 2]| {
        report
            .lines()
            .any(|it| words.iter().all(|word| it.contains(word)))
    };
    assert!(
        says(["is stuck", "partition 1 (offset 17, lag 100"]),
        "{report}"
    );
    assert!(
        says(["open transaction", &format!("transactional id {id:?}")]),
        "{report}"
    );
    terminal.shows(&[&group, "stuck", "101"]).await;
    drop(terminal);

    let rows = section.run("groups describe").await.quiet();
    let lag = |row| serde_json::from_str::<Value>(row).unwrap()["lag"].take();
    assert_eq!(Vec::from_iter(rows.lines().map(lag)), [1, 100]);

    let record = section.run("steady consume").await.quiet();
    assert_eq!(
        serde_json::from_str::<Value>(&record).unwrap()["value"],
        "bad"
    );

    member.signal(rustix::process::Signal::TERM);
    member.end().await.expect(0, "");
    section.run("groups reset").await.expect(0, "");
    assert_eq!(kafka.committed(&group, &topic).await, [Some(0), Some(18)]);

    section.run("transactions abort").await.expect(0, "");
    soon("the transaction to end", async || {
        kafka.stable_offsets(&topic).await[0] == 2
    })
    .await;
}
