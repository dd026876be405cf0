//! `consume --exec` on the runner: for a reader, or for a member of a consumer group.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use steady_kafka::{Control, HandlerError, Message, ProblemKind, Runner};

use super::exec::Args;
use super::goal::Goal;
use super::outage::Wait;
use super::script::{Script, is_stdout_closed};
use crate::exit::{Failure, Result};
use crate::signal::Stop;

/// Enough to commit, when there is no point in waiting for commands.
const HASTE: Duration = Duration::from_secs(1);
const HEALTH_INTERVAL: Duration = Duration::from_secs(2);

/// Runs the command on each record or batch, until `goal` is reached or a signal comes.
pub async fn run(runner: Runner, script: Script, args: &Args, goal: Goal, stop: &Stop) -> Result {
    let runner = args.configure(runner).stop_after(goal.limit());
    let control = runner.control();
    let handler = Arc::new(Handler {
        script,
        control: control.clone(),
        can_give_up: args.can_give_up(),
        stop: stop.clone(),
        fatal: OnceLock::new(),
    });
    let signals = async {
        stop.requested().await;
        control.shutdown(stop.grace());
        stop.expired().await;
        control.shutdown(HASTE);
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        never = signals => never,
        result = handler.clone().run_on(runner, args.batch.is_some()) => result,
        never = report_outages(&control) => match never {},
    };
    let result = result.map_err(Failure::from);
    let fatal = handler.fatal.get().cloned();
    Failure::gravest(fatal.map_or(Ok(()), Err), result)?;
    match stop.is_requested() {
        true => goal.stopped_after(control.metrics().records_acknowledged(), stop),
        false => Ok(()),
    }
}

async fn report_outages(control: &Control) -> Infallible {
    use ProblemKind::{
        BrokerUnreachable, DependencyUnavailable, NoCoordinator, NoLeader, OpenTransaction,
        PartitionFailing,
    };
    let mut wait = Wait::default();
    loop {
        tokio::time::sleep(HEALTH_INTERVAL).await;
        let health = control.health();
        let outage = health.problems().iter().find_map(|it| match it.kind() {
            BrokerUnreachable | NoCoordinator | NoLeader | PartitionFailing => {
                Some(("Kafka", it.cause()))
            }
            DependencyUnavailable => Some(("what is unavailable", it.cause())),
            OpenTransaction => Some(("a transaction to end", it.cause())),
            _ => None,
        });
        match outage {
            Some((what, cause)) => wait.go_on(what, cause),
            None => wait.end(),
        }
    }
}

struct Handler {
    script: Script,
    control: Control,
    can_give_up: bool,
    stop: Stop,
    /// Why the handler has shut the runner down.
    fatal: OnceLock<Failure>,
}

impl Handler {
    async fn run_on(self: Arc<Self>, runner: Runner, in_batches: bool) -> steady_kafka::Result<()> {
        if in_batches {
            let running = runner.run_batches(move |batch, context| {
                let this = self.clone();
                async move { this.handle(&batch, context.attempt()).await }
            });
            return running.await;
        }
        let running = runner.run_with(move |message, context| {
            let this = self.clone();
            async move { this.handle(&[message], context.attempt()).await }
        });
        running.await
    }

    async fn handle(&self, messages: &[Message], attempt: u32) -> Result<(), HandlerError> {
        let result = self.script.run(messages, attempt).await.map_err(|error| {
            self.control.shutdown(self.stop.grace());
            HandlerError::unavailable(self.fatal.get_or_init(|| error).to_string())
        })?;
        if result.is_err() && is_stdout_closed() {
            self.control.shutdown(HASTE);
            // The fault is not the record's, so this must not count as its last attempt.
            if self.can_give_up {
                std::future::pending::<()>().await;
            }
        }
        result
    }
}
