//! Sends and receives typed records, as JSON through serde.
//!
//! Keys and values are bytes, so any format works the same way.
//!
//! ```sh
//! steady mock --port 9092 --topic orders &
//! STEADY_KAFKA_CLUSTER=localhost:9092 cargo run --example json_orders -- orders billing
//! ```

mod cluster;

use std::error::Error;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use steady_kafka::{Consumer, Producer, Record, Start};

/// It borrows from the received record, so reading one copies nothing unless it has escapes.
#[derive(Debug, Serialize, Deserialize)]
struct Order<'a> {
    #[serde(borrow)]
    customer: std::borrow::Cow<'a, str>,
    cents: u64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, topic, group] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: json_orders TOPIC GROUP".into());
    };
    let kafka = cluster::connect().await?;

    let (producer, mut json) = (Producer::builder(&kafka).build()?, Vec::new());
    for (name, cents) in [("ann", 250), ("bob", 1999)] {
        let customer = name.into();
        // The producer copies a record as it takes it, so one buffer serves them all.
        json.clear();
        serde_json::to_writer(&mut json, &Order { customer, cents })?;
        producer
            .enqueue(Record::to(topic).key(name).value(&json))
            .await?;
    }
    producer.close(Duration::from_secs(25)).await?;

    let builder = Consumer::builder(&kafka, group, Start::Earliest);
    let mut consumer = builder.topic(topic).stop_at_end().join().await?;
    while let Some(delivery) = consumer.recv().await? {
        match serde_json::from_slice::<Order>(delivery.value().unwrap_or_default()) {
            Ok(order) => println!("{order:?}"),
            // With `?` here, the record would come again for ever. A `Runner` has a dead letter.
            Err(error) => eprintln!("skipping {:?}: {error}", delivery.message()),
        }
        delivery.ack();
    }
    Ok(consumer.close(Duration::from_secs(25)).await?)
}
