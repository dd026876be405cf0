//! `steady produce --transactional-id`: the whole input or none of it.
//!
//! A record is stored only if the transaction commits, so the report waits for that.

use std::time::Duration;

use steady_kafka::{Error, ErrorKind, ProducerBuilder, Receipt, Transaction};

use super::feed::Feed;
use super::outcomes::Outcomes;
use super::queue::{Queue, Sent};
use super::records::Refusal;
use crate::exit::{Failure, Result};
use crate::signal::Stop;
use crate::stderr::Progress;

impl Feed {
    pub async fn transact(mut self, builder: ProducerBuilder, id: String, stop: &Stop) -> Result {
        let starting = stop.or(builder.transactional(id)).await;
        let mut producer = starting.ok_or_else(|| stop.cut_short(self.input.how_far(0)))??;
        let (transaction, mut receipts) = (producer.begin().await?, Vec::new());
        let fed = tokio::select! {
            biased;
            () = stop.requested() => Ok(()),
            error = transaction.aborted() => Err(self.records.explain_abort(error, self.input.unit())),
            fed = self.feed_transaction(&transaction, &mut receipts) => fed,
        };
        let (lines, unit) = (self.records.number(), self.input.unit());
        // Also if the input has ended, since the signal may have ended its writer.
        let fed = fed.and_then(|()| match stop.is_requested() {
            true => Err(stop.cut_short(format_args!(
                "before the end of the input, after {lines} {unit}s"
            ))),
            false => Ok(()),
        });
        let (outcome, result) = match fed {
            Ok(()) => {
                let outcome = match stop.or_expired(transaction.commit()).await {
                    Some(outcome) => outcome,
                    None => producer.outcome_so_far(),
                };
                let explain = |error| self.records.explain_abort(error, unit);
                (outcome.clone(), outcome.map_err(explain))
            }
            Err(failure) => {
                if let Some(Err(error)) = stop.or_expired(transaction.abort()).await {
                    tracing::warn!("{error}");
                }
                let aborted = Error::new(ErrorKind::Closed, "the transaction is aborted");
                // Lines that were read are not stored, and that outranks a signal.
                let nothing = match lines {
                    0 => Ok(()),
                    _ => Err(Failure::failed("nothing was committed")),
                };
                (Err(aborted), Failure::gravest(Err(failure), nothing))
            }
        };
        // Closing need not wait: the transaction's outcome is known, or was reported as unknown.
        let _ = producer.close(Duration::ZERO).await;
        if !self.report {
            return result;
        }
        let queue = Queue::default();
        for (line, receipt) in receipts {
            let receipt = outcome.clone().map(|()| receipt);
            queue.push(Sent { line, receipt });
        }
        queue.finish();
        let reported = Outcomes::new(true, true, unit, stop).follow(&queue).await;
        result.and(reported)
    }

    /// Ends at the first line that cannot be sent. Receipts are kept only for a report.
    async fn feed_transaction(
        &mut self,
        transaction: &Transaction<'_>,
        receipts: &mut Vec<(u64, Receipt)>,
    ) -> Result {
        let progress = Progress::start("sent", self.input.is_terminal());
        let (mut chunks, records) = (self.input.read(), &mut self.records);
        while !records.is_at_count()
            && let Some(chunk) = chunks.recv().await
        {
            let chunk = chunk?;
            records.start_chunk(&chunk);
            for line in chunk.lines() {
                let record = match records.next(line).await {
                    Ok(Some(record)) => record,
                    Ok(None) => continue,
                    Err(refusal) => {
                        let failure = match refusal {
                            Refusal::Topic(error) => error.into(),
                            Refusal::Line(why) => Failure::failed(why),
                        };
                        let (unit, number) = (self.input.unit(), records.number());
                        return Err(failure.context(&format!("{unit} {number}")));
                    }
                };
                let receipt = transaction.enqueue(record).await;
                let receipt =
                    receipt.map_err(|error| records.explain_abort(error, self.input.unit()))?;
                receipts.extend(self.report.then_some((records.number(), receipt)));
                if records.is_at_count() {
                    break;
                }
            }
            progress.set(records.number());
        }
        Ok(())
    }
}
