//! `steady produce --transactional-id`: the whole input or none of it.
//!
//! A record is stored only if the transaction commits, so the report waits for that.

use std::io::IsTerminal;
use std::time::Duration;

use steady_kafka::{Error, ErrorKind, ProducerBuilder, Receipt, Transaction};
use tokio::sync::mpsc;

use super::outcomes::{Outcomes, Sent};
use super::{Args, how_far};
use crate::exit::{Failure, Result};
use crate::lines;
use crate::partitions::Placement;
use crate::signal::Stop;
use crate::stderr::Progress;

impl Args {
    pub(super) async fn transact(
        mut self,
        builder: ProducerBuilder,
        id: String,
        placement: &mut Placement,
        stop: &Stop,
    ) -> Result {
        let starting = stop.or(builder.transactional(id)).await;
        let mut producer = starting.ok_or_else(|| stop.cut_short(how_far(0)))??;
        let (transaction, mut receipts) = (producer.begin().await?, Vec::new());
        let mut lines = 0;
        let fed = tokio::select! {
            biased;
            () = stop.requested() => Ok(()),
            error = transaction.aborted() => Err(self.records.explain(error).into()),
            fed = self.feed_transaction(&transaction, placement, &mut lines, &mut receipts) => fed,
        };
        // Also if the input has ended, since the signal may have ended its writer.
        let fed = fed.and_then(|()| match stop.is_requested() {
            true => Err(stop.cut_short(format_args!(
                "before the end of the input, after {lines} lines"
            ))),
            false => Ok(()),
        });
        let (outcome, result) = match fed {
            Ok(()) => {
                let outcome = match stop.or_expired(transaction.commit()).await {
                    Some(outcome) => outcome,
                    None => producer.outcome_so_far(),
                };
                (outcome.clone(), outcome.map_err(Failure::from))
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
        let (queue, sent) = mpsc::channel(receipts.len().max(1));
        for (line, receipt) in receipts {
            let receipt = outcome.clone().map(|()| receipt);
            let _ = queue.try_send(Sent { line, receipt });
        }
        drop(queue);
        let reported = Outcomes::new(true, true, stop).follow(sent).await;
        result.and(reported)
    }

    /// Ends at the first line that cannot be sent. Receipts are kept only for a report.
    async fn feed_transaction(
        &mut self,
        transaction: &Transaction<'_>,
        placement: &mut Placement,
        number: &mut u64,
        receipts: &mut Vec<(u64, Receipt)>,
    ) -> Result {
        let progress = Progress::start("sent", std::io::stdin().is_terminal());
        let mut input = lines::stdin(self.line_rules());
        while let Some(chunk) = input.recv().await {
            let chunk =
                chunk.map_err(|why| Failure::failed(format!("cannot read stdin: {why}")))?;
            for line in chunk.lines() {
                *number += 1;
                let parsed = self.parse(*number, line).await;
                let parsed = parsed.map_err(|why| Failure::failed(format!("line {number}: {why}")));
                if let Some(fields) = parsed? {
                    let record = self.records.record(&fields, placement).await?;
                    let receipt = transaction.enqueue(record).await;
                    let receipt = receipt.map_err(|error| self.records.explain(error))?;
                    receipts.extend(self.report.then_some((*number, receipt)));
                }
            }
            progress.set(*number);
        }
        placement.finish();
        Ok(())
    }
}
