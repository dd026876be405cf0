//! Runs one program, and adds what it cost to the figures that it prints.
//!
//! A small process stands in between, because Linux starts a child's peak memory at its parent's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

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

/// The files of a program that prints no figures. It is timed from outside.
#[derive(clap::Args, Default)]
pub struct Redirection {
    #[arg(long)]
    pub stdin: Option<PathBuf>,
    #[arg(long)]
    pub stdout: Option<PathBuf>,
}

/// Runs a command line to its end.
pub fn measure(line: &[OsString], files: &Redirection) -> Result<Figures> {
    let mut meter = Command::new(std::env::current_exe()?);
    meter.arg("meter");
    for (flag, path) in [("--stdin", &files.stdin), ("--stdout", &files.stdout)] {
        if let Some(path) = path {
            meter.arg(flag).arg(path);
        }
    }
    let output = meter
        .arg("--")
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
    #[command(flatten)]
    files: Redirection,
    program: OsString,
    arguments: Vec<OsString>,
}

impl Args {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<()> {
        let mut command = tokio::process::Command::new(&self.program);
        command.args(&self.arguments).kill_on_drop(true);
        let Redirection { stdin, stdout } = &self.files;
        let (input, output) = (
            stdin.as_ref().map(File::open),
            stdout.as_ref().map(File::create),
        );
        command.stdin(input.transpose()?.map_or(Stdio::null(), Stdio::from));
        command.stdout(output.transpose()?.map_or(Stdio::piped(), Stdio::from));
        let began = Instant::now();
        let output = tokio::time::timeout(DEADLINE, command.spawn()?.wait_with_output()).await;
        let output = output.with_context(|| format!("still running after {DEADLINE:?}"))??;
        let seconds = began.elapsed().as_secs_f64();
        ensure!(output.status.success(), "{}", output.status);

        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let mut figures = match stdin.is_some() || stdout.is_some() {
            true => Figures::from([("seconds".into(), seconds)]),
            false => serde_json::from_slice(&output.stdout).context("it printed no figures")?,
        };
        figures.insert("cpu".into(), cpu(&usage));
        figures.insert("mib".into(), usage.max_rss() as f64 / MAX_RSS_PER_MIB);
        println!("{}", serde_json::to_string(&figures)?);
        Ok(())
    }
}
