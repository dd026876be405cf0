//! `consume --share`: a member of a share group.

use std::time::Duration;

use steady_kafka::ShareConsumer;

use super::Job;
use super::input::Input;
use crate::exit::{Failure, Result};

/// Enough to send the last verdicts, even once the grace has ended.
const SHORTEST_CLOSE: Duration = Duration::from_secs(1);

pub async fn run(job: Job<'_>, input: &Input, group: &str) -> Result {
    let (exec, goal, stop) = (&job.args.exec, job.goal, job.stop);
    let Some(mut consumer) = stop.or(join(&job, input, group)).await.transpose()? else {
        return goal.stopped_after(0, stop);
    };
    let handled = match &exec.exec {
        None => job.print(&mut consumer).await,
        #[cfg(unix)]
        Some(text) => super::share_exec::run(&consumer, job.script(text), exec, goal, stop).await,
        #[cfg(not(unix))]
        Some(_) => Err(super::exec::needs_unix()),
    };
    let closed = consumer.close(stop.grace().max(SHORTEST_CLOSE)).await;
    Failure::gravest(
        handled,
        closed.map_err(|why| Failure::failed(why.to_string())),
    )
}

async fn join(job: &Job<'_>, input: &Input, group: &str) -> Result<ShareConsumer> {
    let mut builder = ShareConsumer::builder(job.client, group).start(input.span.group_start());
    if job.args.keep_group_config {
        builder = builder.keep_group_config();
    }
    // A record that is acquired and left over loses one of its deliveries. This way no more are
    // left over than the next such run takes.
    if let limit @ ..500 = job.goal.limit() {
        builder = builder.max_acquired(limit.max(1) as usize);
    }
    let builder = (input.names()).fold(builder, |builder, topic| builder.topic(topic));
    Ok(builder.join().await?)
}
