//! The four outages that the library exists to prevent, at their true scale and with its defaults.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka::{Consumer, Producer, Reader, Record, Start};
use steady_kafka_testkit::{Release, TestCluster};
use tokio::time::{Instant, sleep, timeout_at};

use super::Story;
use crate::exit::Result;

const DEADLINE: Duration = Duration::from_secs(25);

pub async fn slow_link(story: &Story) -> Result {
    const RATE: u64 = 8000;
    const SECONDS: u64 = 100;
    story.heading("Outage 1: the slow link");
    let cluster = TestCluster::builder().topic("events", 3).build();
    for index in 0..3 {
        cluster
            .partition("events", index)
            .append_in_batches(140, vec!["x".repeat(100); 35_000]);
    }
    cluster.broker(0).set_rate(Some(RATE));
    cluster.broker(0).set_delay(Duration::from_millis(50));
    story.fault("10 MB wait behind 64 kbit/s. With 30 s for a whole reply, none would ever arrive");

    let end = Instant::now() + Duration::from_secs(SECONDS);
    let mut reader = Reader::builder(&cluster.client().await)
        .topic("events")
        .open()
        .await?;
    let (mut records, mut partitions) = (0, BTreeSet::new());
    while let Ok(batch) = timeout_at(end, reader.next_batch()).await
        && let Some(batch) = batch?
    {
        records += batch.len();
        partitions.insert(batch.partition());
    }
    let share = reader.control().metrics().bytes_fetched() * 100 / (RATE * SECONDS);
    let moving = partitions.len();
    story.check(
        share >= 80 && moving == 3,
        format_args!("{records} records in {SECONDS} s, from {moving} of 3 partitions, using {share}% of the link"),
    )
}

pub async fn dead_coordinator(story: &Story) -> Result {
    story.heading("Outage 2: the coordinator that was not there");
    let cluster = TestCluster::builder()
        .brokers(3)
        .replicas(1)
        .topic("events", 1)
        .build();
    let offsets = cluster.group("billing").offsets_partition();
    cluster.broker(offsets.leader().unwrap_or_default()).stop();
    story.fault(
        "a third of the groups lose their coordinator. Their consumers would wait in silence",
    );

    let client = cluster.client().await;
    let joined = Consumer::builder(&client, "billing", Start::Earliest)
        .topic("events")
        .join()
        .await;
    let error = joined
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default();
    story.check(
        error.contains(&format!("__consumer_offsets partition {}", offsets.index())),
        format_args!("the consumer fails, and says why: {error}"),
    )
}

pub async fn old_broker(story: &Story) -> Result {
    story.heading("Outage 3: the question that hung a cluster");
    let cluster = TestCluster::builder()
        .release(Release::V0_9)
        .topic("events", 3)
        .build();
    story.fault(
        "the broker is Kafka 0.9, and nobody said so. Asking for its versions would harm it",
    );

    let client = cluster.client().await;
    let producer = Producer::builder(&client).build()?;
    for n in 0..100 {
        producer
            .enqueue(Record::to("events").value(&n.to_string()))
            .await?;
    }
    producer.close(DEADLINE).await?;
    let handled = handle_all(&cluster, Duration::ZERO).await?;
    let (sent, unknown) = (cluster.requests().len(), cluster.misunderstood().len());
    story.check(
        handled == 100 && unknown == 0,
        format_args!("{handled} records produced and consumed; {unknown} of {sent} requests were unknown to it"),
    )
}

pub async fn slow_handler(story: &Story) -> Result {
    story.heading("Outage 4: the batch that never ended");
    let cluster = TestCluster::builder().topic("events", 1).build();
    cluster
        .partition("events", 0)
        .append_in_batches(500, vec!["job"; 500]);
    story.fault(
        "500 records take 10 s each, and the poll interval is 300 s. They would repeat for ever",
    );

    let began = Instant::now();
    let handled = handle_all(&cluster, Duration::from_secs(10)).await?;
    let committed: i64 = cluster
        .group("workers")
        .committed("events")
        .into_iter()
        .flatten()
        .sum();
    story.check(
        handled == 500 && committed == 500,
        format_args!(
            "{handled} handled and {committed} committed, in {} minutes",
            began.elapsed().as_secs() / 60
        ),
    )
}

/// Consumes the whole topic in a group, and counts the deliveries.
async fn handle_all(cluster: &TestCluster, per_record: Duration) -> Result<usize> {
    let consumer = Consumer::builder(&cluster.client().await, "workers", Start::Earliest);
    let mut consumer = consumer.topic("events").stop_at_end().join().await?;
    let mut handled = 0;
    while let Some(delivery) = consumer.recv().await? {
        sleep(per_record).await;
        delivery.ack();
        handled += 1;
    }
    consumer.close(DEADLINE).await?;
    Ok(handled)
}
