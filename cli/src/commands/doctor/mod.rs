//! `steady doctor`: the library's report and a look at the schema registry, as text or as JSON.

mod finding;
mod registry;

use std::time::Duration;

use serde_json::{Value, json};
use steady_kafka::doctor::{Doctor, Status};

use self::finding::Finding;
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::lag::{self, StuckAfter};
use crate::registry::RegistryUrl;
use crate::signal::Stop;
use crate::stdout;

const EXAMPLES: &str = "\
It changes nothing. It exits with 1 if a step fails; warnings alone leave the exit at 0.

Examples:
  steady doctor -b localhost:9092
  steady doctor -F client.properties -t orders -G billing";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Look at this topic, the link to its leaders and the placement of its keys; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,

    /// Look at this group's coordinator and rights, and watch it to see why it lags
    #[arg(short = 'G', long)]
    group: Option<String>,

    /// How long one step may take
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = lag::duration_or_seconds)]
    step_timeout: Duration,

    #[command(flatten)]
    stuck_after: StuckAfter,

    /// Print one JSON object
    #[arg(short = 'J', long)]
    json: bool,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    registry: RegistryUrl,
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        let timeout = self.step_timeout;
        let doctor = Doctor::new(self.connection.builder()?).step_timeout(timeout);
        let doctor = doctor.stuck_after(self.stuck_after.time());
        let doctor = self.topics.iter().fold(doctor, Doctor::topic);
        let doctor = self.group.iter().fold(doctor, Doctor::group);
        let registry = self.registry.open_if_named(&self.connection);
        if self.group.is_some() {
            self.stuck_after.announce();
        }
        let both = async {
            tokio::join!(
                doctor.run(),
                registry::examine(registry, &self.topics, timeout)
            )
        };
        let (report, of_registry) =
            (stop.or(both).await).ok_or_else(|| stop.cut_short("before there was a verdict"))?;
        let report = report?;
        let findings = Vec::from_iter(report.checks().iter().map(Finding::from).chain(of_registry));
        let first_failure = findings.iter().find(|it| it.status == Status::Failed);
        stdout::print(match self.json {
            true => as_json(&findings, first_failure),
            false => findings.iter().map(Finding::as_line).collect(),
        })
        .await?;
        // A mistake in the settings that only a broker could show is a finding like any other.
        first_failure.map_or(Ok(()), |Finding { step, message, .. }| {
            Err(Failure::failed(format!(
                "the first step that fails is {step}: {message}"
            )))
        })
    }
}

fn as_json(findings: &[Finding], first_failure: Option<&Finding>) -> String {
    let object = json!({
        "ok": first_failure.is_none(),
        "first_failure": first_failure.map(Finding::as_json),
        "checks": Value::from_iter(findings.iter().map(Finding::as_json)),
    });
    super::admin::listing::safe_json(&format!("{object}\n"))
}
