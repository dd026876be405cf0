//! Probes of the runner, in order of key. Their handlers only count, so the runner is what is measured.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use steady_kafka::{Consumer, Message, Order, Runner};

use super::Tally;

static RECORDS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

pub async fn at_once(consumer: Consumer, records: usize) -> Result<Tally> {
    let running = runner(consumer, records).run(|message| async move {
        count(&message);
        Ok(())
    });
    Ok(running.await.map(tally)?)
}

/// A handler that waits, as for a database, gets a task of its own.
pub async fn waiting(consumer: Consumer, records: usize) -> Result<Tally> {
    let running = runner(consumer, records).run(|message| async move {
        tokio::task::yield_now().await;
        count(&message);
        Ok(())
    });
    Ok(running.await.map(tally)?)
}

pub async fn batches(consumer: Consumer, records: usize) -> Result<Tally> {
    let runner = runner(consumer, records).batches(500, Duration::from_millis(100));
    let running = runner.run_batches(|messages, _| async move {
        messages.iter().for_each(count);
        Ok(())
    });
    Ok(running.await.map(tally)?)
}

fn runner(consumer: Consumer, records: usize) -> Runner {
    Runner::new(consumer)
        .order(Order::Key)
        .stop_after(records as u64)
}

fn count(message: &Message) {
    RECORDS.fetch_add(1, Relaxed);
    BYTES.fetch_add(message.value().map_or(0, <[u8]>::len), Relaxed);
}

fn tally((): ()) -> Tally {
    Tally {
        records: RECORDS.load(Relaxed),
        bytes: BYTES.load(Relaxed),
        ..Tally::default()
    }
}
