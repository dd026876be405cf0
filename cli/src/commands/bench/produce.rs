//! `steady bench produce`.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};
use steady_kafka::{Producer, Record};
use tokio::time::{Instant, sleep_until};

use super::Tally;
use crate::commands::produce::{Codec, drain};
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::lines::{Chunk, Lines, Rules};
use crate::signal::Stop;

const MAX_PAYLOAD_BYTES: u64 = 1 << 30;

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

    /// Send R records a second, and add p50_ms and p99_ms, from send to stored
    #[arg(long, value_name = "R")]
    rate: Option<NonZero<u32>>,

    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub(super) async fn run(self, stop: &Stop) -> Result<Tally> {
        let path = self.payload.clone();
        let Some(payload) = stop
            .or(tokio::task::spawn_blocking(move || read(&path)))
            .await
        else {
            return Ok(Tally::start("sent"));
        };
        let payload = payload
            .unwrap_or_else(|why| Err(why.into()))
            .map_err(|why| {
                Failure::usage(format!("cannot use the payload {:?}: {why}", self.payload))
            })?;
        let values: Vec<_> = payload.iter().flat_map(Chunk::lines).flatten().collect();
        let keys: Vec<_> = match self.keys {
            Some(count) => (0..count)
                .map(|n| Some(format!("key-{n}").into_bytes()))
                .collect(),
            None => vec![None],
        };
        let pairs = keys
            .iter()
            .map(Option::as_deref)
            .cycle()
            .zip(values.iter().copied().cycle());
        let pairs = pairs.take(usize::try_from(self.records).unwrap_or(usize::MAX));

        let mut tally = Tally::start("sent");
        let Some(client) = stop.or(self.connection.connect()).await.transpose()? else {
            return Ok(tally);
        };
        let mut builder = Producer::builder(&client);
        if let Some(codec) = self.compression {
            builder = builder.compression(codec.into());
        }
        let producer = builder.build()?;
        let sent = match self.rate {
            None => stop.or(self.flood(&producer, pairs, &mut tally)).await,
            Some(rate) => stop.or(self.pace(&producer, pairs, rate, &mut tally)).await,
        };
        Failure::gravest(sent.unwrap_or(Ok(())), drain(&producer, stop).await)?;
        Ok(tally)
    }

    async fn flood<'a>(
        &self,
        producer: &Producer,
        pairs: impl Pairs<'a>,
        tally: &mut Tally,
    ) -> Result {
        for (key, value) in pairs {
            producer
                .enqueue(Record::to(&self.topic).nullable_key(key).value(value))
                .await?;
            tally.count(Some(value));
        }
        Ok(())
    }

    async fn pace<'a>(
        &self,
        producer: &Producer,
        pairs: impl Pairs<'a>,
        rate: NonZero<u32>,
        tally: &mut Tally,
    ) -> Result {
        // Unordered, so that a slow partition adds nothing to the latency of another.
        let (began, mut flying) = (Instant::now(), FuturesUnordered::new());
        let mut timer = std::pin::pin!(sleep_until(began));
        for (index, (key, value)) in (0..).zip(pairs) {
            let (due, mut sent) = (
                began + Duration::from_secs(index) / rate.get(),
                Instant::now(),
            );
            if due > sent {
                timer.as_mut().reset(due);
                loop {
                    tokio::select! {
                        biased;
                        Some(latency) = flying.next() => tally.latencies.push(latency?),
                        () = &mut timer => break,
                    }
                }
                sent = Instant::now();
            }
            let record = Record::to(&self.topic).nullable_key(key).value(value);
            let receipt = producer.enqueue(record).await?;
            flying.push(async move { receipt.await.map(|_| sent.elapsed()) });
            tally.count(Some(value));
            // A sender that is behind never reaches the timer.
            while index % 256 == 0
                && let Some(Some(latency)) = flying.next().now_or_never()
            {
                tally.latencies.push(latency?);
            }
        }
        while let Some(latency) = flying.next().await {
            tally.latencies.push(latency?);
        }
        Ok(())
    }
}

/// The key and value of each record to send.
trait Pairs<'a>: Iterator<Item = (Option<&'a [u8]>, &'a [u8])> {}
impl<'a, T: Iterator<Item = (Option<&'a [u8]>, &'a [u8])>> Pairs<'a> for T {}

fn read(path: &Path) -> io::Result<Vec<Chunk>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_PAYLOAD_BYTES {
        return Err(io::Error::other("it is over 1 GiB"));
    }
    let rules = Rules {
        max_bytes: usize::MAX,
        raw: false,
        delimiter: None,
    };
    let chunks: Vec<_> =
        Lines::new(file.take(MAX_PAYLOAD_BYTES), rules)?.collect::<Result<_, _>>()?;
    let first = chunks.iter().flat_map(Chunk::lines).next();
    match first.map(|line| line.is_ok()) {
        None => Err(io::Error::other("it has no lines")),
        Some(false) => Err(io::Error::other(
            "it has a CR and no LF. End its lines with LF",
        )),
        Some(true) => Ok(chunks),
    }
}
