//! `steady top`: the figures of a [`LagMonitor`], live in a terminal.
//!
//! The runtime's thread runs the monitor and publishes snapshots. Another thread owns the terminal, so
//! keys work whatever the brokers do, and a terminal that does not read holds up no request.

mod browser;
mod draw;
mod screen;
mod snapshot;
mod text;

use std::io::{self, IsTerminal};
use std::time::Duration;

use steady_kafka::admin::{Admin, LagMonitor};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::subscriber::{NoSubscriber, set_default};

use self::snapshot::Snapshot;
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::lag::{self, StuckAfter};
use crate::signal::Stop;
use crate::stdout::Stdout;

const EXAMPLES: &str = "\
It changes nothing. Stuck groups come first. Enter opens a group, / filters, ? explains and q quits.

Examples:
  steady top -b localhost:9092
  steady top -F client.properties -G billing -G shipping --stuck-after 90s";

/// How often the figures on the screen are renewed, and so how soon stale ones are marked.
const PUBLISH: Duration = Duration::from_millis(250);
/// How long the terminal may take to be restored. It may have gone.
const RESTORE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show this group, and not all; repeatable
    #[arg(short = 'G', long = "group", value_name = "GROUP")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    groups: Vec<String>,

    /// How often the brokers are asked
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = lag::interval)]
    interval: Duration,

    #[command(flatten)]
    stuck_after: StuckAfter,

    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        if !Stdout::is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
            return Err(Failure::usage(
                "top draws on a terminal, and stdout is not one that it can draw on. \
                 For text or JSON, use `steady groups describe GROUP`, with --watch to repeat it",
            ));
        }
        let Some(client) = stop.or(self.connection.connect()).await else {
            return Ok(());
        };
        let monitor = LagMonitor::new(&Admin::new(&client?)).interval(self.interval);
        let monitor = monitor.stuck_after(self.stuck_after.time());
        let mut monitor = self.groups.iter().fold(monitor, LagMonitor::group);

        // A log line would tear the screen, which shows the same problems.
        let _silence = (io::stderr().is_terminal()).then(|| set_default(NoSubscriber::new()));
        let failed = |why: io::Error| Failure::failed(format!("cannot use the terminal: {why}"));
        let hang_up = hang_up().map_err(failed)?;
        let (snapshots, shown) = watch::channel(Default::default());
        let mut screen = tokio::task::spawn_blocking(move || screen::run(shown, self.interval));
        let publish = async move {
            // Only a controlling terminal says with SIGHUP that it has closed.
            while Stdout::is_terminal() {
                monitor.watch_for(PUBLISH).await;
                snapshots.send_replace(Snapshot::of(&monitor).into());
            }
        };
        tokio::select! {
            biased;
            ended = &mut screen => return ended.unwrap_or_else(|why| Err(why.into())).map_err(failed),
            () = stop.requested() => {}
            () = hang_up => {}
            () = publish => {}
        }
        // The screen ends because the snapshots have.
        let _ = timeout(RESTORE, screen).await;
        Ok(())
    }
}

/// SIGHUP and SIGQUIT would otherwise end the program with the terminal in raw mode.
#[cfg(unix)]
fn hang_up() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut hang_up, mut quit) = (signal(SignalKind::hangup())?, signal(SignalKind::quit())?);
    Ok(async move {
        tokio::select! {
            biased;
            _ = hang_up.recv() => {}
            _ = quit.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn hang_up() -> io::Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}
