//! What a broker says between its start and the controller's first request to it.

use std::pin::pin;

use steady_kafka::{Client, Producer, Record};
use steady_kafka_integration_tests::*;
use tokio::time::timeout;

use crate::consuming::SECOND;

#[tokio::test]
async fn a_broker_that_restarts_while_the_controller_is_silent_fails_no_record() {
    // The frozen controller keeps its role for the length of its session.
    let kafka = Cluster::builder(V2_8).size(2);
    let kafka = kafka.property("zookeeper.session.timeout.ms", 60_000);
    let kafka = kafka.start().await;
    let controller = kafka.controller().await;
    let other = 1 - controller;
    kafka.topic("t").assignment(&[&[controller]]).create().await;
    kafka.terminate(other).await;
    kafka.freeze(controller);

    let send = async {
        let client = Client::builder().bootstrap(kafka.address(other));
        let client = client.property("missing.topic.timeout.ms", "500")?;
        let client = client.connect_timeout(PATIENCE).connect().await?;
        let producer = Producer::builder(&client).build()?;
        producer.send(Record::to("t").value("kept")).await
    };
    let outage = async {
        let is_uninformed = async || kafka.brokers_listed_by(other).await == Some(Vec::new());
        soon("a response that lists no brokers", is_uninformed).await;
        let mut send = pin!(send);
        let early = timeout(2 * SECOND, &mut send).await;
        assert!(early.is_err(), "{early:?}");
        kafka.thaw(controller);
        in_time("the record", send).await.unwrap();
    };
    tokio::join!(kafka.restart(other), outage);
    assert_eq!(kafka.kcat().values("t").await, ["kept"]);
}
