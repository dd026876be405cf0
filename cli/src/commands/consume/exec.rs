//! `consume --exec`: its flags, and the runner that they describe.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};

use steady_kafka::{Order, Retry, Runner};

use super::goal::Goal;
use crate::exit::Result;
use crate::signal::Stop;

#[derive(clap::Args)]
#[command(next_help_heading = "Running a command")]
#[group(id = "exec_flags")]
pub struct Args {
    /// Run `sh -c COMMAND` for each record instead of printing it
    ///
    /// The value is its stdin. KAFKA_TOPIC, KAFKA_PARTITION, KAFKA_OFFSET and KAFKA_KEY are in its
    /// environment. Exit 0 acknowledges the record, and any other exit is retried.
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["format", "json"])]
    pub exec: Option<OsString>,

    /// Which records wait for each other
    #[arg(
        long,
        requires = "exec",
        default_value = "partition",
        ignore_case = true
    )]
    order: Ordering,

    /// The most commands that run at a time
    #[arg(long, value_name = "N", requires = "exec", default_value = "16")]
    pub concurrency: NonZeroUsize,

    /// Give up on a record after N attempts. By default there is no limit
    #[arg(long, value_name = "N", requires = "exec")]
    pub attempts: Option<NonZeroU32>,

    /// Send a record that is given up to this topic, instead of stopping
    #[arg(long, value_name = "TOPIC", requires = "exec")]
    pub dead_letter: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Ordering {
    Partition,
    Key,
    None,
}

impl Args {
    /// Runs the command on each record, until `goal` is reached or a signal comes.
    pub async fn run(&self, runner: Runner, goal: Goal, stop: &Stop) -> Result {
        let order = match self.order {
            Ordering::Partition => Order::Partition,
            Ordering::Key => Order::Key,
            Ordering::None => Order::None,
        };
        let mut runner = runner
            .order(order)
            .concurrency(self.concurrency.get())
            .stop_after(goal.limit());
        if let Some(attempts) = self.attempts {
            runner = runner.retry(Retry::default().attempts(attempts.get()));
        }
        if let Some(topic) = &self.dead_letter {
            runner = runner.dead_letter(topic);
            if self.attempts.is_none() {
                tracing::warn!("without --attempts, a command that fails is retried for ever");
            }
        }
        let control = runner.control();
        self.drive(runner, stop).await?;
        match stop.is_requested() {
            true => goal.stopped_after(control.metrics().records_acknowledged(), stop),
            false => Ok(()),
        }
    }

    #[cfg(unix)]
    async fn drive(&self, runner: Runner, stop: &Stop) -> Result {
        use std::time::Duration;

        use super::script::{Script, is_stdout_closed};

        /// Enough to commit, when there is no point in waiting for commands.
        const HASTE: Duration = Duration::from_secs(1);

        let script = Script::new(self.exec.clone().unwrap_or_default());
        let (control, can_give_up) = (runner.control(), self.attempts.is_some());
        let steering = control.clone();
        let running = runner.run(move |message| {
            let (script, control) = (script.clone(), steering.clone());
            async move {
                let result = script.run(&message).await;
                if result.is_err() && is_stdout_closed() {
                    control.shutdown(HASTE);
                    // The fault is not the record's, so this must not count as its last attempt.
                    if can_give_up {
                        std::future::pending::<()>().await;
                    }
                }
                result
            }
        });
        let signals = async {
            stop.requested().await;
            control.shutdown(stop.grace());
            stop.expired().await;
            control.shutdown(HASTE);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = signals => Ok(()),
            result = running => Ok(result?),
        }
    }

    #[cfg(not(unix))]
    async fn drive(&self, _: Runner, _: &Stop) -> Result {
        Err(crate::exit::Failure::usage("--exec needs a Unix shell"))
    }
}
