//! Sends records at a fixed rate, and times each from its `enqueue` until it is stored.
//!
//! The records that are due together share one future, since a future for each would be a fifth of the
//! CPU time that is measured. No record waits for another, so a slow partition slows only its own.

use std::future::poll_fn;
use std::mem::replace;
use std::num::NonZero;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};
use steady_kafka::{Producer, Receipt};
use tokio::time::{Instant, sleep_until};

use super::Tally;
use super::load::Load;
use crate::exit::Result;

/// A sender that is behind looks at its receipts after this many records. Its timer is past, so it does not wait.
const BURST_MAX: usize = 32;

pub(super) async fn pace(
    producer: &Producer,
    load: &Load,
    records: u64,
    rate: NonZero<u32>,
    tally: &mut Tally,
) -> Result {
    let (began, mut flying) = (Instant::now(), FuturesUnordered::new());
    let (mut timer, mut burst) = (pin!(sleep_until(began)), Vec::new());
    for (index, pair @ (_, value)) in (0..).zip(load.pairs(0..records)) {
        let due = began + Duration::from_secs(index) / rate.get();
        let mut sent = Instant::now();
        if due > sent || burst.len() == BURST_MAX {
            let next = Vec::with_capacity(burst.len());
            flying.push(latencies(replace(&mut burst, next)));
            if due > sent {
                timer.as_mut().reset(due);
            }
            loop {
                tokio::select! {
                    biased;
                    Some(stored) = flying.next() => tally.latencies.extend(stored?),
                    () = &mut timer => break,
                }
            }
            sent = Instant::now();
        }
        tally.behind = tally.behind.max(sent - due);
        burst.push((producer.enqueue(load.record(pair)).await?, sent));
        tally.count(Some(value));
    }
    flying.push(latencies(burst));
    while let Some(stored) = flying.next().await {
        tally.latencies.extend(stored?);
    }
    Ok(())
}

/// How long each record of a burst has taken, given its receipt and its time of sending.
async fn latencies(mut burst: Vec<(Receipt, Instant)>) -> steady_kafka::Result<Vec<Duration>> {
    let mut results = Vec::with_capacity(burst.len());
    poll_fn(|cx| {
        let now = Instant::now();
        burst.retain_mut(|(receipt, sent)| {
            let polled = receipt.poll_unpin(cx);
            (polled.map(|stored| results.push(stored.map(|_| now - *sent)))).is_pending()
        });
        match burst.is_empty() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    })
    .await;
    results.into_iter().collect()
}
