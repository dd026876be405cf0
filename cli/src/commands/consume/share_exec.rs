//! `consume --share --exec`: runs commands on a share group's records.
//!
//! A record whose command fails keeps its place among the `--concurrency` running ones until it is
//! settled. Releasing it would make room for more records, also beyond the count of `-c`.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::slice;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use steady_kafka::{ShareConsumer, ShareDelivery};

use super::exec::Args;
use super::goal::Goal;
use super::script::{Script, is_stdout_closed};
use crate::exit::{Failure, Result};
use crate::signal::Stop;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// Takes the records of `goal`, or fewer after a signal or an error, and lets their commands finish.
pub async fn run(
    consumer: &ShareConsumer,
    script: Script,
    args: &Args,
    goal: Goal,
    stop: &Stop,
) -> Result {
    let (mut limit, finished) = (goal.limit(), Cell::new(0));
    let (mut running, mut result) = (FuturesUnordered::new(), Ok(()));
    while limit > 0 || !running.is_empty() {
        let has_room = limit > 0 && running.len() < args.concurrency.get();
        let flow = tokio::select! {
            biased;
            () = stop.expired() => {
                let message = "stopped while commands were running: their records will come again";
                return Failure::gravest(result, Err(Failure::failed(message)));
            }
            () = stop.requested(), if limit > 0 => ControlFlow::Break(Ok(())),
            Some(flow) = running.next() => flow,
            next = consumer.recv(), if has_room => match next {
                Ok(Some(delivery)) => {
                    limit -= 1;
                    running.push(handle(delivery, &script, args, &finished, stop));
                    ControlFlow::Continue(())
                }
                ended => ControlFlow::Break(ended.map(drop).map_err(Failure::from)),
            },
        };
        if let ControlFlow::Break(why) = flow {
            (limit, result) = (0, result.and(why));
        }
    }
    match stop.is_requested() {
        true => result.and_then(|()| goal.stopped_after(finished.get(), stop)),
        false => result,
    }
}

/// Breaks if no more records should be taken. This one then goes back to the group on close.
async fn handle(
    delivery: ShareDelivery,
    script: &Script,
    args: &Args,
    finished: &Cell<u64>,
    stop: &Stop,
) -> ControlFlow<Result> {
    let (mut attempt, mut failures, mut delay) = (1u32, 0u64, FIRST_DELAY);
    loop {
        let error = match script
            .run(slice::from_ref(delivery.message()), attempt)
            .await
        {
            Ok(Ok(())) => break,
            Ok(Err(error)) => error,
            Err(fatal) => return ControlFlow::Break(Err(fatal)),
        };
        failures += 1;
        let (topic, partition) = (delivery.topic(), delivery.partition());
        let what = format!(
            "{topic} partition {partition} offset {}: {error}",
            delivery.offset()
        );
        if is_stdout_closed() {
            return ControlFlow::Break(Ok(()));
        } else if error.is_unavailable() {
            if failures.is_power_of_two() {
                tracing::warn!("{what}. That is waited out, and spends no attempt");
            }
        } else if (args.attempts).is_some_and(|most| attempt >= most.get() || error.is_permanent())
        {
            tracing::warn!("{what}. The record is rejected after attempt {attempt}");
            delivery.reject();
            finished.set(finished.get() + 1);
            return ControlFlow::Continue(());
        } else if error.is_permanent() {
            let message = format!("{what}. Give --attempts to have such a record rejected");
            return ControlFlow::Break(Err(Failure::failed(message)));
        } else {
            if attempt.is_power_of_two() {
                tracing::warn!("{what}. Trying again after attempt {attempt}");
            }
            attempt = attempt.saturating_add(1);
        }
        delivery.keep_alive();
        if stop.or(tokio::time::sleep(delay)).await.is_none() {
            return ControlFlow::Break(Ok(()));
        }
        delay = LONGEST_DELAY.min(delay * 2);
    }
    delivery.accept();
    finished.set(finished.get() + 1);
    ControlFlow::Continue(())
}
