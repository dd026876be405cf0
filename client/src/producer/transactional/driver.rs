//! The task that makes the machine's requests and flushes, and keeps its time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use tokio::time::Instant;

use super::client::TxnClient;
use crate::Producer;
use crate::error::Result;
use crate::health::{Finding, ProblemBoard, ProblemKind};
use crate::net::Throttle;
use crate::pause::PauseDetector;
use crate::producer::timeouts::GRACE;
use crate::producer::transaction::request::TxnResponse;
use crate::producer::transaction::{Transactions, TxnMachine};
use crate::task::{lock, sleep_until_some};

/// Ends when the producer has been closed. It keeps `producer` open until then.
pub(super) async fn run(
    shared: Arc<Transactions>,
    board: Arc<Mutex<ProblemBoard>>,
    producer: Producer,
    client: TxnClient,
) {
    let (coordinator, mut client) = (client.coordinator().clone(), Some(client));
    let mut calling: Fuse<BoxFuture<'_, (TxnClient, TxnResponse)>> = Fuse::terminated();
    let mut flushing: Fuse<BoxFuture<'_, Result<()>>> = Fuse::terminated();
    let mut pauses = PauseDetector::new(Instant::now());
    // Since when the coordinator has failed or not answered, without the pauses of this process.
    let mut waiting_since: Option<Instant> = None;
    let mut check_at = None;
    loop {
        let now = Instant::now();
        // Without a check to wake it, the task may sleep for any time.
        let pause = check_at.and(Some(pauses.observe(now))).unwrap_or_default();
        let is_closing = shared.with(|machine| machine.postpone_close(pause));
        waiting_since = waiting_since.map(|since| now.min(since + pause));
        let request = shared.with(|machine| machine.poll(now));
        if shared.with(|machine| machine.is_finished(now)) {
            break;
        }
        if let Some(request) = request
            && let Some(mut client) = client.take()
        {
            let call = async move {
                let response = client.run(request).await;
                (client, response)
            };
            calling = call.boxed().fuse();
            waiting_since.get_or_insert(now);
        }
        let throttle = coordinator.throttles(now).pop();
        let (wants_flush, wake_at, finding) = shared.with(|machine| {
            let finding = finding(machine, waiting_since, throttle, now);
            (machine.wants_flush(), machine.wake_at(now), finding)
        });
        if wants_flush && flushing.is_terminated() {
            flushing = producer.flush().boxed().fuse();
        }
        lock(&board).update(finding, now);
        shared.wake_callers();
        producer.shared.accumulator.mailbox().tell(|_| ());

        check_at = (is_closing || waiting_since.is_some()).then(|| pauses.next_check());
        tokio::select! {
            biased;
            (free, response) = &mut calling => {
                client = Some(free);
                let is_failing = shared.with(|machine| {
                    machine.handle(response, Instant::now());
                    machine.retry().error().is_some()
                });
                waiting_since = waiting_since.filter(|_| is_failing);
            }
            result = &mut flushing => shared.with(|machine| machine.handle_flushed(result, Instant::now())),
            () = shared.wait_for_news() => {}
            () = sleep_until_some(wake_at.into_iter().chain(check_at).min()) => {}
        }
    }
    shared.wake_callers();
    producer.shared.close_within(Duration::ZERO);
}

fn finding(
    machine: &TxnMachine,
    waiting_since: Option<Instant>,
    throttle: Option<Throttle>,
    now: Instant,
) -> Option<Finding> {
    if let Some(cause) = machine.fatal().cloned() {
        let (kind, since) = (ProblemKind::Stopped, now);
        return Some(Finding { kind, cause, since });
    }
    let since = waiting_since.filter(|since| now >= *since + GRACE)?;
    let kind = match (machine.retry().error(), throttle) {
        (Some(error), _) => ProblemKind::of_or(error, ProblemKind::NoCoordinator),
        (None, Some(throttle)) => return Some(throttle.finding()),
        (None, None) => ProblemKind::NoCoordinator,
    };
    let cause = machine.delay();
    Some(Finding { kind, cause, since })
}
