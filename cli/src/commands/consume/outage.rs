//! Says that a runner is waiting out an outage, which the library logs only once, as it starts.

use std::convert::Infallible;
use std::time::Duration;

use steady_kafka::{Control, Problem, ProblemKind};
use tokio::time::{Instant, sleep};

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

/// Warns when an outage starts, every minute while it lasts, and when it is over.
pub async fn report(control: &Control) -> Infallible {
    let look = async || {
        sleep(LOOK_INTERVAL).await;
        let health = control.health();
        health.problems().iter().find(|it| is_outage(it)).cloned()
    };
    loop {
        let Some(first) = look().await else { continue };
        tracing::warn!(
            "waiting for {}, however long that takes. No record is skipped, and no attempt is spent",
            match first.kind() {
                ProblemKind::DependencyUnavailable => "what is unavailable",
                _ => "Kafka",
            }
        );
        let (seen, mut reminded) = (Instant::now(), Instant::now());
        let seconds = || (first.age() + seen.elapsed()).as_secs();
        while let Some(problem) = look().await {
            if reminded.elapsed() >= REMINDER_INTERVAL {
                reminded = Instant::now();
                tracing::warn!("still waiting after {} s: {}", seconds(), problem.cause());
            }
        }
        tracing::warn!("the wait is over after {} s", seconds());
    }
}

fn is_outage(problem: &Problem) -> bool {
    use ProblemKind::{
        BrokerUnreachable, DependencyUnavailable, NoCoordinator, NoLeader, PartitionFailing,
    };
    matches!(
        problem.kind(),
        BrokerUnreachable | DependencyUnavailable | NoCoordinator | NoLeader | PartitionFailing
    )
}
