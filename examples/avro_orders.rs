//! Sends an order as Avro, and handles it. The file names the brokers and `schema.registry.url`.
//! Run `cargo run --features avro --example avro_orders -- client.properties orders`.

use steady_kafka::{Client, Consumer, Producer, Runner, Start, codec::Utf8, registry::Registry};

const SCHEMA: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "item", "type": "string"}, {"name": "cents", "type": "long"}]}"#;

#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Order {
    item: String,
    cents: i64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, file, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: avro_orders PROPERTIES TOPIC".into());
    };
    let kafka = Client::builder().properties_file(file)?.connect().await?;
    let registry = Registry::builder().properties_file(file)?.build()?;
    let avro = registry.avro_with::<Order>(SCHEMA).register(); // by default, it only looks it up

    let producer = Producer::builder(&kafka).build()?;
    let orders = producer.typed(topic, Utf8, avro.clone()).await?;
    let (item, cents) = ("tea".into(), 250);
    orders.send("o-17", &Order { item, cents }).await?;

    let consumer = Consumer::builder(&kafka, format!("{topic}.billing"), Start::Earliest);
    let runner = Runner::new(consumer.topic(topic).stop_at_end().join().await?);
    let handling = runner.run_typed(Utf8, avro, |order, _context| async move {
        println!("{:?}: {:?}", order.key(), order.value()); // a tombstone's value is None
        Ok(())
    });
    Ok(handling.await?)
}
