//! Probes that read.

use std::time::Instant;

use anyhow::{Context, Result};
use steady_kafka::{Client, Consumer, Position, Reader, Table};

use super::{GRACE, Tally};

async fn open(client: &Client, topic: &str) -> Result<Reader> {
    let builder = Reader::builder(client).topic(topic);
    Ok(builder.from(Position::Beginning).open().await?)
}

pub async fn read(client: &Client, topic: &str, records: usize) -> Result<Tally> {
    let (mut reader, mut tally) = (open(client, topic).await?, Tally::default());
    while tally.records < records
        && let Some(messages) = reader.next_batch().await?
    {
        messages
            .iter()
            .for_each(|message| tally.count(message.value()));
    }
    Ok(tally)
}

pub async fn first_read(client: &Client, topic: &str, began: Instant) -> Result<Tally> {
    let message = open(client, topic)
        .await?
        .recv()
        .await?
        .context("no record came")?;
    Ok(Tally::first(message.value(), began))
}

pub async fn first_delivery(mut consumer: Consumer, began: Instant) -> Result<Tally> {
    let delivery = consumer.recv().await?.context("no record came")?;
    let tally = Tally::first(delivery.value(), began);
    delivery.ack();
    consumer.close(GRACE).await?;
    Ok(tally)
}

/// Every record has a key of its own, so the table must hold them all.
pub async fn load_table(client: &Client, topic: &str, began: Instant) -> Result<Tally> {
    let table = Table::builder(client, topic).open().await?;
    table.ready().await?;
    let mut tally = Tally::default();
    tally.note_time("ready", began.elapsed());
    for (_, value) in table.snapshot()?.iter() {
        tally.count(Some(value));
    }
    Ok(tally)
}
