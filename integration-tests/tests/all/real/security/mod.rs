//! TLS and SASL against real brokers.

mod assertions;
mod certificates;
mod delegation;
mod files;
mod kerberos;
mod logins;
mod mistakes;
mod msk;
mod recipes;
mod renewal;
mod reuse;
mod token_routes;
mod token_server;

use std::time::Duration;

use steady_kafka_client::doctor::Doctor;
use steady_kafka_client::{Client, ClientBuilder, Credentials, Error, Producer, Record, Tls};
use steady_kafka_integration_tests::{SecureBroker, in_time};

const USER: &str = SecureBroker::USER;
const PASSWORD: &str = SecureBroker::PASSWORD;
const WRONG: &str = "hunter2";

/// A client that would wait for longer than any test, so that an error shows that it did not retry.
fn patient(address: &str) -> ClientBuilder {
    Client::builder()
        .bootstrap(address)
        .connect_timeout(Duration::from_secs(3600))
}

fn trusting(broker: &SecureBroker) -> Tls {
    Tls::new().ca_file(broker.ca_file())
}

fn credentials() -> Credentials {
    Credentials::new(USER, PASSWORD)
}

/// Stores `value` through a client of its own.
async fn store(builder: ClientBuilder, topic: &str, value: &str) {
    let client = in_time(value, builder.connect()).await;
    let client = client.unwrap_or_else(|error| panic!("{value}: {error}"));
    let producer = Producer::builder(&client).build().unwrap();
    producer.send(Record::to(topic).value(value)).await.unwrap();
}

/// The error of a client that must not connect. It says `named`, and shows no secret.
async fn refused(builder: ClientBuilder, named: &str) -> Error {
    let settings = format!("{builder:?}");
    let error = in_time(named, builder.connect()).await.expect_err(named);
    println!("{error:?}");
    assert!(
        error.to_string().contains(named),
        "{named:?} is not in {error:?}"
    );
    let shown = format!("{error:?} {settings}");
    for secret in [PASSWORD, WRONG, "PRIVATE KEY"] {
        assert!(!shown.contains(secret), "{shown}");
    }
    error
}

/// A client names the likely mistake when it gives up, and the doctor is sure of it.
async fn mismatched(builder: ClientBuilder, named: &str) {
    let doctor = Doctor::new(builder.clone()).step_timeout(Duration::from_secs(60));
    let hurried = builder.connect_timeout(Duration::from_secs(10));
    let (_, report) = tokio::join!(refused(hurried, named), doctor.run());
    let error = report.unwrap().require_no_failure().unwrap_err();
    assert!(
        error.to_string().contains(named) && !error.is_retriable(),
        "{error:?}"
    );
}
