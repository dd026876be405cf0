//! A real broker that hangs up on large requests as Azure Event Hubs does, and `acks=1`.

use std::time::Duration;

use futures::future::join_all;
use steady_kafka::*;
use steady_kafka_integration_tests::*;

#[tokio::test]
async fn by_default_only_a_record_above_the_request_limit_fails() {
    let kafka = Cluster::builder(V4_4).property("socket.request.max.bytes", 1_046_528);
    let kafka = kafka.start().await;
    let client = Client::builder().bootstrap(kafka.bootstrap()).connect();
    let producer = Producer::builder(&client.await.unwrap()).build().unwrap();

    let (topic, value) = (kafka.fresh_topic("flood", 32).await, "x".repeat(1000));
    for n in 0..30_000 {
        let record = Record::to(&topic).partition(n % 32).value(&value);
        producer.enqueue(record).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert!(!kafka.log(0).contains("InvalidReceiveException"));

    let (topic, large) = (kafka.fresh_topic("large", 1).await, "x".repeat(1_100_000));
    producer
        .send(Record::to(&topic).value("before"))
        .await
        .unwrap();
    let sends =
        [&large, "after"].map(|value| producer.try_enqueue(Record::to(&topic).value(value)));
    let results = join_all(sends.map(Result::unwrap)).await;
    assert_eq!(results[0].as_ref().unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(kafka.kcat().values(&topic).await, ["before", "after"]);
}

/// The one broker is too few for `min.insync.replicas`, which only `acks=all` checks.
#[tokio::test]
async fn leader_only_acks_reach_the_broker_except_in_a_transaction() {
    for version in [V0_9, V2_8] {
        let kafka = Cluster::shared(version).await;
        let topic = kafka
            .topic(&unique("alone"))
            .config("min.insync.replicas", 2)
            .create()
            .await;
        let client = Client::builder().bootstrap(kafka.bootstrap()).connect();
        let builder = Producer::builder(&client.await.unwrap()).unsafe_leader_only_acks(true);
        let record = Record::to(&topic).value("a");
        let stored = builder
            .clone()
            .build()
            .unwrap()
            .send(record.clone())
            .await
            .unwrap();
        assert_eq!((stored.acks(), stored.offset()), (Acks::Leader, Some(0)));

        if version > V0_9 {
            let builder = builder.delivery_timeout(Duration::from_secs(4));
            let mut producer = builder.transactional(unique("id")).await.unwrap();
            let transaction = producer.begin().await.unwrap();
            let error = transaction.send(record).await.unwrap_err();
            assert_eq!(error.code(), Some(code::NOT_ENOUGH_REPLICAS), "{error}");
        }
    }
}
