//! A bootstrap connection goes on to carry records, whatever the broker's version and security.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::future::BoxFuture;
use steady_kafka_client::simulation::{self, Address, Network, Stream};
use steady_kafka_client::{Client, ClientBuilder, Producer, Record, Sasl};
use steady_kafka_integration_tests::{Cluster, SecureBroker, V0_9, V0_10_0, V4_4, soon};
use tokio::time::timeout;

use super::{credentials, patient, trusting};

const ATTEMPT: Duration = Duration::from_secs(10);

/// Refuses every socket but the first.
struct OneSocket(Arc<dyn Network>, AtomicBool);

impl Network for OneSocket {
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        match self.1.swap(true, Relaxed) {
            true => Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) }),
            false => self.0.connect(address),
        }
    }
}

async fn with_one_socket(builder: &ClientBuilder) -> Client {
    let builder = simulation::wrap_network(builder.clone(), |it| OneSocket(it, false.into()));
    builder.connect().await.unwrap()
}

/// A producer stores two records, `pause` apart, through the one socket that its client may open.
/// On a machine that stalls, a connection can be too old to be reused, so it is tried again.
async fn is_reused(kafka: &Cluster, builder: ClientBuilder, pause: Duration) {
    let topic = kafka.fresh_topic("reuse", 1).await;
    soon("a producer with one socket", async || {
        let producer = Producer::builder(&with_one_socket(&builder).await)
            .build()
            .unwrap();
        let sending = async {
            producer.send(Record::to(&topic).value("a")).await.unwrap();
            tokio::time::sleep(pause).await;
            producer.send(Record::to(&topic).value("b")).await.unwrap();
        };
        timeout(pause + ATTEMPT, sending).await.is_ok()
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
