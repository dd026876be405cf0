//! `steady doctor`: the library's report, as text or as JSON.

use std::time::Duration;

use serde_json::{Value, json};
use steady_kafka::doctor::{Check, Doctor, Report};

use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::signal::Stop;
use crate::{stdout, terminal};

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

    /// Look at this group's coordinator, rights and lag
    #[arg(short = 'G', long)]
    group: Option<String>,

    /// How long one step may take
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    step_timeout: u64,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        let doctor = Doctor::new(self.connection.builder()?)
            .step_timeout(Duration::from_secs(self.step_timeout));
        let doctor = self.topics.into_iter().fold(doctor, Doctor::topic);
        let doctor = self.group.into_iter().fold(doctor, Doctor::group);
        let report = stop.or(doctor.run()).await;
        let report = report.ok_or_else(|| stop.cut_short("before there was a verdict"))??;
        stdout::print(if self.json {
            as_json(&report)
        } else {
            as_text(&report)
        })
        .await?;
        // A mistake in the settings that only a broker could show is a finding like any other.
        report
            .require_no_failure()
            .map_err(|error| Failure::failed(error.to_string()))
    }
}

fn as_text(report: &Report) -> String {
    let lines = report
        .checks()
        .iter()
        .map(|check| terminal::escaped(&check.to_string()) + "\n");
    lines.collect()
}

fn as_json(report: &Report) -> String {
    let object = json!({
        "ok": report.first_failure().is_none(),
        "first_failure": report.first_failure().map(check),
        "checks": Value::from_iter(report.checks().iter().map(check)),
    });
    super::admin::listing::safe_json(&format!("{object}\n"))
}

fn check(check: &Check) -> Value {
    let error = check.error();
    json!({
        "step": check.step().to_string(),
        "status": check.status().to_string(),
        "message": check.message(),
        "broker": error.and_then(|error| error.broker()),
        "topic": error.and_then(|error| error.topic()),
        "partition": error.and_then(|error| error.partition()),
        "bytes_per_second": check.bytes_per_second(),
    })
}
