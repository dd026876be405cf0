//! Runs one program, and adds what it cost to the figures that it prints.
//!
//! A small process stands in between, because Linux starts a child's peak memory at its parent's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Usage, UsageWho, getrusage};
use nix::sys::time::TimeValLike;

const DEADLINE: Duration = Duration::from_secs(600);
const MAX_RSS_PER_MIB: f64 = if cfg!(target_os = "macos") {
    1024.0 * 1024.0
} else {
    1024.0
};

/// What a run reports, by name: `records`, `bytes`, `seconds`, `cpu`, `mib` and any others.
pub type Figures = BTreeMap<String, f64>;

/// Runs a command line to its end.
pub fn measure(line: &[OsString]) -> Result<Figures> {
    let mut meter = Command::new(std::env::current_exe()?);
    let output = meter
        .args(["meter", "--"])
        .args(line)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "{line:?} failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// User and system time, in seconds.
pub fn cpu(usage: &Usage) -> f64 {
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

#[derive(clap::Args)]
pub struct Args {
    program: OsString,
    arguments: Vec<OsString>,
}

impl Args {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<()> {
        let mut command = tokio::process::Command::new(&self.program);
        let output = command.args(&self.arguments).kill_on_drop(true).output();
        let output = tokio::time::timeout(DEADLINE, output).await;
        let output = output.with_context(|| format!("still running after {DEADLINE:?}"))??;
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        ensure!(output.status.success(), "{}", output.status);

        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let mut figures: Figures =
            serde_json::from_slice(&output.stdout).context("it did not print its figures")?;
        figures.insert("cpu".into(), cpu(&usage));
        figures.insert("mib".into(), usage.max_rss() as f64 / MAX_RSS_PER_MIB);
        println!("{}", serde_json::to_string(&figures)?);
        Ok(())
    }
}
