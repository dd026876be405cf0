//! One module for each subcommand: its flags as `Args`, and `Args::run`.

mod admin;
mod bench;
mod completions;
mod consume;
mod copy;
mod demo;
mod doctor;
mod mock;
mod produce;
mod redrive;
mod schemas;
mod top;

use tokio::runtime::Builder;

use crate::exit::Result;
use crate::signal::Stop;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send each line of stdin, or each file, as one record
    Produce(produce::Args),
    /// Print the records of topics, alone or in a consumer group
    Consume(consume::Args),
    /// Copy records to another topic or cluster, exactly once
    Copy(copy::Args),
    /// Send dead letters back to where they came from, each once
    Redrive(redrive::Args),
    /// Find out why a cluster cannot be used, and what would go wrong later
    Doctor(doctor::Args),
    /// Watch the lag of every group, live
    Top(top::Args),
    #[command(flatten)]
    Admin(admin::Command),
    /// List and show the schemas of a registry, and check a new one against them
    #[command(subcommand)]
    Schemas(schemas::Action),
    /// Measure how fast the library produces or consumes
    #[command(subcommand)]
    Bench(bench::Args),
    /// Serve an embedded cluster on loopback, for trying things out
    Mock(mock::Args),
    /// Watch the client survive four kinds of outage. Needs no broker
    Demo(demo::Args),
    /// Print a script with which a shell completes commands and flags
    Completions(completions::Args),
}

impl Command {
    /// One thread, but for the benchmark of tasks that share a producer.
    pub fn runtime(&self) -> Builder {
        if !matches!(self, Self::Bench(bench) if bench.has_tasks()) {
            return Builder::new_current_thread();
        }
        let mut runtime = Builder::new_multi_thread();
        runtime.worker_threads(2);
        runtime
    }

    pub async fn run(self, stop: &Stop) -> Result {
        match self {
            Self::Produce(args) => args.run(stop).await,
            Self::Consume(args) => args.run(stop).await,
            Self::Copy(args) => args.run(stop).await,
            Self::Redrive(args) => args.run(stop).await,
            Self::Doctor(args) => args.run(stop).await,
            Self::Top(args) => args.run(stop).await,
            Self::Admin(command) => command.run(stop).await,
            Self::Schemas(action) => action.run(stop).await,
            Self::Bench(args) => args.run(stop).await,
            Self::Mock(args) => args.run(stop).await,
            Self::Demo(args) => args.run(stop).await,
            Self::Completions(args) => args.run().await,
        }
    }
}
