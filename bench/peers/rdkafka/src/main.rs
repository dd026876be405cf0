//! The work of `steady bench`, with its flags and its output, done by rdkafka.
//!
//! It uses the base clients and polls them itself, which costs less than the async ones.

mod consume;
mod produce;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use rdkafka::ClientConfig;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const METADATA_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Parser)]
enum Command {
    #[command(subcommand)]
    Bench(Bench),
    #[command(long_flag = "version")]
    Version,
}

#[derive(Subcommand)]
enum Bench {
    Produce(produce::Flags),
    Consume(consume::Flags),
}

#[derive(Args)]
struct Common {
    #[arg(short)]
    brokers: String,
    #[arg(short)]
    topic: String,
    #[arg(long)]
    records: usize,
    #[arg(short = 'X')]
    properties: Vec<String>,
}

impl Common {
    fn config(&self, tuning: &[(&str, &str)]) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        // Trying IPv6 first for `localhost` would cost a reconnection.
        if self.brokers.starts_with("localhost:") {
            config.set("broker.address.family", "v4");
        }
        for &(key, value) in tuning {
            config.set(key, value);
        }
        for property in &self.properties {
            let (key, value) = property.split_once('=').context("-X takes KEY=VALUE")?;
            config.set(key, value);
        }
        Ok(config)
    }
}

fn report(began: Instant, records: usize, bytes: usize, latencies: &mut [Duration]) {
    let seconds = began.elapsed().as_secs_f64();
    print!(r#"{{"records":{records},"bytes":{bytes},"seconds":{seconds}"#);
    latencies.sort_unstable();
    for percent in [50, 99] {
        if let Some(latency) = latencies.get(latencies.len() * percent / 100) {
            print!(r#","p{percent}_ms":{}"#, latency.as_secs_f64() * 1e3);
        }
    }
    println!("}}");
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Bench(Bench::Produce(flags)) => produce::run(&flags),
        Command::Bench(Bench::Consume(flags)) => consume::run(&flags),
        Command::Version => {
            let (_, version) = rdkafka::util::get_rdkafka_version();
            println!("rdkafka on librdkafka {version}");
            Ok(())
        }
    }
}
