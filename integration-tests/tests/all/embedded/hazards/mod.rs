//! Faults that have broken other clients, each provoked on its own.

mod commits;
mod connections;
mod fetching;
mod logs;
mod metadata;
mod other_implementations;
mod producing;
mod proxy;
mod rerouting;
mod restarts;
mod tasks;

use steady_kafka::{Client, Consumer, ConsumerBuilder, GroupProtocol, Reader, Start};
use steady_kafka_testkit::{Api, Release, TestCluster};

use crate::consuming::numbers;

/// One broker, whose topic `t` holds `count` numbers in batches of ten.
fn filled(release: Release, count: usize) -> TestCluster {
    let builder = TestCluster::builder().release(release);
    let cluster = builder.topic("t", 1).build();
    cluster
        .partition("t", 0)
        .append_in_batches(10, numbers(0..count));
    cluster
}

async fn reader(client: &Client) -> Reader {
    Reader::builder(client).topic("t").open().await.unwrap()
}

fn member(client: &Client) -> ConsumerBuilder {
    let builder = Consumer::builder(client, "g", Start::Earliest);
    builder.topic("t").protocol(GroupProtocol::Classic)
}

fn count(cluster: &TestCluster, api: Api) -> usize {
    cluster.requests().iter().filter(|r| r.api() == api).count()
}
