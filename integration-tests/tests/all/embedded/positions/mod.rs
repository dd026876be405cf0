//! Where a group goes on after a restart, an expiry or another client.

mod classic;
mod commits;
mod expiry;
mod starts;

use steady_kafka::{Consumer, ConsumerBuilder, Error, Start};
use steady_kafka_testkit::{Release, TestCluster};
use tokio::time::{sleep, timeout};

use crate::consuming::*;

/// The first has only the classic group protocol. On the second, members take the consumer protocol.
const RELEASES: [Release; 2] = [Release::V2_8, Release::V4_4];

fn cluster(release: Release, partitions: i32) -> TestCluster {
    let builder = TestCluster::builder().release(release);
    builder.topic("t", partitions).build()
}

async fn member(cluster: &TestCluster, start: Start) -> ConsumerBuilder {
    Consumer::builder(&cluster.client().await, "g", start).topic("t")
}

/// Appends a record whose timestamp differs from those before and after it.
async fn write(cluster: &TestCluster, topic: &str, partition: i32, value: &str) {
    sleep(SECOND).await;
    cluster.partition(topic, partition).append([value]);
    sleep(SECOND).await;
}

/// Acknowledges records until none has come for a while. Returns them sorted, and the errors.
async fn drain(consumer: &mut Consumer) -> (Vec<String>, Vec<Error>) {
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    while let Ok(received) = timeout(30 * SECOND, consumer.recv()).await {
        match received.map(Option::unwrap) {
            Ok(delivery) => {
                values.push(text(&delivery));
                delivery.ack();
            }
            Err(error) => errors.push(error),
        }
    }
    values.sort();
    (values, errors)
}

/// What a member reads from joining to closing, if it meets no error.
async fn run(member: ConsumerBuilder) -> Vec<String> {
    let mut consumer = member.join().await.unwrap();
    let (values, errors) = drain(&mut consumer).await;
    assert!(errors.is_empty(), "{errors:?}");
    consumer.close(DEADLINE).await.unwrap();
    values
}
