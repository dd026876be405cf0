//! What a service costs while no record comes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use steady_kafka::{Client, Consumer, Producer};
use tokio::time::timeout;

use super::{GRACE, Load, Tally};
use crate::meter::cpu;

/// Long enough for the first record's commit to be over.
const SETTLING: Duration = Duration::from_secs(2);
const WATCHED: Duration = Duration::from_secs(10);

/// One record goes round first, so that every connection is open.
pub async fn rest(client: &Client, load: &Load, mut consumer: Consumer) -> Result<Tally> {
    let producer = Producer::builder(client).build()?;
    let (record, _) = load.share(0, 1).next().context("nothing to send")?;
    producer.send(record).await?;
    let delivery = consumer.recv().await?.context("no record came")?;
    let mut tally = Tally::default();
    tally.count(delivery.value());
    delivery.ack();

    let mut usage_after = async |time| {
        ensure!(
            timeout(time, consumer.recv()).await.is_err(),
            "the consumer did not stay idle"
        );
        Ok(getrusage(UsageWho::RUSAGE_SELF)?)
    };
    let (before, after) = (usage_after(SETTLING).await?, usage_after(WATCHED).await?);
    let wakes = after.voluntary_context_switches() - before.voluntary_context_switches();
    let seconds = WATCHED.as_secs_f64();
    tally.note(
        "idle_CPU_ms_a_second",
        (cpu(&after) - cpu(&before)) * 1e3 / seconds,
    );
    tally.note("wakes_a_second", wakes as f64 / seconds);

    consumer.close(GRACE).await?;
    producer.close(GRACE).await?;
    Ok(tally)
}
