//! The task that makes the machine's calls and flushes, and keeps its time.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use tokio::time::Instant;

use super::call::Reply;
use super::exchange::Exchange;
use super::{Machine, Transactions};
use crate::Producer;
use crate::error::{Error, ErrorKind, Result};
use crate::health::{Finding, ProblemKind};
use crate::task::{lock, sleep_until_some};

/// Trouble that ends within this is not worth a word.
const GRACE: Duration = Duration::from_secs(3);

/// Ends when the producer has been closed. It keeps `producer` open until then.
pub(super) async fn run(shared: Arc<Transactions>, producer: Producer, exchange: Exchange) {
    let mut exchange = Some(exchange);
    let mut calling: Fuse<BoxFuture<'_, (Exchange, Reply)>> = Fuse::terminated();
    let mut flushing: Fuse<BoxFuture<'_, Result<()>>> = Fuse::terminated();
    let mut asked_at = None;
    loop {
        let now = Instant::now();
        let (errand, wants_flush, wake_at, finding, is_finished) = shared.with(|machine| {
            let errand = machine.poll(now);
            let (finding, is_finished) =
                (finding(machine, asked_at, now), machine.is_finished(now));
            (
                errand,
                machine.wants_flush(),
                machine.wake_at(),
                finding,
                is_finished,
            )
        });
        if is_finished {
            break;
        }
        if let Some(errand) = errand
            && let Some(mut exchange) = exchange.take()
        {
            let call = async move {
                let reply = exchange.run(errand).await;
                (exchange, reply)
            };
            (calling, asked_at) = (call.boxed().fuse(), Some(now));
        }
        if wants_flush && flushing.is_terminated() {
            flushing = producer.flush().boxed().fuse();
        }
        lock(&shared.board).update(finding, now);
        shared.changed.notify_waiters();
        producer.shared.wake.notify_one();

        let overdue_at = asked_at.map(|at| at + GRACE).filter(|at| *at > now);
        tokio::select! {
            biased;
            (free, reply) = &mut calling => {
                (exchange, asked_at) = (Some(free), None);
                shared.with(|machine| machine.handle(reply, Instant::now()));
            }
            result = &mut flushing => shared.with(|machine| machine.handle_flushed(result, Instant::now())),
            () = shared.wake_driver.notified() => {}
            () = sleep_until_some(wake_at.into_iter().chain(overdue_at).min()) => {}
        }
    }
    shared.changed.notify_waiters();
    producer.shared.close_by(Instant::now(), closed());
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer has been closed")
}

fn finding(machine: &Machine, asked_at: Option<Instant>, now: Instant) -> Option<Finding> {
    if let Some(cause) = machine.fatal().cloned() {
        let kind = ProblemKind::Stopped;
        return Some(Finding {
            kind,
            cause,
            since: now,
        });
    }
    let since = machine.trouble().map(|(_, since)| *since).or(asked_at)?;
    (now >= since + GRACE).then(|| Finding {
        kind: ProblemKind::NoCoordinator,
        cause: machine.delay(),
        since,
    })
}
