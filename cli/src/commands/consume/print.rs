//! Prints records, and acknowledges each only after stdout has taken it.

use std::time::Duration;

use futures::FutureExt;
use steady_kafka::{Consumer, Delivery, Error, Message, Reader};

use super::decode::{Decoder, Undecoded};
use super::format::Format;
use super::goal::Goal;
use super::outage::Wait;
use super::shown::Shown;
use crate::exit::{Failure, Result};
use crate::json;
use crate::partitions::PartitionCounts;
use crate::signal::Stop;
use crate::stderr::Progress;
use crate::stdout::{Flushed, Stdout};

/// How long after a signal a full pipe may hold us up. The rest of the grace is for the commit.
const PIPE_PATIENCE: Duration = Duration::from_secs(5);

/// A member's records wait for a flush in their batches' memory, however little of them is printed.
const MAX_UNFLUSHED: usize = 1000;

/// The pause after a schema registry has failed.
const DECODE_AGAIN: Duration = Duration::from_millis(500);

/// What `consume` prints for each record.
pub enum Style {
    Format { format: Format, escape: bool },
    Json(PartitionCounts),
}

impl Style {
    pub fn write(&self, shown: &Shown<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Format { format, escape } => format.write(shown, *escape, out),
            Self::Json(counts) => write_json(shown, counts, out),
        }
    }
}

/// Appends the line that `--json` prints, and that `--batch` gives to a command.
pub fn write_json(shown: &Shown<'_>, counts: &PartitionCounts, out: &mut Vec<u8>) {
    let message = shown.message;
    let line = json::Line {
        topic: message.topic(),
        partition: message.partition(),
        partition_count: counts.known(message.topic()),
        offset: message.offset(),
        timestamp: message.timestamp_millis(),
        key: shown.key(),
        value: shown.value(),
        headers: message.headers(),
        decoded: shown.decoded(),
    };
    line.write(out);
}

/// Where records come from.
pub trait Source {
    type Item;
    /// What is kept of a record until stdout has taken it.
    type Receipt;

    /// Must be cancel-safe.
    async fn next(&mut self) -> steady_kafka::Result<Option<Self::Item>>;
    fn message(item: &Self::Item) -> &Message;
    fn receipt(item: Self::Item) -> Self::Receipt;
    fn acknowledge(receipt: Self::Receipt);

    /// Has a record come again, so that holding it stops no rebalance. If it cannot, it returns it.
    fn give_back(_: Self::Item) -> Option<Self::Item> {
        None
    }
}

impl Source for Reader {
    type Item = Message;
    /// A reader's record no longer counts against its budget, and would keep its whole batch alive.
    type Receipt = ();

    async fn next(&mut self) -> steady_kafka::Result<Option<Message>> {
        self.recv().await
    }

    fn message(message: &Message) -> &Message {
        message
    }

    fn receipt(_: Message) {}

    fn acknowledge((): ()) {}

    fn give_back(message: Message) -> Option<Message> {
        Some(message)
    }
}

impl Source for Consumer {
    type Item = Delivery;
    type Receipt = Delivery;

    async fn next(&mut self) -> steady_kafka::Result<Option<Delivery>> {
        self.recv().await
    }

    fn message(delivery: &Delivery) -> &Message {
        delivery
    }

    fn receipt(delivery: Delivery) -> Delivery {
        delivery
    }

    fn acknowledge(delivery: Delivery) {
        delivery.ack();
    }
}

/// Prints until the source ends or fails, `goal` is reached, the pipe closes or a signal comes.
pub async fn print<S: Source>(
    source: &mut S,
    style: &Style,
    decoder: &Decoder,
    goal: Goal,
    stop: &Stop,
) -> Result {
    let limit = goal.limit();
    let progress = Progress::start("printed", Stdout::is_terminal());
    let (mut stdout, mut unflushed, mut taken) = (Stdout::new(), Vec::new(), 0);
    let (mut undecoded, mut wait) = (None, Wait::default());
    while taken < limit {
        let first = async {
            match undecoded.take() {
                Some(item) => Ok(Some(item)),
                None => source.next().await,
            }
        };
        let Some(mut next) = stop.or(first).await else {
            return goal.stopped_after(taken, stop);
        };
        // Takes whatever else is ready, then flushes.
        let end = loop {
            let item = match next {
                Ok(Some(item)) => item,
                ended => break Some(ended.map(drop).map_err(Failure::from)),
            };
            // What has been printed must not wait for a registry.
            let decoded = match unflushed.is_empty() {
                true => stop.or(decoder.decode(S::message(&item))).await,
                false => decoder.decode(S::message(&item)).now_or_never(),
            };
            match decoded {
                Some(Ok(shown)) => style.write(&shown, &mut stdout.buffer),
                Some(Err(Undecoded::Invalid(error))) => break Some(Err(not_decoded(&error))),
                Some(Err(Undecoded::Setup(error))) => break Some(Err(error.into())),
                Some(Err(Undecoded::Outage(error))) if unflushed.is_empty() => {
                    wait.go_on("the schema registry", &error);
                    undecoded = S::give_back(item);
                    stop.or(tokio::time::sleep(DECODE_AGAIN)).await;
                    break None;
                }
                Some(Err(Undecoded::Outage(_))) | None => {
                    undecoded = Some(item);
                    break None;
                }
            }
            wait.end();
            unflushed.push(S::receipt(item));
            taken += 1;
            if taken == limit || stdout.is_full() || unflushed.len() == MAX_UNFLUSHED {
                break None;
            }
            match source.next().now_or_never() {
                Some(ready) => next = ready,
                None => break None,
            }
        };
        if flush(&mut stdout, stop).await? == Flushed::PipeClosed {
            break;
        }
        unflushed.drain(..).for_each(S::acknowledge);
        progress.set(taken);
        if let Some(end) = end {
            return end;
        }
    }
    Ok(())
}

fn not_decoded(error: &Error) -> Failure {
    Failure::failed(format!(
        "{error}. Nothing was skipped. Read it without -s, or set such records aside with --exec \
         and --dead-letter"
    ))
}

async fn flush(stdout: &mut Stdout, stop: &Stop) -> Result<Flushed> {
    let impatient = async {
        stop.requested().await;
        stop.or_expired(tokio::time::sleep(PIPE_PATIENCE)).await;
    };
    tokio::select! {
        biased;
        flushed = stdout.flush() => flushed,
        () = impatient => Err(Failure::failed(
            "stopped while nothing was reading stdout: the last records are incomplete there, and \
             were not acknowledged",
        )),
    }
}
