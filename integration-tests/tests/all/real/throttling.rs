//! How real brokers enforce each kind of quota, and what a connection makes of it.

use std::time::Duration;

use steady_kafka::admin::{Admin, NewTopic, QuotaEntity};
use steady_kafka::{Client, ProblemKind, Producer, Reader, Record, code};
use steady_kafka_client::internal::{self, Lane};
use steady_kafka_integration_tests::{Cluster, V1_1, V2_3, V4_4, in_time, soon, unique};
use steady_kafka_protocol::messages::MetadataRequest;
use tokio::time::Instant;

/// A client of the shared 4.4 broker, with an id of its own that has this quota.
async fn limited(quota: &str, limit: f64) -> Client {
    let (kafka, id) = (Cluster::shared(V4_4).await, unique("limited"));
    let builder = Client::builder().bootstrap(kafka.bootstrap());
    let admin = Admin::new(&builder.clone().connect().await.unwrap());
    let entity = QuotaEntity::new().client_id(Some(&id));
    let altered = admin.alter_quotas([(entity, quota, Some(limit))]).await;
    altered.all().unwrap();
    builder.client_id(id).connect().await.unwrap()
}

#[tokio::test]
async fn the_controller_mutation_quota_is_named_with_its_time() {
    // The first topic is allowed, and overdraws the quota by a quarter of an hour.
    let client = limited("controller_mutation_rate", 0.001).await;
    let mut refused = None;
    soon("the quota to take effect", async || {
        // A new handle has connections that have not heard of the quota yet.
        let admin = Admin::new(&client).retry_for(Duration::ZERO);
        let topic = NewTopic::new(unique("mutation"));
        refused = admin.create_topics([topic]).await.all().err();
        refused.is_some()
    })
    .await;
    let error = refused.unwrap();
    assert_eq!(error.code(), Some(code::THROTTLING_QUOTA_EXCEEDED));
    assert!(
        error.to_string().contains("controller_mutation_rate"),
        "{error}"
    );
}

#[tokio::test]
async fn the_request_quota_is_recorded_on_the_connection_and_obeyed() {
    let client = limited("request_percentage", 0.01).await;
    let cluster = internal::cluster(&client);
    let broker = cluster.view().brokers.values().next().unwrap().clone();
    let pool = cluster.pool(Lane::General);
    let connection = pool.connect(&broker).await.unwrap();
    let request = MetadataRequest::default();
    let throttle = in_time("a throttle", async {
        loop {
            connection.call(&request).await.unwrap();
            if let Some(throttle) = connection.throttle(Instant::now()) {
                break throttle;
            }
        }
    })
    .await;
    assert_eq!(throttle.finding().kind, ProblemKind::Throttled);
    assert!(throttle.time() <= Duration::from_secs(1));
    connection.call(&request).await.unwrap();
    assert!(Instant::now() >= throttle.until());
}

#[tokio::test]
async fn a_fetch_that_an_old_broker_delays_past_the_request_timeout_arrives() {
    // With a window of one second, 300 kB are delayed by about 5 s at every attempt.
    let kafka = Cluster::builder(V1_1)
        .property("quota.consumer.default", 50_000)
        .property("quota.window.num", 2);
    let kafka = kafka.start().await;
    let topic = kafka.fresh_topic("delayed", 1).await;
    kafka.kcat().produce(&topic, ["x".repeat(300_000)]).await;
    let builder = Client::builder().bootstrap(kafka.bootstrap());
    let builder = builder.request_timeout(Duration::from_secs(2));
    let client = builder.connect().await.unwrap();
    let mut reader = Reader::builder(&client).topic(&topic).open().await.unwrap();
    let message = in_time("the record", reader.recv()).await.unwrap().unwrap();
    assert_eq!(message.value().unwrap().len(), 300_000);
}

/// Before 2.6 a broker does not cut a fetch down to the quota, and refuses it whole at every attempt.
#[tokio::test]
async fn fetches_shrink_until_a_broker_that_refuses_them_whole_serves_them() {
    let kafka = Cluster::builder(V2_3).property("quota.consumer.default", 100_000);
    let kafka = kafka.start().await;
    let topic = kafka.fresh_topic("refused", 1).await;
    let client = Client::builder().bootstrap(kafka.bootstrap());
    let client = client.connect().await.unwrap();
    let producer = Producer::builder(&client).build().unwrap();
    for _ in 0..60 {
        let record = Record::to(&topic).value(&[0u8; 50_000]);
        producer.send(record).await.unwrap();
    }
    // Half as much again as one window of the quota holds.
    let mut reader = Reader::builder(&client).topic(&topic).open().await.unwrap();
    for offset in 0..30 {
        let message = in_time("a record", reader.recv()).await.unwrap().unwrap();
        assert_eq!(message.offset(), offset);
    }
}
