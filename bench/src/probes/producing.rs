//! Probes that write.

use std::time::Instant;

use anyhow::{Context, Result};
use steady_kafka::{Client, Producer, Record};
use tokio::task::JoinSet;

use super::{Args, GRACE, Tally, percentile};

/// The records to send: the same as those of `steady bench produce`.
pub struct Load {
    topic: String,
    records: usize,
    keys: Vec<String>,
    values: Vec<&'static str>,
}

impl Load {
    pub fn read(args: &Args) -> Result<Self> {
        let text = args
            .payload
            .as_ref()
            .map(std::fs::read_to_string)
            .transpose()?;
        Ok(Self {
            topic: args.topic.clone(),
            records: args.records,
            keys: (0..args.keys).map(|n| format!("key-{n}")).collect(),
            values: text.unwrap_or_default().leak().lines().collect(),
        })
    }

    /// One task's records, each with its value. A key stays with one task, and so in order, if
    /// `tasks` divides the number of keys.
    pub fn share(&self, task: usize, tasks: usize) -> impl Iterator<Item = (Record<'_>, &[u8])> {
        (task..self.records).step_by(tasks).map(|index| {
            let key = self.keys[index % self.keys.len()].as_bytes();
            let value = self.values[index % self.values.len()].as_bytes();
            (Record::to(&self.topic).key(key).value(value), value)
        })
    }
}

pub async fn enqueue(client: &Client, load: &'static Load, tasks: usize) -> Result<Tally> {
    let (tally, _) = on_tasks(client, tasks, |producer, task| async move {
        let mut tally = Tally::default();
        for (record, value) in load.share(task, tasks) {
            producer.enqueue(record).await?;
            tally.count(Some(value));
        }
        Ok((tally, ()))
    })
    .await?;
    Ok(tally)
}

pub async fn send(client: &Client, load: &'static Load, tasks: usize) -> Result<Tally> {
    let (mut tally, latencies) = on_tasks(client, tasks, |producer, task| async move {
        let (mut tally, mut latencies) = (Tally::default(), Vec::new());
        for (record, value) in load.share(task, tasks) {
            let sent = Instant::now();
            producer.send(record).await?;
            latencies.push(sent.elapsed());
            tally.count(Some(value));
        }
        Ok((tally, latencies))
    })
    .await?;
    let mut latencies = latencies.concat();
    tally.note_time("p50", percentile(&mut latencies, 50));
    tally.note_time("p99", percentile(&mut latencies, 99));
    Ok(tally)
}

pub async fn first(client: &Client, load: &Load, began: Instant) -> Result<Tally> {
    let (record, value) = load.share(0, 1).next().context("nothing to send")?;
    let producer = Producer::builder(client).build()?;
    producer.send(record).await?;
    let tally = Tally::first(Some(value), began);
    producer.close(GRACE).await?;
    Ok(tally)
}

/// Spawns tasks that share one producer, closes it after them, and adds up their tallies.
async fn on_tasks<T, F>(
    client: &Client,
    tasks: usize,
    work: impl Fn(Producer, usize) -> F,
) -> Result<(Tally, Vec<T>)>
where
    T: Send + 'static,
    F: Future<Output = Result<(Tally, T)>> + Send + 'static,
{
    let producer = Producer::builder(client).build()?;
    let running: JoinSet<_> = (0..tasks)
        .map(|task| work(producer.clone(), task))
        .collect();
    let (mut total, mut rest) = (Tally::default(), Vec::new());
    for result in running.join_all().await {
        let (tally, more) = result?;
        total.records += tally.records;
        total.bytes += tally.bytes;
        rest.push(more);
    }
    producer.close(GRACE).await?;
    Ok((total, rest))
}
