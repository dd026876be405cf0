//! Probes that read.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result};
use steady_kafka::{Client, Consumer, Order, Position, Reader, Runner};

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

/// The handler only counts, so what is measured is the runner.
pub async fn run(consumer: Consumer, records: usize) -> Result<Tally> {
    static RECORDS: AtomicUsize = AtomicUsize::new(0);
    static BYTES: AtomicUsize = AtomicUsize::new(0);
    let runner = Runner::new(consumer)
        .order(Order::Key)
        .stop_after(records as u64);
    let running = runner.run(|message| async move {
        RECORDS.fetch_add(1, Relaxed);
        BYTES.fetch_add(message.value().map_or(0, <[u8]>::len), Relaxed);
        Ok(())
    });
    running.await?;
    Ok(Tally {
        records: RECORDS.load(Relaxed),
        bytes: BYTES.load(Relaxed),
        ..Tally::default()
    })
}
