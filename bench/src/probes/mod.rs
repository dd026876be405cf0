//! The scenarios that `steady bench` has no flag for, written on the public API.
//!
//! A probe takes the flags of `steady bench` and prints its line, with figures of its own added.
//! Its clock runs from before connecting until everything is stored or committed.

mod consuming;
mod idle;
mod neighbour;
mod producing;
mod runner;

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use steady_kafka::{Client, Consumer, Start};
use tokio::runtime::Builder;

use crate::meter::Figures;
use producing::Load;

const GRACE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Probe {
    /// 50 tasks on all cores enqueue on one producer
    TasksEnqueue,
    /// 1,000 tasks on all cores each await one send at a time, as a server's requests would
    TasksSend,
    /// One task awaits one send at a time
    OneSend,
    /// The runner, in order of key, on one thread
    Runner,
    /// The same on all cores
    RunnerThreads,
    /// The runner on one thread, with a handler that has to wait once
    RunnerWaiting,
    /// The runner on one thread, with a handler that takes batches
    RunnerBatches,
    /// From nothing to a table that answers
    TableLoad,
    /// From nothing to a stored record
    FirstProduce,
    /// From nothing to a record that is read
    FirstRead,
    /// From nothing to a record that is delivered in a group
    FirstGroup,
    /// A producer and a member of a group with nothing to do
    Idle,
    /// How long a producer at full speed holds up another task on its thread
    BesideProduce,
    /// The same for a reader
    BesideConsume,
}

impl Probe {
    pub fn reads(self) -> bool {
        use Probe::*;
        self.is_runner() || matches!(self, TableLoad | FirstRead | FirstGroup | BesideConsume)
    }

    pub fn commits(self) -> bool {
        self.is_runner() || matches!(self, Self::FirstGroup | Self::Idle)
    }

    fn is_runner(self) -> bool {
        use Probe::*;
        matches!(self, Runner | RunnerThreads | RunnerWaiting | RunnerBatches)
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(clap::Args)]
pub struct Args {
    probe: Probe,
    #[arg(short)]
    brokers: String,
    #[arg(short)]
    topic: String,
    #[arg(long)]
    records: usize,
    #[arg(long)]
    payload: Option<PathBuf>,
    #[arg(long, default_value = "1")]
    keys: usize,
    #[arg(short = 'z', default_value = "none")]
    codec: String,
    #[arg(short = 'G')]
    group: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut runtime = match self.probe {
            Probe::TasksEnqueue | Probe::TasksSend | Probe::RunnerThreads => {
                Builder::new_multi_thread()
            }
            _ => Builder::new_current_thread(),
        };
        let load = &*Box::leak(Box::new(Load::read(&self)?));
        let began = Instant::now();
        let mut tally = runtime
            .enable_all()
            .build()?
            .block_on(self.dispatch(load, began))?;
        tally.note("seconds", began.elapsed().as_secs_f64());
        tally.note("records", tally.records as f64);
        tally.note("bytes", tally.bytes as f64);
        println!("{}", serde_json::to_string(&tally.figures)?);
        Ok(())
    }

    async fn dispatch(&self, load: &'static Load, began: Instant) -> Result<Tally> {
        let builder = Client::builder().bootstrap(&self.brokers);
        let client = &builder
            .property("compression.type", &self.codec)?
            .connect()
            .await?;
        match self.probe {
            Probe::TasksEnqueue => producing::enqueue(client, load, 50).await,
            Probe::TasksSend => producing::send(client, load, 1000).await,
            Probe::OneSend => producing::send(client, load, 1).await,
            Probe::Runner | Probe::RunnerThreads => {
                runner::at_once(self.join(client).await?, self.records).await
            }
            Probe::RunnerWaiting => runner::waiting(self.join(client).await?, self.records).await,
            Probe::RunnerBatches => runner::batches(self.join(client).await?, self.records).await,
            Probe::TableLoad => consuming::load_table(client, &self.topic, began).await,
            Probe::FirstProduce => producing::first(client, load, began).await,
            Probe::FirstRead => consuming::first_read(client, &self.topic, began).await,
            Probe::FirstGroup => consuming::first_delivery(self.join(client).await?, began).await,
            Probe::Idle => idle::rest(client, load, self.join(client).await?).await,
            Probe::BesideProduce => neighbour::beside(producing::enqueue(client, load, 1)).await,
            Probe::BesideConsume => {
                let (client, topic, records) = (client.clone(), self.topic.clone(), self.records);
                let reading = async move { consuming::read(&client, &topic, records).await };
                neighbour::beside(async { tokio::spawn(reading).await? }).await
            }
        }
    }

    async fn join(&self, client: &Client) -> Result<Consumer> {
        let group = self.group.as_deref().context("this probe needs -G")?;
        let builder = Consumer::builder(client, group, Start::Earliest);
        Ok(builder.topic(self.topic.as_str()).join().await?)
    }
}

/// What a probe has done, and what it has found.
#[derive(Default)]
struct Tally {
    records: usize,
    bytes: usize,
    figures: Figures,
}

impl Tally {
    fn count(&mut self, value: Option<&[u8]>) {
        self.records += 1;
        self.bytes += value.map_or(0, <[u8]>::len);
    }

    fn note(&mut self, name: &str, value: f64) {
        self.figures.insert(name.to_owned(), value);
    }

    fn note_time(&mut self, name: &str, time: Duration) {
        self.note(&format!("{name}_ms"), time.as_secs_f64() * 1e3);
    }

    /// The tally of a lone record that has just been stored or received.
    fn first(value: Option<&[u8]>, began: Instant) -> Self {
        let mut tally = Self::default();
        tally.count(value);
        tally.note_time("first_record", began.elapsed());
        tally
    }
}

fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort_unstable();
    let index = times.len().saturating_sub(1) * percent / 100;
    times.get(index).copied().unwrap_or_default()
}
