//! A bootstrap connection goes on to carry records, whatever the broker's version and security.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures::future::BoxFuture;
use steady_kafka::Reader;
use steady_kafka_client::simulation::{self, Address, Network, Stream};
use steady_kafka_client::{Client, ClientBuilder, Producer, Record, Sasl};
use steady_kafka_integration_tests::{Cluster, SecureBroker, V0_9, V0_10_0, V4_4, soon};

use super::{credentials, patient, trusting};
use crate::consuming::read;

struct Counting(Arc<dyn Network>, Arc<AtomicU32>);

impl Network for Counting {
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        self.1.fetch_add(1, Relaxed);
        self.0.connect(address)
    }
}

/// A client, and how many sockets it has opened.
async fn counted(builder: &ClientBuilder) -> (Client, Arc<AtomicU32>) {
    let sockets = Arc::<AtomicU32>::default();
    let builder = simulation::wrap_network(builder.clone(), |it| Counting(it, sockets.clone()));
    (builder.connect().await.unwrap(), sockets)
}

/// A producer stores two records, `pause` apart, through one socket. A reader needs two sockets, as
/// it opens another for look-ups. On a machine that stalls, a connection can be too old to be reused,
/// so both are tried again.
async fn is_reused(kafka: &Cluster, builder: ClientBuilder, pause: Duration) {
    let topic = kafka.fresh_topic("reuse", 1).await;
    soon("a producer with one socket", async || {
        let (client, sockets) = counted(&builder).await;
        let producer = Producer::builder(&client).build().unwrap();
        producer.send(Record::to(&topic).value("a")).await.unwrap();
        tokio::time::sleep(pause).await;
        producer.send(Record::to(&topic).value("b")).await.unwrap();
        sockets.load(Relaxed) == 1
    })
    .await;
    soon("a reader with two sockets", async || {
        let (client, sockets) = counted(&builder).await;
        let mut reader = Reader::builder(&client).topic(&topic).open().await.unwrap();
        assert_eq!(read(&mut reader, 2).await, ["a", "b"]);
        sockets.load(Relaxed) == 2
    })
    .await;
}

#[tokio::test]
async fn old_and_new_brokers_take_records_on_the_bootstrap_connection() {
    for version in [V0_9, V0_10_0, V4_4] {
        let kafka = Cluster::shared(version).await;
        is_reused(kafka, patient(&kafka.bootstrap()), Duration::ZERO).await;
    }
}

#[tokio::test]
async fn a_reused_connection_keeps_its_tls_and_renews_its_login() {
    let broker = SecureBroker::shared().await;
    let builder = patient(&broker.address("BRIEF")).tls(trusting(broker));
    let builder = builder.sasl(Sasl::scram_sha_256(credentials()));
    is_reused(&broker.kafka, builder, super::renewal::PAST_EXPIRY).await;
}
