//! Sending the input, and the order in which that ends.
//!
//! One half feeds lines to the producer while the other follows their receipts in input order.

use std::time::Duration;

use steady_kafka::{Error, ErrorKind, Producer};

use super::input::Input;
use super::outcomes::Outcomes;
use super::queue::{Queue, Sent};
use super::records::{Records, Refusal};
use crate::exit::{Failure, Result};
use crate::lines::Chunk;
use crate::signal::{SIGPIPE, Stop};
use crate::stdout::Stdout;

pub struct Feed {
    pub input: Input,
    pub records: Records,
    pub report: bool,
    pub gapless: bool,
}

impl Feed {
    pub async fn send(mut self, producer: &Producer, stop: &Stop) -> Result {
        let terminal_busy = self.input.is_terminal() || self.report && Stdout::is_terminal();
        let outcomes = Outcomes::new(self.report, terminal_busy, self.input.unit(), stop);
        let queue = Queue::default();
        let sending = async {
            let fed = stop.or_expired(self.feed(producer, &queue, stop)).await;
            queue.finish();
            // The receipts hold the same failures, line by line.
            let _ = drain(producer, stop).await;
            fed.unwrap_or_else(|| {
                Err(Failure::failed(
                    "stopped with lines that were read and not sent",
                ))
            })
        };
        let (fed, settled) = tokio::join!(biased; sending, outcomes.follow(&queue));
        Failure::gravest(settled, fed)
    }

    /// Enqueues lines until the input ends, a signal comes, or going on is useless.
    async fn feed(&mut self, producer: &Producer, queue: &Queue, stop: &Stop) -> Result {
        let mut chunks = self.input.read();
        while !self.records.is_at_count() {
            let chunk = tokio::select! {
                biased;
                // The rest of the input is not sent, so this closed pipe must not pass for success.
                () = queue.closed(), if !(chunks.is_closed() && chunks.is_empty()) => {
                    let how_far = self.input.how_far(self.records.number());
                    return Err(Failure::cut_short(SIGPIPE, format!("the report was closed {how_far}")));
                }
                // The lines that have already been read are still sent.
                () = stop.requested(), if !chunks.is_closed() => {
                    chunks.close();
                    continue;
                }
                chunk = async { queue.has_room().await; chunks.recv().await } => chunk.transpose()?,
            };
            // The signal may have ended the writer too, in the middle of a line.
            if stop.is_requested() && chunk.as_ref().is_none_or(Chunk::is_unterminated) {
                return Err(stop.cut_short(self.input.how_far(self.records.number())));
            }
            match chunk {
                Some(chunk) => self.feed_chunk(&chunk, producer, queue).await?,
                None => break,
            }
        }
        tracing::info!("read {} {}s", self.records.number(), self.input.unit());
        if self.records.number() == 0 {
            // With empty input a missing or denied topic is still an error, but an outage is not.
            let found = stop.or(producer.guarantees(self.records.topic())).await;
            if let Some(error) = found.and_then(Result::err).filter(fails_every_record) {
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// Nothing here waits, unless the producer is full or has yet to learn of the topic.
    async fn feed_chunk(&mut self, chunk: &Chunk, producer: &Producer, queue: &Queue) -> Result {
        self.records.start_chunk(chunk);
        for line in chunk.lines() {
            let (receipt, is_last) = match self.records.next(line).await {
                Ok(None) => continue,
                Ok(Some(record)) => {
                    let receipt = producer.enqueue(record).await;
                    let is_last = receipt.as_ref().is_err_and(fails_every_record);
                    (
                        receipt.map_err(|error| self.records.explain(error)),
                        is_last,
                    )
                }
                Err(Refusal::Topic(error)) => (Err(error), true),
                // Its partition is not known, so any later record could leave a gap.
                Err(Refusal::Line(why)) => (Err(Error::new(ErrorKind::Corrupt, why)), self.gapless),
            };
            let line = self.records.number();
            let is_misuse = (receipt.as_ref()).is_err_and(|it| it.kind() == ErrorKind::Config);
            queue.push(Sent { line, receipt });
            if is_last {
                let message = format!("nothing after {} {line} was sent", self.input.unit());
                return Err(match is_misuse {
                    true => Failure::usage(message),
                    false => Failure::failed(message),
                });
            } else if self.records.is_at_count() {
                break;
            }
        }
        Ok(())
    }
}

fn fails_every_record(error: &Error) -> bool {
    use ErrorKind::{Config, Denied, UnknownPartition, UnknownTopic};
    error.is_fatal()
        || matches!(
            error.kind(),
            Config | Denied | UnknownPartition | UnknownTopic
        )
}

/// Settles every receipt: in its own time on a slow link, but within the grace after a signal.
pub async fn drain(producer: &Producer, stop: &Stop) -> Result {
    let flushed = stop.or(producer.flush()).await.unwrap_or(Ok(()));
    let closed = match stop.or_expired(producer.close(stop.grace())).await {
        Some(closed) => closed,
        None => producer.close(Duration::ZERO).await,
    };
    Failure::gravest(
        flushed.map_err(Failure::from),
        closed.map_err(Failure::from),
    )
}
