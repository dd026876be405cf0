//! Adds a fee to each payment exactly once, however often it is killed.
//!
//! A record's key is a customer, and its value an amount in cents.
//!
//! ```sh
//! steady mock --port 9092 --topic payments:4 --topic payments.enriched:4 --topic payments.invalid:1 &
//! printf 'ann:250\nbob:lots\n' | steady produce -b localhost:9092 -t payments -K :
//! STEADY_KAFKA_CLUSTER=localhost:9092 cargo run --example enricher -- payments enricher-1
//! ```

mod cluster;

use std::error::Error;
use std::time::Duration;

use steady_kafka::{Consumer, Pipe, Record, Start};
use tokio::signal::unix::{SignalKind, signal};

const SHUTDOWN: Duration = Duration::from_secs(25);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, topic, id] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: enricher TOPIC TRANSACTIONAL_ID".into());
    };
    let (enriched, invalid) = (format!("{topic}.enriched"), format!("{topic}.invalid"));
    let mut sigterm = signal(SignalKind::terminate())?;
    let kafka = cluster::connect().await?;
    let input =
        Consumer::builder(&kafka, format!("{topic}.enricher"), Start::Earliest).topic(topic);
    let mut pipe = Pipe::new(input, id).await?;

    let control = pipe.control();
    tokio::spawn(async move {
        sigterm.recv().await;
        control.shutdown(SHUTDOWN);
    });

    while let Some(mut transaction) = pipe.begin().await? {
        while let Some(payment) = transaction.next().await? {
            let value = payment.value().unwrap_or_default();
            let line = with_fee(value).await;
            let record = match &line {
                Some(line) => Record::to(&enriched).value(line),
                None => Record::to(&invalid).value(value),
            };
            transaction
                .enqueue(record.nullable_key(payment.key()))
                .await?;
        }
        transaction.commit().await?;
    }
    Ok(pipe.close(SHUTDOWN).await?)
}

/// This may run again for a payment, after an abort. Only what goes to Kafka happens once.
async fn with_fee(amount: &[u8]) -> Option<String> {
    let cents: u64 = str::from_utf8(amount).ok()?.parse().ok()?;
    tokio::time::sleep(Duration::from_millis(1)).await; // Where the tariff would be looked up.
    Some(format!(r#"{{"cents":{cents},"fee":{}}}"#, cents / 50))
}
