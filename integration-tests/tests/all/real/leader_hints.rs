//! What real brokers tell a client that has asked the wrong one (KIP-951, KIP-1242).

use steady_kafka::admin::{Admin, Election};
use steady_kafka::{Client, Producer, Reader, Record, ShareConsumer, TopicPartition, code};
use steady_kafka_client::internal::{self, Broker, Lane};
use steady_kafka_integration_tests::{Cluster, Fault, PATIENCE, Request, V4_4, in_time, key, soon};
use steady_kafka_protocol::BrokerId;

use super::share;
use crate::consuming::read;
use crate::sharing;

#[tokio::test]
async fn clients_that_get_no_metadata_follow_a_moved_leader_and_a_wrong_broker_says_so() {
    let kafka = Cluster::builder(V4_4).size(2).relayed().start().await;
    // The name's length tells a request about this topic from those of a handshake.
    let topic = kafka
        .topic(&"t".repeat(200))
        .assignment(&[&[1, 0]])
        .create()
        .await;
    let client = async || {
        let builder = Client::builder().bootstrap(kafka.bootstrap());
        builder.client_id("blind").connect().await.unwrap()
    };
    let producer = Producer::builder(&client().await).build().unwrap();
    let mut reader = Reader::builder(&client().await)
        .topic(&topic)
        .open()
        .await
        .unwrap();
    let sharer = ShareConsumer::builder(&client().await, "g")
        .topic(&topic)
        .join()
        .await
        .unwrap();
    let mut pass_on = async |value: u32| {
        let text = value.to_string();
        in_time("the send", producer.send(Record::to(&topic).value(&text)))
            .await
            .unwrap();
        assert_eq!(read(&mut reader, 1).await, [text]);
        let delivery = sharing::next(&sharer).await;
        assert_eq!(sharing::seen(&delivery).0, value);
        delivery.accept();
        sharer.flush().await.unwrap();
    };
    pass_on(0).await;

    let is_refresh = |request: &Request| {
        request.key == key::METADATA && request.size > 200 && request.client_id == "blind"
    };
    let relays = [kafka.relay(0), kafka.relay(1)];
    assert!(relays.iter().any(|it| it.requests().iter().any(is_refresh)));
    for relay in relays {
        relay.on_each(move |request| is_refresh(request).then_some(Fault::LoseRequest));
    }
    let sighted = share::client(&kafka).await;
    let (admin, at) = (
        Admin::new(&sighted).retry_for(PATIENCE),
        TopicPartition::new(&topic, 0),
    );
    admin
        .reassign([(at.clone(), vec![0, 1])])
        .await
        .all()
        .unwrap();
    soon("the new leader", async || {
        drop(admin.elect_leaders(Election::Preferred, [at.clone()]).await);
        kafka.leaders(&topic).await == [Some(0)]
    })
    .await;
    pass_on(1).await;

    let shared = internal::cluster(&sighted);
    let misrouted = Broker {
        id: BrokerId(0),
        ..shared.view().brokers[&BrokerId(1)].clone()
    };
    let error = shared
        .pool(Lane::Fetch)
        .connect(&misrouted)
        .await
        .unwrap_err();
    assert_eq!(error.code(), Some(code::REBOOTSTRAP_REQUIRED), "{error}");
}
