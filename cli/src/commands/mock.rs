//! `steady mock`: the embedded cluster on loopback, until a signal.

use std::io::ErrorKind;

use steady_kafka_testkit::{TestCluster, TestRegistry};

use crate::exit::{Failure, Result};
use crate::signal::Stop;
use crate::stdout;

const EXAMPLES: &str = "\
It prints its bootstrap address and serves until it is stopped. Records stay in memory.

Examples:
  steady mock --port 9092 --topic orders:4
  steady mock --brokers 3 --topic in:6 --topic out:6
  steady mock --port 9092 --topic orders --registry 8081";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The number of brokers
    #[arg(long, value_name = "N", default_value_t = 1)]
    brokers: i32,

    /// The first broker's port; the others follow it. 0 takes free ports
    #[arg(long, value_name = "P", default_value_t = 0)]
    port: u16,

    /// A topic to create, with one partition unless a number is given; repeatable
    #[arg(short, long = "topic", value_name = "NAME[:PARTITIONS]", value_parser = topic)]
    topics: Vec<(String, i32)>,

    /// Serve a schema registry too, and print its URL on a second line. Without P, on a free port
    #[arg(long, value_name = "P", num_args = 0..=1, default_missing_value = "0")]
    registry: Option<u16>,
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        let plan = TestCluster::builder()
            .brokers(self.brokers)
            .listen(self.port);
        let plan =
            (self.topics.into_iter()).fold(plan, |plan, (name, count)| plan.topic(name, count));
        let cluster = plan.try_build().map_err(|why| match why.kind() {
            ErrorKind::InvalidInput => Failure::usage(why.to_string()),
            _ => Failure::failed(why.to_string()),
        })?;
        // A copy between two mocks must be able to tell them apart.
        cluster.set_cluster_id(&format!("mock-{}", cluster.bootstrap()));
        let registry = (self.registry.map(TestRegistry::listen).transpose())
            .map_err(|why| Failure::failed(format!("cannot serve --registry: {why}")))?;
        let url = (registry.as_ref()).map_or(String::new(), |it| it.url() + "\n");
        stdout::print(format!("{}\n{url}", cluster.bootstrap())).await?;
        stop.requested().await;
        Ok(())
    }
}

fn topic(text: &str) -> Result<(String, i32), &'static str> {
    let (name, count) = text.split_once(':').unwrap_or((text, "1"));
    let count = count
        .parse()
        .map_err(|_| "give a number of partitions, as in orders:4")?;
    Ok((name.into(), count))
}
