//! `steady bench produce`.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use steady_kafka::Producer;
use tokio::task::JoinSet;

use super::load::Load;
use super::pace::pace;
use super::{Counts, Tally};
use crate::commands::produce::{Codec, drain};
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::signal::Stop;

const EXAMPLES: &str = "\
It prints one JSON line with records, bytes and seconds.

Examples:
  steady bench produce -b localhost:9092 -t bench --records 1000000 --payload lines.txt -z lz4
  steady bench produce -b localhost:9092 -t bench --records 50000 --payload lines.txt --rate 5000";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic to send to
    #[arg(short, long)]
    topic: String,

    /// How many records to send
    #[arg(long, value_name = "N")]
    pub(super) records: u64,

    /// A file of up to 1 GiB whose lines are the values, in a cycle
    #[arg(long, value_name = "FILE")]
    payload: PathBuf,

    /// Give record i the key `key-(i mod K)`
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    keys: Option<u32>,

    /// Compress batches with this codec
    #[arg(short = 'z', long, value_name = "CODEC", ignore_case = true)]
    compression: Option<Codec>,

    /// Send R records a second, and add p50_ms and p99_ms, from send to stored, and behind_ms
    #[arg(long, value_name = "R")]
    rate: Option<NonZero<u32>>,

    /// Have N tasks share the producer, on a runtime with two threads
    #[arg(long, value_name = "N", conflicts_with = "rate")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub(super) tasks: Option<u32>,

    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub(super) async fn run(self, stop: &Stop) -> Result<Tally> {
        let (topic, keys, path) = (self.topic.clone(), self.keys, self.payload.clone());
        let reading = tokio::task::spawn_blocking(move || Load::read(topic, keys, &path));
        let Some(load) = stop.or(reading).await else {
            return Ok(Tally::start("sent"));
        };
        let load = load.unwrap_or_else(|why| Err(why.into())).map_err(|why| {
            Failure::usage(format!("cannot use the payload {:?}: {why}", self.payload))
        })?;

        let mut tally = Tally::start("sent");
        let Some(client) = stop.or(self.connection.connect()).await.transpose()? else {
            return Ok(tally);
        };
        let mut builder = Producer::builder(&client);
        if let Some(codec) = self.compression {
            builder = builder.compression(codec.into());
        }
        let producer = builder.build()?;
        let sent = match (self.rate, self.tasks) {
            (Some(rate), _) => {
                stop.or(pace(&producer, &load, self.records, rate, &mut tally))
                    .await
            }
            (_, Some(tasks)) => self.share(&producer, load, tasks, &mut tally, stop).await,
            _ => stop.or(self.flood(&producer, &load, &mut tally)).await,
        };
        Failure::gravest(sent.unwrap_or(Ok(())), drain(&producer, stop).await)?;
        Ok(tally)
    }

    async fn flood(&self, producer: &Producer, load: &Load, tally: &mut Tally) -> Result {
        for pair @ (_, value) in load.pairs(0..self.records) {
            producer.enqueue(load.record(pair)).await?;
            tally.count(Some(value));
        }
        Ok(())
    }

    /// Each task sends one run of the records, so all tasks write to all partitions.
    async fn share(
        &self,
        producer: &Producer,
        load: Load,
        tasks: u32,
        tally: &mut Tally,
        stop: &Stop,
    ) -> Option<Result> {
        let counts: Arc<[_]> = (0..tasks).map(|_| Counts::default()).collect();
        let (load, each) = (Arc::new(load), self.records.div_ceil(tasks.into()));
        let first = |task: u32| each.saturating_mul(task.into()).min(self.records);
        let start = |task| {
            let (producer, load, counts) = (producer.clone(), load.clone(), counts.clone());
            let numbers = first(task)..first(task + 1);
            async move {
                for pair @ (_, value) in load.pairs(numbers) {
                    producer.enqueue(load.record(pair)).await?;
                    counts[task as usize].count(Some(value));
                }
                Ok::<_, Failure>(())
            }
        };
        let mut running = JoinSet::from_iter((0..tasks).map(start));
        let work = async {
            let all = async {
                while let Some(ended) = running.join_next().await {
                    ended.map_err(|why| Failure::failed(why.to_string()))??;
                }
                Ok(())
            };
            let sent = stop.or(all).await;
            running.shutdown().await;
            sent
        };
        tally.follow(&counts, work).await
    }
}
