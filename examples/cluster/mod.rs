//! How the examples find their cluster. A real service needs only one of these ways.

use steady_kafka::{Client, Result};

/// `STEADY_KAFKA_CLUSTER` holds the brokers, or the path of a `.properties` file. Variables such as
/// `KAFKA_LINGER_MS` add to that.
pub async fn connect() -> Result<Client> {
    let builder = Client::builder().env("KAFKA")?;
    let builder = match std::env::var("STEADY_KAFKA_CLUSTER") {
        Ok(file) if file.ends_with(".properties") => builder.properties_file(file)?,
        Ok(brokers) if !brokers.is_empty() => builder.bootstrap(brokers),
        _ => builder,
    };
    builder.connect().await
}
