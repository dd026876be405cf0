//! What each handle says when only the bootstrap address can be reached.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, pending, ready};
use steady_kafka::admin::{Admin, OffsetAt};
use steady_kafka::doctor::Doctor;
use steady_kafka::{ClientBuilder, Consumer, Producer, Reader, Record, Start, TopicPartition};
use steady_kafka_client::simulation::{self, Address, Network, Stream};
use steady_kafka_testkit::TestCluster;
use tokio::time::{sleep, timeout};

const HINT: &str = "advertised.listeners";
const SOON: Duration = Duration::from_secs(15);

/// Lets only the address `front` through, which leads to `broker`.
struct Firewall {
    network: Arc<dyn Network>,
    broker: Address,
    drops_packets: bool,
}

impl Network for Firewall {
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        match &*address.host {
            "front" => self.network.connect(&self.broker),
            _ if self.drops_packets => Box::pin(pending()),
            _ => Box::pin(ready(Err(io::ErrorKind::ConnectionRefused.into()))),
        }
    }
}

fn behind_firewall(cluster: &TestCluster, drops_packets: bool) -> ClientBuilder {
    let broker = Address::parse_list(&cluster.bootstrap()).unwrap().remove(0);
    let firewall = |network| Firewall {
        network,
        broker,
        drops_packets,
    };
    simulation::wrap_network(cluster.client_builder(), firewall).bootstrap("front")
}

#[tokio::test(start_paused = true)]
async fn every_handle_names_advertised_listeners() {
    let mut wrong = Vec::new();
    for drops_packets in [false, true] {
        let cluster = TestCluster::builder().brokers(1).topic("t", 1).build();
        let settings = behind_firewall(&cluster, drops_packets);
        let client = settings.clone().connect().await.unwrap();
        let mut expect = |what: &str, said: String| {
            if !said.contains(HINT) {
                wrong.push(format!("{what}, dropping {drops_packets}: {said}"));
            }
        };

        let producer = Producer::builder(&client)
            .delivery_timeout(SOON)
            .build()
            .unwrap();
        let health = async {
            sleep(SOON - Duration::from_secs(1)).await;
            producer.health()
        };
        let (sent, health) = tokio::join!(producer.send(Record::to("t").value("a")), health);
        expect("send", format!("{sent:?}"));
        expect("a producer's health", format!("{:?}", health.problems()));

        let mut reader = Reader::builder(&client).topic("t").open().await.unwrap();
        assert!(timeout(SOON, reader.recv()).await.is_err());
        expect(
            "a reader's health",
            format!("{:?}", reader.control().health()),
        );
        expect("recv", format!("{:?}", reader.recv().await.err()));

        let joining = Consumer::builder(&client, "g", Start::Earliest)
            .topic("t")
            .join();
        expect("join", format!("{:?}", joining.await.err()));
        let starting = Producer::builder(&client).transactional("x");
        expect("transactional", format!("{:?}", starting.await.err()));
        let end = (TopicPartition::new("t", 0), OffsetAt::End);
        expect(
            "admin",
            format!("{:?}", Admin::new(&client).list_offsets([end]).await.all()),
        );
        let report = Doctor::new(settings).run().await.unwrap();
        expect("the doctor", format!("{:?}", report.require_no_failure()));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test(start_paused = true)]
async fn an_address_that_has_worked_is_not_blamed_for_an_outage() {
    let cluster = TestCluster::builder().brokers(1).topic("t", 1).build();
    let settings = cluster.client_builder().bootstrap("front");
    let client = settings
        .rewrite_address("front", cluster.bootstrap())
        .connect()
        .await
        .unwrap();
    let producer = Producer::builder(&client)
        .delivery_timeout(SOON)
        .build()
        .unwrap();
    producer.send(Record::to("t").value("a")).await.unwrap();
    cluster.brokers().for_each(|broker| broker.stop());
    let error = producer
        .send(Record::to("t").value("b"))
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("cannot connect") && !error.contains(HINT),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_doctor_warns_of_two_brokers_behind_one_address() {
    let cluster = TestCluster::builder().brokers(2).build();
    let first = Address::parse_list(&cluster.bootstrap()).unwrap().remove(0);
    let settings = cluster
        .client_builder()
        .rewrite_address("*", first.to_string());
    let report = Doctor::new(settings).run().await.unwrap();
    assert!(
        report
            .warnings()
            .any(|check| check.message().contains("are both reached at"))
    );
}
