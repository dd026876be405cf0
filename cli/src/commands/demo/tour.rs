//! Records from a producer through a group to its commits, with faults on the way.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka::{Client, Consumer, Producer, Record, Start};
use steady_kafka_testkit::{Api, Fault, TestCluster};

use super::Story;
use crate::exit::Result;

const RECORDS: usize = 3000;
const ROUND: usize = 500;
const DEADLINE: Duration = Duration::from_secs(25);

pub async fn with_faults(story: &Story) -> Result {
    story.heading("Through a consumer group, on three brokers");
    let cluster = TestCluster::builder().brokers(3).topic("orders", 6).build();
    let upset = |round| {
        Some(match round {
            1 => {
                cluster.inject(Fault::lose_reply(Api::PRODUCE).times(3));
                "three batches are stored, and their acknowledgements are lost"
            }
            2 => {
                cluster.broker(1).stop();
                "broker 1 dies"
            }
            3 => {
                cluster.broker(1).start();
                cluster.brokers().for_each(|broker| broker.cut());
                "it comes back, and every connection is cut"
            }
            _ => return None,
        })
    };
    run(&cluster.client().await, "orders", "billing", story, upset).await?;
    let stored = cluster.topic("orders").records().len();
    story.check(
        stored == RECORDS,
        format_args!("the log holds {stored} records: retries made no duplicate"),
    )
}

/// `upset` may inject a fault before each round, and returns a description of it.
pub async fn run(
    client: &Client,
    topic: &str,
    group: &str,
    story: &Story,
    upset: impl Fn(usize) -> Option<&'static str>,
) -> Result {
    let producer = Producer::builder(client).build()?;
    let join = || {
        Consumer::builder(client, group, Start::Earliest)
            .topic(topic)
            .join()
    };
    let mut consumer = join().await?;
    let (mut pending, mut handled) = (BTreeSet::new(), 0);
    story.note(format_args!(
        "sending {RECORDS} records to topic {topic}, for group {group}"
    ));
    for round in 0..RECORDS / ROUND {
        upset(round).inspect(|harm| story.fault(harm));
        for n in round * ROUND..(round + 1) * ROUND {
            let (key, value) = (format!("customer-{}", n % 40), format!("{group} order {n}"));
            producer
                .enqueue(Record::to(topic).key(&key).value(&value))
                .await?;
            pending.insert(value.into_bytes());
        }
        producer.flush().await?;
        if round == 4 {
            story.fault("a handler fails, and drops its record without acknowledging it");
            drop(consumer.recv().await?);
        } else if round == 5 {
            story.fault("the consumer is replaced by a new member");
            consumer.close(DEADLINE).await?;
            consumer = join().await?;
        }
        while !pending.is_empty()
            && let Some(delivery) = consumer.recv().await?
        {
            // A topic that the user named may hold other records.
            if let Some(value) = delivery
                .value()
                .filter(|value| value.starts_with(group.as_bytes()))
            {
                pending.remove(value);
                handled += 1;
            }
            delivery.ack();
        }
    }
    producer.close(DEADLINE).await?;
    consumer.close(DEADLINE).await?;
    let (lost, repeated) = (pending.len(), handled + pending.len() - RECORDS);
    story.check(
        lost == 0,
        format_args!("{handled} records handled and committed: {lost} lost, {repeated} repeated"),
    )
}
