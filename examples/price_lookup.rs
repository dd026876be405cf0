//! Prints the current price of each product that is named on stdin, from a compacted topic.
//!
//! `echo apple | STEADY_KAFKA_CLUSTER=localhost:9092 cargo run --example price_lookup -- prices`

mod cluster;

use steady_kafka::Table;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let topic = std::env::args().nth(1).ok_or("usage: price_lookup TOPIC")?;
    let kafka = cluster::connect().await?;
    let prices = Table::builder(&kafka, topic).open().await?;
    prices.ready().await?;
    // The runtime's other threads keep the table current while this one waits for a line.
    for line in std::io::stdin().lines() {
        let product = line?;
        // After two minutes without Kafka this is an error, and not an old price.
        match prices.get(&product)? {
            Some(price) => println!("{product}: {}", price.escape_ascii()),
            None => println!("{product}: not for sale"),
        }
    }
    Ok(())
}
