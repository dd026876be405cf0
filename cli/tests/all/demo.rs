//! `steady demo`.

use steady_kafka_integration_tests::{AnyCluster, CLUSTER_VARIABLE, Cluster, V0_9, soon};
use steady_kafka_testkit::{Api, Fault};

use crate::run::{Run, cluster, command, on};

#[tokio::test]
async fn it_needs_nothing_and_shows_each_outage() {
    let story = Run::start("demo").end().await.quiet();
    assert_eq!(story.matches("\nOutage ").count(), 4, "{story}");
    assert_eq!(story.matches("\n  ok ").count(), 6, "{story}");
    assert!(
        story.contains("0 lost") && story.contains("__consumer_offsets"),
        "{story}"
    );
}

#[tokio::test]
async fn it_deletes_what_it_made_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let ended = Run::of(command("demo").env(CLUSTER_VARIABLE, kafka.locator()))
            .end()
            .await;
        assert!(
            ended.code == 0 && ended.stdout.contains("0 lost"),
            "{ended:?}"
        );
        let mut words = ended.stdout.split([' ', ',', '\n']);
        let name = words.find(|word| word.starts_with("steady-demo-")).unwrap();
        soon("its topic and its group to go", async || {
            kafka.admin().describe_topics([name]).await.all().is_err()
                && kafka.admin().describe_groups([name]).await.all().is_err()
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn its_group_is_deleted_although_the_member_is_slow_to_leave() {
    const NON_EMPTY_GROUP: i16 = 68;
    let cluster = cluster(1);
    cluster.inject(Fault::error(Api::DELETE_GROUPS, NON_EMPTY_GROUP).times(2));
    on(&cluster, "demo").end().await.expect(0, "");
    let list = format!("groups list --json -b {}", cluster.bootstrap());
    assert_eq!(Run::start(&list).end().await.quiet(), "");
    assert_eq!(cluster.pending_faults(), 0);
}

#[tokio::test]
async fn a_broker_that_cannot_create_topics_needs_one_named() {
    let kafka = Cluster::shared(V0_9).await;
    let topic = kafka.fresh_topic("demo", 2).await;
    let demo = format!("demo -b {}", kafka.bootstrap());
    Run::start(&demo).end().await.expect(1, "-t");
    let ended = Run::start(&format!("{demo} -t {topic}")).end().await;
    ended.expect(0, "idempoten");
}
