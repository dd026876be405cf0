//! A producer under a real broker's quota.

use std::time::Duration;

use steady_kafka::admin::{Admin, QuotaEntity};
use steady_kafka::*;
use steady_kafka_integration_tests::*;

#[tokio::test]
async fn a_throttled_producer_names_the_quota() {
    let (kafka, id) = (Cluster::shared(V4_4).await, unique("throttled"));
    let topic = kafka.fresh_topic("quota", 1).await;
    let client = Client::builder().bootstrap(kafka.bootstrap());
    let client = client.client_id(&id).connect().await.unwrap();
    let entity = QuotaEntity::new().client_id(Some(&id));
    let quota = [(entity, "producer_byte_rate", Some(20_000.0))];
    Admin::new(&client).alter_quotas(quota).await.all().unwrap();

    let (producer, value) = (
        Producer::builder(&client).build().unwrap(),
        "x".repeat(100_000),
    );
    // The quota takes a moment to come into force, so records keep coming until it has.
    soon("the quota to be named", async || {
        for _ in 0..5 {
            let _ = producer.try_enqueue(Record::to(&topic).value(&value));
        }
        let health = producer.health();
        let throttled = health
            .problems()
            .iter()
            .find(|p| p.kind() == ProblemKind::Throttled);
        throttled.is_some_and(|problem| {
            assert_eq!(
                (health.problems().len(), problem.cause().broker()),
                (1, Some(0))
            );
            problem.to_string().contains("producer_byte_rate")
        })
    })
    .await;
    let error = producer.close(Duration::ZERO).await.unwrap_err();
    assert!(error.to_string().contains("quota"), "{error}");
}
