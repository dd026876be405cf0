//! Measures steady-kafka on a real broker, alone and beside other clients.
//!
//! Whatever is measured is a process of its own, so that it is charged for no compiler, broker,
//! relay or check.

mod broker;
mod chart;
mod contender;
mod meter;
mod payload;
mod probes;
mod shell;
mod table;
mod topic;
mod trial;
mod workload;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use steady_kafka_integration_tests::V4_4;
use sysinfo::{Cpu, CpuRefreshKind, RefreshKind, System};

use broker::Broker;
use contender::{Contender, Library};
use trial::Outcome;
use workload::{COMPARISON, Link, SCENARIOS, Workload};

/// Measure steady-kafka on a real broker, and print a Markdown table
#[derive(Parser)]
#[command(
    bin_name = "bench/run",
    after_help = "`codec` runs the micro-benchmarks."
)]
enum Command {
    /// The main workloads, beside rdkafka and franz-go
    Compare {
        #[command(flatten)]
        plan: Plan,
        /// How often each client runs each workload
        #[arg(long, default_value = "3")]
        rounds: NonZero<usize>,
        /// Where to write the chart [default: target/performance.svg]
        #[arg(long, value_name = "FILE")]
        chart: Option<PathBuf>,
    },
    /// Other ways to use the library, beside the other clients where they have the same flags
    Scenarios {
        #[command(flatten)]
        plan: Plan,
        /// How often each client runs each workload
        #[arg(long, default_value = "1")]
        rounds: NonZero<usize>,
    },
    #[command(hide = true)]
    Probe(probes::Args),
    #[command(hide = true)]
    Meter(meter::Args),
}

#[derive(clap::Args)]
struct Plan {
    /// Only these. An unknown name lists them all
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,

    /// Who takes part
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "steady-kafka,franz-go,rdkafka,kcat"
    )]
    clients: Vec<Library>,

    /// Multiply the numbers of records by this, from 0.001 to 100
    #[arg(long, default_value = "1", value_name = "FACTOR")]
    scale: f64,

    /// Use this plaintext cluster rather than start a broker. Topics named steady-bench-* are made and deleted
    #[arg(short, long, value_name = "HOST:PORT")]
    bootstrap: Option<String>,

    /// Use this `steady` rather than build one
    #[arg(long, value_name = "FILE")]
    steady: Option<PathBuf>,
}

struct Results {
    setup: [String; 2],
    outcomes: Vec<Outcome>,
}

impl Plan {
    fn select(&self, all: &[Workload]) -> Result<Vec<Workload>> {
        ensure!(
            (0.001..=100.0).contains(&self.scale),
            "--scale takes 0.001 to 100"
        );
        let names: Vec<_> = all.iter().map(|workload| workload.name).collect();
        if let Some(name) = self
            .workloads
            .iter()
            .find(|it| !names.contains(&it.as_str()))
        {
            bail!(
                "no workload is called {name:?}. There are: {}",
                names.join(" ")
            );
        }
        let wanted = |it: &&Workload| {
            self.workloads.is_empty() || self.workloads.iter().any(|name| name == it.name)
        };
        let chosen: Vec<_> = all
            .iter()
            .filter(wanted)
            .map(|it| it.scaled(self.scale))
            .collect();
        if self.bootstrap.is_some()
            && let Some(it) = chosen.iter().find(|it| it.link != Link::Plain)
        {
            bail!(
                "{} needs a broker of its own. Name other workloads, or leave out --bootstrap",
                it.name
            );
        }
        Ok(chosen)
    }

    /// Prints each workload's rows as it ends, so that a failure loses none of the earlier ones.
    #[tokio::main(flavor = "current_thread")]
    async fn run(&self, all: &[Workload], rounds: NonZero<usize>) -> Result<Results> {
        let workloads = self.select(all)?;
        let steady = Contender::build(Library::SteadyKafka, self.steady.as_deref())?;
        let mut contenders = Vec::new();
        let takes_part = |library: &Library| workloads.iter().any(|it| it.job.is_for(*library));
        for library in self.clients.iter().copied().filter(takes_part) {
            contenders.push(match library {
                Library::SteadyKafka => steady.clone(),
                _ => Contender::build(library, None)?,
            });
        }
        let setup = self.describe(&contenders, rounds);
        print!("{}", table::head(&setup));

        let mut outcomes = Vec::new();
        // The relay would cost the other workloads a share of the machine.
        let is_distant = |workload: &Workload| workload.link == Link::Distant;
        for alike in workloads.chunk_by(|a, b| is_distant(a) == is_distant(b)) {
            let broker = match &self.bootstrap {
                Some(address) => Broker::at(address).await?,
                None => Broker::start(is_distant(&alike[0])).await?,
            };
            trial::warm_up(&broker, &steady, alike, self.scale)
                .await
                .context("warming up")?;
            for workload in alike {
                let outcome = trial::run(&broker, &steady, &contenders, workload, rounds.get());
                let outcome = outcome.await.context(workload.name)?;
                print!("{}", table::rows(&outcome));
                outcomes.push(outcome);
            }
        }
        Ok(Results { setup, outcomes })
    }

    /// The versions and the hardware, without which no figure means anything.
    fn describe(&self, contenders: &[Contender], rounds: NonZero<usize>) -> [String; 2] {
        let versions: Vec<_> = contenders.iter().map(|it| it.version.as_str()).collect();
        let only_cpus = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        let system = System::new_with_specifics(only_cpus).ok();
        let cpu = system.as_ref().and_then(|it| it.cpus().first());
        let model = cpu.map_or("an unknown CPU", Cpu::brand);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let broker = match self.bootstrap {
            Some(_) => "against a given cluster".into(),
            None => format!("shared with one Kafka {V4_4} broker"),
        };
        [
            format!("{}.", versions.join(", ")),
            format!("{cores} cores of {model}, {broker}. Runs for each median: {rounds}."),
        ]
    }
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Compare {
            plan,
            rounds,
            chart,
        } => plan.run(COMPARISON, rounds).and_then(|results| {
            let path = chart.unwrap_or_else(|| contender::target_dir().join("performance.svg"));
            std::fs::write(&path, chart::draw(&results.outcomes, &results.setup))
                .with_context(|| format!("cannot write the chart to {path:?}"))?;
            eprintln!("The chart is in {}", path.display());
            Ok(())
        }),
        Command::Scenarios { plan, rounds } => plan.run(SCENARIOS, rounds).map(drop),
        Command::Probe(args) => args.run(),
        Command::Meter(args) => args.run(),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
