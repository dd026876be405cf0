//! Bugs that seeds have found, each told without a seed, since any change may move those.

use std::time::Duration;

use steady_kafka_client::{Assignor, Result};
use steady_kafka_consumer_group::{Consumer, Event, Start};
use steady_kafka_testkit::TestCluster;
use tokio::time::sleep;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn a_static_member_that_restarts_in_a_handover_leaves_no_partition_without_owner()
-> Result<()> {
    let cluster = TestCluster::builder().topic("t", 4).build();
    let join = async |instance: &str| {
        let builder = Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t");
        let builder = builder.assignors([Assignor::CooperativeSticky]);
        builder.instance_id(instance).join().await
    };
    let mut first = join("a").await?;
    assert!(matches!(
        first.next_event().await?,
        Some(Event::Assigned(_))
    ));
    let second = join("b").await?;
    let revoked = first.next_event().await?;
    assert!(matches!(revoked, Some(Event::Revoked(_))));
    first.control().shutdown(MINUTE);
    drop(revoked);
    first.close(MINUTE).await?;

    let successor = join("a").await?;
    sleep(MINUTE).await;
    let held = [successor, second].map(|member| member.control().health().partitions().len());
    assert_eq!(held, [2, 2]);
    Ok(())
}
