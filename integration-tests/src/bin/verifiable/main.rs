//! The verifiable producer and consumer that Apache Kafka's system tests drive, on steady-kafka.
//!
//! They take the flags of `VerifiableProducer` and `VerifiableConsumer` in Apache's `kafka-tools`, and
//! print the same events: one JSON object a line on stdout. Logs go to stderr. SIGTERM and SIGINT
//! start a clean shutdown.

mod assignment;
mod consumer;
mod producer;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::UNIX_EPOCH;

use clap::Parser;
use serde_json::{Value, json};
use steady_kafka::{Client, ClientBuilder, Result};
use tokio::sync::watch;

#[derive(Parser)]
enum Command {
    /// Send increasing integers, and report the result of each
    Producer(producer::Flags),
    /// Consume in a group, and report records, commits and rebalances
    Consumer(consumer::Flags),
}

#[derive(clap::Args)]
struct CommonFlags {
    /// The brokers to contact first
    #[arg(long, alias = "broker-list")]
    bootstrap_server: String,

    /// The topic, which must exist
    #[arg(long)]
    topic: String,

    /// Stop after this many records. A negative number sets no limit
    #[arg(long, default_value_t = -1, allow_negative_numbers = true)]
    max_messages: i64,

    /// A properties file
    #[arg(long, aliases = ["producer.config", "consumer.config"])]
    command_config: Option<PathBuf>,
}

impl CommonFlags {
    fn client(&self) -> Result<ClientBuilder> {
        let builder = match &self.command_config {
            Some(path) => Client::builder().properties_file(path)?,
            None => Client::builder(),
        };
        Ok(builder.bootstrap(&self.bootstrap_server))
    }

    fn record_limit(&self) -> u64 {
        self.max_messages.try_into().unwrap_or(u64::MAX)
    }
}

/// Whether SIGTERM or SIGINT has arrived.
#[derive(Clone)]
struct Shutdown(watch::Receiver<bool>);

impl Shutdown {
    fn on_signal() -> io::Result<Self> {
        let (mut terminate, mut interrupt) = cfg_select! {
            unix => {{
                use tokio::signal::unix::{SignalKind, signal};
                (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
            }}
            _ => (tokio::signal::windows::ctrl_break()?, tokio::signal::windows::ctrl_c()?),
        };
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            sender.send_replace(true);
        });
        Ok(Self(receiver))
    }

    async fn requested(&self) {
        let _ = self.0.clone().wait_for(|&is_requested| is_requested).await;
    }

    /// The result of `work`, or `None` once a signal has arrived.
    async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            result = work => Some(result),
        }
    }
}

/// Prints the event `name` with the members of the object `event`.
fn emit(name: &str, mut event: Value) {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    event["timestamp"] = json!(now.as_millis());
    event["name"] = json!(name);
    println!("{event}");
}

#[tokio::main]
async fn main() -> io::Result<ExitCode> {
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let shutdown = Shutdown::on_signal()?;
    emit("startup_complete", json!({}));
    let outcome = match command {
        Command::Producer(flags) => producer::run(&flags, &shutdown).await,
        Command::Consumer(flags) => consumer::run(&flags, &shutdown).await,
    };
    emit("shutdown_complete", json!({}));
    Ok(match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    })
}
