//! Administration and the doctor on real brokers. The harness and kcat are the witnesses.

mod cluster;
mod doctor;
mod groups;
mod lag;
mod rights;
mod topics;

use steady_kafka::TopicPartition;
use steady_kafka::admin::Admin;
use steady_kafka::doctor::{Report, Status, Step};
use steady_kafka::{Client, ClientBuilder};
use steady_kafka_integration_tests::{Cluster, PATIENCE};

fn settings(kafka: &Cluster) -> ClientBuilder {
    Client::builder().bootstrap(kafka.bootstrap())
}

async fn connect(kafka: &Cluster) -> (Client, Admin) {
    let client = settings(kafka).connect().await.unwrap();
    (client.clone(), Admin::new(&client).retry_for(PATIENCE))
}

fn at(topic: &str, partition: i32) -> TopicPartition {
    TopicPartition::new(topic, partition)
}

async fn write(kafka: &Cluster, topic: &str, count: usize) {
    let lines = (0..count).map(|n| n.to_string());
    kafka.kcat().args(["-p", "0"]).produce(topic, lines).await;
}

#[track_caller]
fn finds(report: &Report, step: Step, status: Status, words: &str) {
    let mut checks = report.checks().iter();
    let found =
        checks.any(|c| (c.step(), c.status()) == (step, status) && c.message().contains(words));
    assert!(found, "no {status} {step} with {words:?} in\n{report}");
}
