//! `steady demo`.

use steady_kafka_integration_tests::{Cluster, V0_9, V4_4};

use crate::run::Run;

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
async fn on_real_brokers_it_deletes_the_topic_that_it_made() {
    let kafka = Cluster::shared(V4_4).await;
    let ended = Run::start(&format!("demo -b {}", kafka.bootstrap()))
        .end()
        .await;
    assert!(
        ended.code == 0 && ended.stdout.contains("0 lost"),
        "{ended:?}"
    );
    steady_kafka_integration_tests::soon("the topic to go", async || {
        !kafka
            .topics()
            .await
            .iter()
            .any(|topic| topic.starts_with("steady-demo"))
    })
    .await;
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
